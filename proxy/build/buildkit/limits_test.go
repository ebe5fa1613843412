package buildkit

import (
	"context"
	"os"
	"testing"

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
	team := namespaceScope{Namespace: &build.Namespace{Defaults: policy.Defaults{Memory: 1 << 20, NanoCPUs: 5e8}}, tenant: "team"}
	team.CgroupParent = func(context.Context) (string, error) { return "/team", nil }
	j := &job{Tunnel: &Tunnel{meter: unmetered(), scope: team, Requester: &build.Requester{}}}
	checked, err := j.admitSteps(t.Context(), asked.ToPB())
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
		step := checked.Metadata[digest.FromBytes(data).String()]
		if !proto.Equal(step.LinuxResources, want) || step.IgnoreCache != (want != nil) {
			t.Errorf("%v has %v, want the limits %v", op, step, want)
		}
	}
}

func TestAFrontendServesAgainUnlessItDied(t *testing.T) {
	var f frontends
	take := func() (*process, func(bool)) {
		p, done, err := f.take()
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { p.kill(); <-p.exited })
		return p, done
	}
	first, done := take()
	done(true)
	next, done := take()
	if next != first {
		t.Error("a frontend that did well was not used again")
	}
	done(true)
	first.kill()
	<-first.exited
	next, _ = take()
	if next.ended() {
		t.Error("an idle one that had died was handed out")
	}
}
