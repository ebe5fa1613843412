package buildkit

import (
	"cmp"
	"context"
	"maps"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	control "github.com/moby/buildkit/api/services/control"
	bridge "github.com/moby/buildkit/frontend/gateway/pb"
	"github.com/moby/buildkit/solver/pb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"dockgate/authz/host"
	"dockgate/engine"
	"dockgate/proxy/build"
)

// job is a job that runs in the daemon. Its IDs are owned.
type job struct {
	*Tunnel
	ref, session string
	// policySession serves the client's build policy, if it has one.
	policySession string
	// running ends with the job.
	running context.Context
	exports exports
	// prepared waits for [build.prepare].
	prepared func() (build.Result, error)
	// found holds, by name and platform, the local images that it has asked for. A frontend asks twice.
	found sync.Map
	// definitions holds the steps behind each result, by its ID, as they were asked for and encoded.
	definitions sync.Map
	// firstStep is the digest of the step that came first, which in a Dockerfile's build reads that file.
	firstStep atomic.Pointer[string]
}

// solve runs a job. The daemon gets one without steps, and these follow over the bridge.
func (t *Tunnel) solve(ctx context.Context, in *control.SolveRequest) (*control.SolveResponse, error) {
	if err := t.refs.claim(&in.Ref); err != nil {
		return nil, err
	}
	var stores exports
	err := t.admitJob(ctx, in)
	if err == nil {
		stores, err = t.admitExports(ctx, in)
	}
	if err != nil {
		t.verdict(in.Ref).refuse()
		return nil, err
	}
	first := takeSteps(in)
	var driver sync.WaitGroup
	defer driver.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	b := &job{Tunnel: t, ref: in.Ref, session: in.Session, policySession: in.SourcePolicySession, running: ctx, exports: stores}
	in.SourcePolicySession = "" // see askPolicy
	b.prepared = sync.OnceValues(func() (build.Result, error) { return b.prepare(ctx) })
	if _, taken := t.builds.LoadOrStore(b.ref, b); taken {
		return nil, status.Error(codes.AlreadyExists, "a build with that ref is running")
	}
	defer t.builds.Delete(b.ref)
	driver.Go(func() { _, _ = b.prepared() }) // beside the first steps; finish reports a failure
	if first.Definition != nil || first.Frontend != "" {
		driver.Go(func() {
			if b.drive(ctx, first) != nil {
				cancel()
			}
		})
	}
	out, err := t.control.Solve(ctx, in)
	if err == nil {
		t.plainValues(out.ExporterResponse)
		err = b.adoptImages(ctx, out.ExporterResponse)
	}
	return out, cmp.Or(err, b.unstage(context.WithoutCancel(ctx)))
}

// takeSteps moves all that would make the daemon run something from the job to a call on its bridge.
func takeSteps(job *control.SolveRequest) *bridge.SolveRequest {
	first := &bridge.SolveRequest{Definition: job.Definition, Frontend: job.Frontend, FrontendOpt: maps.Clone(job.FrontendAttrs), FrontendInputs: job.FrontendInputs}
	for _, entry := range job.Cache.GetImports() {
		first.CacheImports = append(first.CacheImports, &bridge.CacheOptionsEntry{Type: entry.Type, Attrs: entry.Attrs})
	}
	job.Definition, job.Frontend, job.Cache = nil, "", &control.CacheOptions{Exports: job.Cache.GetExports()}
	// Given these, the daemon runs a scanner's image itself. The frontend does it in sight.
	dropAttestation(job, "sbom")
	return first
}

// verdict ends when its job is refused. The job's progress is asked for apart from it, sooner or
// later, and the daemon would keep that call waiting for a job that never comes.
type verdict struct {
	context.Context
	refuse context.CancelFunc
}

func (t *Tunnel) verdict(ref string) verdict {
	refused, refuse := context.WithCancel(context.Background())
	found, known := t.verdicts.LoadOrStore(ref, verdict{refused, refuse})
	if !known {
		time.AfterFunc(5*time.Second, func() { t.verdicts.Delete(ref) }) // the daemon has stopped waiting
	}
	return found.(verdict)
}

// entitlements maps what a job can ask for to the privilege that it takes.
var entitlements = map[string]*host.Privilege{
	"network.host":      host.HostNetwork,
	"security.insecure": host.Privileged,
	"device":            host.Devices,
}

// ownPolicy is a list of rules for the daemon, which could swap a source after it was checked.
const ownPolicy = "a source policy"

