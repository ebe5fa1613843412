package integration

import (
	"bytes"
	"strings"
	"testing"

	control "github.com/moby/buildkit/api/services/control"
	"google.golang.org/protobuf/types/known/emptypb"

	"dockgate/integration/testbed"
)

func TestBuildsThatWouldSwellAreRefused(t *testing.T) {
	t.Parallel()
	gate := testbed.SharedGateway(t)
	doubled := func(times int) string {
		return "FROM busybox\nENV a=12345678\n" + strings.Repeat("ENV a=$a$a\n", times)
	}
	for _, builder := range []dockerBuilder{withBuildKit, withClassic} {
		user, tag := buildUser(t, gate), testbed.Name("app")
		builder.build(t, user, doubled(19), "-t", tag).Fails(t, "more than the limit")
		builder.build(t, user, doubled(30), "-t", tag).Fails(t, "more than the limit")
		builder.build(t, user, doubled(10)+"LABEL l="+strings.Repeat("$a", 80), "-t", tag).Fails(t, "limit of 512 KiB")
		gate.Engine.NeverSaw(t, "/build", tag)
		user.Refused(t, "No such image", "image", "inspect", tag)

		// What a base holds counts too.
		label := "=" + strings.Repeat("$b", 30)
		builder.build(t, user, "FROM busybox\nENV b="+strings.Repeat("x", 10<<10)+"\nLABEL first"+label, "-t", "base").OK(t)
		builder.build(t, user, "FROM base\nLABEL second"+label).Fails(t, "limit of 512 KiB")
		builder.build(t, user, "FROM busybox\nENV a=1\n"+strings.Repeat("ONBUILD ENV a=$a$a\n", 30), "-t", "base").OK(t)
		builder.build(t, user, "FROM base").Fails(t, "more than the limit")
	}
}

func TestBuildKitDecodesNoMessageThatWouldSwell(t *testing.T) {
	t.Parallel()
	tunnel := openTunnel(t, buildUser(t, testbed.SharedGateway(t)))
	job := &emptypb.Empty{}
	job.ProtoReflect().SetUnknown(bytes.Repeat([]byte{13<<3 | 2, 0}, 2<<20)) // two million empty exporters
	err := tunnel.Invoke(t.Context(), control.Control_Solve_FullMethodName, job, &control.SolveResponse{})
	wantCallRefused(t, "the job", err, "the request is too large")
	_, err = control.NewControlClient(tunnel).ListWorkers(t.Context(), &control.ListWorkersRequest{})
	testbed.Check(t, err)
}
