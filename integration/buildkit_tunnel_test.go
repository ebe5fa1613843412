package integration

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	content "github.com/containerd/containerd/api/services/content/v1"
	control "github.com/moby/buildkit/api/services/control"
	"github.com/moby/buildkit/client/llb"
	bridge "github.com/moby/buildkit/frontend/gateway/pb"
	policy "github.com/moby/buildkit/sourcepolicy/pb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/encoding/protowire"

	"dockgate/integration/testbed"
)

// openTunnel speaks BuildKit's protocol without buildx.
func openTunnel(t *testing.T, user *testbed.Client) *grpc.ClientConn {
	t.Helper()
	conn := user.Dial(t)
	_, err := io.WriteString(conn, "POST /grpc HTTP/1.1\r\nHost: docker\r\nConnection: Upgrade\r\nUpgrade: h2c\r\n\r\n")
	testbed.Check(t, err)
	reply, err := http.ReadResponse(bufio.NewReader(iotest.OneByteReader(conn)), nil)
	testbed.Check(t, err)
	testbed.Check(t, reply.Body.Close())
	tunnel, err := grpc.NewClient("passthrough:///docker", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) { return conn, nil }))
	testbed.Check(t, err)
	t.Cleanup(func() { _ = tunnel.Close() })
	return tunnel
}

func buildRecords(t *testing.T, tunnel *grpc.ClientConn, ref string) (records []*control.BuildHistoryRecord) {
	t.Helper()
	events, err := control.NewControlClient(tunnel).ListenBuildHistory(t.Context(), &control.BuildHistoryRequest{Ref: ref, EarlyExit: true})
	testbed.Check(t, err)
	for event, err := events.Recv(); err == nil; event, err = events.Recv() {
		records = append(records, event.Record)
	}
	return records
}

func wantCallRefused(t *testing.T, what string, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("%s: got %v, want %q", what, err, want)
	}
}

func TestBuildKitHistoryIsItsOwners(t *testing.T) {
	t.Parallel()
	gate := testbed.NewGateway(t, testbed.GatewayOptions{})
	alice := buildUser(t, gate)
	withBuildKit.build(t, alice, markedImage, "-t", "app").OK(t)
	gate.Process.Kill()
	gate.Start(t)

	own := openTunnel(t, alice)
	records := buildRecords(t, own, "")
	if len(records) != 1 || strings.Contains(records[0].String(), "dockgate") {
		t.Fatalf("want alice's one record, with plain names: %v", records)
	}
	ref, logs := records[0].Ref, &content.InfoRequest{Digest: records[0].Logs.GetDigest()}
	var stored string
	for _, record := range buildRecords(t, openTunnel(t, gate.Admin(t)), "") {
		if strings.HasSuffix(record.Ref, ref) {
			stored = record.Ref
		}
	}
	for _, other := range []*testbed.Client{buildUser(t, gate), hostWideEditor(t, gate)} {
		tunnel := openTunnel(t, other)
		for _, ref := range []string{"", ref, stored} {
			if seen := buildRecords(t, tunnel, ref); len(seen) > 0 || stored == "" {
				t.Errorf("%s sees %v under the ref %q", other.Name, seen, ref)
			}
			_, _ = control.NewControlClient(tunnel).UpdateBuildHistory(t.Context(), &control.UpdateBuildHistoryRequest{Ref: ref, Delete: true})
		}
		brief, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
		progress, err := control.NewControlClient(tunnel).Status(brief, &control.StatusRequest{Ref: stored})
		if err == nil {
			_, err = progress.Recv()
		}
		cancel()
		wantCallRefused(t, "progress", err, "DeadlineExceeded")
		_, err = content.NewContentClient(tunnel).Info(t.Context(), logs)
		wantCallRefused(t, "logs", err, "not found")
	}
	_, err := content.NewContentClient(own).Info(t.Context(), logs)
	testbed.Check(t, err)
	if out := alice.Command("buildx", "history", "logs", "--progress", "plain", ref).Run(t); !strings.Contains(out.Output(), "naming to docker.io/library/app") {
		t.Errorf("alice's logs: %v", out)
	}
	if usage := alice.Docker(t, "buildx", "du") + alice.Docker(t, "builder", "prune", "-af"); strings.Count(usage, "0B") < 2 {
		t.Errorf("a namespace sees or prunes the shared cache:\n%s", usage)
	}
}

