package buildkit

import (
	"context"
	"errors"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/moby/buildkit/client/llb"
	"github.com/moby/buildkit/solver/pb"
	"github.com/opencontainers/go-digest"
	"google.golang.org/protobuf/proto"

	"dockgate/authz/policy"
	"dockgate/proxy/build"
)

func TestMain(m *testing.M) {
	if len(os.Args) == 2 && os.Args[1] == FrontendCommand {
		if Frontend() != nil {
			os.Exit(1)
		}
		return
	}
	m.Run()
}

func TestRunStepsGetTheNamespacesLimits(t *testing.T) {
	asked, err := llb.Scratch().File(llb.Mkdir("/a", 0o755)).Run(llb.Shlex("true"), llb.IgnoreCache).Root().Marshal(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	b := &job{Tunnel: &Tunnel{Caller: &build.Caller{Namespace: "team", Defaults: policy.Defaults{Memory: 1 << 20, NanoCPUs: 5e8}}}}
	checked, err := b.admitSteps(t.Context(), asked.ToPB())
	if err != nil || len(checked.Def) != 3 {
		t.Fatal(checked, err)
	}
	for _, data := range checked.Def {
		op := &pb.Op{}
		var want *pb.LinuxResources
		if err := proto.Unmarshal(data, op); err != nil {
			t.Fatal(err)
		} else if op.GetExec() != nil {
			want = &pb.LinuxResources{Memory: 1 << 20, CpuPeriod: 100_000, CpuQuota: 50_000}
		}
		if step := checked.Metadata[digest.FromBytes(data).String()]; !proto.Equal(step.LinuxResources, want) || step.IgnoreCache != (want != nil) {
			t.Errorf("%v has %v, want the limits %v", op, step, want)
		}
	}
}

func TestFrontendsAreLimitedForEachOwnerAndForAll(t *testing.T) {
	var f frontends
	take := func(ctx context.Context, who owner) (*process, func(bool)) {
		p, done, err := f.take(ctx, who)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { p.kill(); <-p.exited })
		return p, done
	}
	wantWait := func(who owner) {
		brief, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
		defer cancel()
		if _, _, err := f.take(brief, who); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("%s did not wait: %v", who, err)
		}
	}
	for i := range maxFrontends - 1 {
		if take(t.Context(), owner(fmt.Sprint(i/maxOwnFrontends))); i == maxOwnFrontends {
			wantWait("0")
		}
	}
	last, done := take(t.Context(), "alice")
	wantWait("bob")
	done(true)
	next, done := take(t.Context(), "bob")
	if next != last {
		t.Error("a frontend that did well was not used again")
	}
	done(true)
	last.kill()
	<-last.exited
	if next, _ = take(t.Context(), "bob"); next.ended() {
		t.Error("a spare that had died was handed out")
	}
}