func (t *Tunnel) admitJob(ctx context.Context, in *control.SolveRequest) error {
	if in.EnableSessionExporter { // no grant helps in a namespace: tags would arrive unseen
		return status.Error(codes.PermissionDenied, `exporters that a session supplies need a host-wide certificate with privileges "unchecked-build", which is root`)
	}
	if in.Cache.GetExportRefDeprecated() != "" || len(in.Cache.GetImportRefsDeprecated()) > 0 {
		return build.Invalid("the client uses the cache options of BuildKit 0.3; upgrade it")
	}
	var needs []host.Need
	for _, entitlement := range in.Entitlements {
		name, _, _ := strings.Cut(entitlement, "=")
		privilege := entitlements[name]
		if privilege == nil {
			privilege = host.UncheckedBuild
		}
		needs = append(needs, privilege.For("the entitlement "+build.Quote(entitlement)))
	}
	if len(in.SourcePolicy.GetRules()) > 0 {
		needs = append(needs, host.UncheckedBuild.For(ownPolicy))
	}
	if in.ProxyNetwork {
		needs = append(needs, host.RemoteFetch.For("sending the steps' traffic through the daemon"))
	}
	if err := t.requireKnown(ctx, in); err != nil {
		return err
	}
	for _, id := range []*string{&in.Session, &in.SourcePolicySession} {
		if *id == "" {
			continue
		}
		if err := t.sessions.claim(id); err != nil {
			return err
		}
	}
	return t.Require(ctx, needs...)
}

// onBridge makes the calls under ctx part of the build.
func (b *job) onBridge(ctx context.Context) context.Context {
	return metadata.AppendToOutgoingContext(ctx, refHeader, b.ref)
}

// drive plays the part of buildx for a client that put its steps in the job itself.
func (b *job) drive(ctx context.Context, step *bridge.SolveRequest) (err error) {
	defer engine.Contain(&err)
	ctx = b.onBridge(ctx)
	step.AllowResultReturn, step.AllowResultArrayRef = true, true
	out, err := b.solveStep(ctx, step)
	_, err = b.finish(ctx, &bridge.ReturnRequest{Result: out.GetResult(), Error: status.Convert(b.explain(err)).Proto()})
	return err
}

// finish hands the daemon the result, which it then exports.
func (b *job) finish(ctx context.Context, in *bridge.ReturnRequest) (*bridge.ReturnResponse, error) {
	_, err := b.prepared()
	if err := cmp.Or(err, checkImageMetadata(in.Result.GetMetadata())); err != nil {
		in = &bridge.ReturnRequest{Error: status.Convert(b.explain(err)).Proto()}
	}
	return b.bridge.Return(ctx, in)
}

// solveStep serves a Solve on the bridge: it names a frontend, or holds the steps that one made.
func (b *job) solveStep(ctx context.Context, in *bridge.SolveRequest) (*bridge.SolveResponse, error) {
	if err := b.admitCall(ctx, in); err != nil {
		return nil, err
	}
	for key, id := range in.FrontendOpt {
		if strings.HasPrefix(key, "local-sessionid:") {
			if err := b.sessions.claim(&id); err != nil {
				return nil, err
			}
			in.FrontendOpt[key] = id
		}
	}
	switch {
	case in.Frontend == dockerfileFrontend || isStock(in.Frontend, in.FrontendOpt):
		return b.runFrontend(ctx, in)
	case in.Frontend != "":
		return b.customFrontend(ctx, in)
	}
	if err := b.admitCacheImports(ctx, in); err != nil {
		return nil, err
	}
	asked := in.Definition
	var err error
	if in.Definition, err = b.admitSteps(ctx, asked); err != nil {
		return nil, err
	}
	out, err := b.bridge.Solve(ctx, in)
	if ref := out.GetResult().GetRef(); ref.GetDef() != nil && ref.Id != "" {
		ref.Def = asked // the client may build on it, and send it again
		b.keepDefinition(ref.Id, asked)
	}
	return out, err
}

// keepDefinition holds the steps behind a result until the job ends.
func (b *job) keepDefinition(id string, steps *pb.Definition) {
	encoded, _ := steps.MarshalVT() // it was decoded before, and takes far less memory so
	b.definitions.Store(id, encoded)
	b.meter.add(len(encoded) + messageCost)
	context.AfterFunc(b.running, func() { b.meter.add(-len(encoded) - messageCost) })
}

// customFrontend lets the daemon run a frontend's image, whose steps nobody checks.
func (b *job) customFrontend(ctx context.Context, in *bridge.SolveRequest) (*bridge.SolveResponse, error) {
	source := in.FrontendOpt["source"]
	if err := b.Unchecked(ctx, "the frontend "+build.Quote(source)+" (# syntax=)"); err != nil {
		return nil, err
	}
	if source != "" {
		from, err := b.locate(ctx, source, "", nil)
		if err != nil {
			return nil, err
		}
		in.FrontendOpt["source"] = from.name
	}
	return b.bridge.Solve(ctx, in)
}