func TestCoreBuildKitChecksHandWrittenJobs(t *testing.T) {
	t.Parallel()
	gate := testbed.SharedGateway(t)
	user, tag := buildUser(t, gate), testbed.Name("app")
	tunnel := openTunnel(t, user)
	job := func(state llb.State) *control.SolveRequest {
		steps, err := state.Marshal(t.Context())
		testbed.Check(t, err)
		return &control.SolveRequest{Ref: testbed.Name("ref"), Definition: steps.ToPB()}
	}
	solve := func(request *control.SolveRequest) error {
		_, err := control.NewControlClient(tunnel).Solve(t.Context(), request)
		return err
	}
	named := func(name string) map[string]string { return map[string]string{"name": name} }
	base := llb.Image("busybox")

	// The two forms of exporter disagree, and each engine would read another.
	both := job(base)
	both.ExporterDeprecated, both.ExporterAttrsDeprecated, both.Exporters = "moby", named(tag+":old"), []*control.Exporter{{Type: "moby", Attrs: named(tag + ":new")}}
	testbed.Check(t, solve(both))
	old := job(base)
	old.ExporterDeprecated, old.ExporterAttrsDeprecated = "moby", named(tag+":only")
	testbed.Check(t, solve(old))
	user.Docker(t, "image", "inspect", tag+":new", tag+":only")
	wantBuilt(t, "the host's tags", listImages(t, gate.Engine.Raw(t), "-q", tag), "")

	unknown := &control.SolveRequest{}
	unknown.ProtoReflect().SetUnknown(protowire.AppendString(protowire.AppendTag(nil, 999, protowire.BytesType), "x"))
	for want, request := range map[string]*control.SolveRequest{
		"host-cgroups":             job(base.Run(llb.Shlex("true"), llb.WithCgroupParent("a")).Root()),
		"cache-import":             job(llb.OCILayout("a/b@sha256:" + strings.Repeat("0", 64))),
		"host-network":             job(base.Network(llb.NetModeHost).Run(llb.Shlex("true")).Root()),
		`from "gateway.test:1"`:    job(llb.Git("http://gateway.test:1/a.git", "main")),
		`"a:victim" is not valid`:  job(llb.Local("context", llb.SessionID("a:victim"))),
		`"b:victim" is not valid`:  {Session: "b:victim"},
		`"c:victim" is not valid`:  {SourcePolicySession: "c:victim"},
		"through the daemon":       {ProxyNetwork: true},
		"a session supplies":       {EnableSessionExporter: true},
		"a source policy":          {SourcePolicy: &policy.Policy{Rules: []*policy.Rule{{}}}},
		"invalid reference format": {Exporters: []*control.Exporter{{Type: "image", Attrs: named("*")}}},
		"dockgate does not know":   unknown,
	} {
		wantCallRefused(t, "a job", solve(request), want)
	}
	wantCallRefused(t, "a method off the list", tunnel.Invoke(t.Context(), "/containerd.services.content.v1.Content/List", &content.ListContentRequest{}, &content.ListContentResponse{}), "does not serve")

	// An open job's bridge makes no container, and serves no other connection.
	go solve(&control.SolveRequest{Ref: "open"}) //nolint:errcheck // It ends with the test.
	ctx := metadata.AppendToOutgoingContext(t.Context(), "buildkit-controlapi-buildid", "open")
	_, err := bridge.NewLLBBridgeClient(tunnel).Ping(ctx, &bridge.PingRequest{})
	testbed.Check(t, err)
	_, err = bridge.NewLLBBridgeClient(tunnel).NewContainer(ctx, &bridge.NewContainerRequest{})
	wantCallRefused(t, "a container", err, "unchecked-build")
	_, err = bridge.NewLLBBridgeClient(openTunnel(t, user)).Inputs(ctx, &bridge.InputsRequest{})
	wantCallRefused(t, "another connection", err, "no such job")
}

func TestCoreBuildKitSessionsAreTheUsers(t *testing.T) {
	t.Parallel()
	gate, id, team := testbed.SharedGateway(t), testbed.Name("session"), testbed.Name("team")
	open := func(user *testbed.Client) int {
		conn := user.Dial(t)
		_, err := io.WriteString(conn, "POST /session HTTP/1.1\r\nHost: docker\r\nConnection: Upgrade\r\nUpgrade: h2c\r\nX-Docker-Expose-Session-Uuid: "+id+"\r\n\r\n")
		testbed.Check(t, err)
		reply, err := http.ReadResponse(bufio.NewReader(conn), nil)
		testbed.Check(t, err)
		testbed.Check(t, reply.Body.Close())
		return reply.StatusCode
	}
	// The daemon refuses an ID that is in use, so each of these has a session of their own.
	alice := gate.AddUser(t, testbed.Name("alice"), "--namespace", team)
	for _, user := range []*testbed.Client{gate.Engine.Raw(t), alice, gate.AddUser(t, testbed.Name("bob"), "--namespace", team), buildUser(t, gate), hostWideEditor(t, gate)} {
		if status := open(user); status != http.StatusSwitchingProtocols {
			t.Errorf("%q got %d", user.Name, status)
		}
	}
	if open(alice) == http.StatusSwitchingProtocols {
		t.Error("alice opened her session twice")
	}
}
