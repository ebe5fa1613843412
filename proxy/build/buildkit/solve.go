package buildkit

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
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

	"dockgate/authz"
	"dockgate/authz/host"
	"dockgate/engine"
	"dockgate/proxy/build"
)

// job is one Solve while it runs in the daemon. Its ref and sessions have their owner's prefix.
type job struct {
	*Tunnel
	ref, session string
	// policySession serves the client's build policy, if it has one.
	policySession string
	// running ends with the job.
	running context.Context
	exports exports
	// result waits for [job.beginResult].
	result func() (build.Result, error)
	// found holds, by name and platform, the local images that it has asked for. A frontend asks twice.
	found sync.Map
	// definitions holds the steps behind each result, by its ID, as they were asked for and encoded.
	definitions sync.Map
	// firstStep is the digest of the step that came first, which in a Dockerfile's build reads that file.
	firstStep atomic.Pointer[string]
}

// solve runs a job. The daemon gets one without steps, and these follow over the bridge.
func (t *Tunnel) solve(ctx context.Context, in *control.SolveRequest) (_ *control.SolveResponse, err error) {
	if err := t.refs.claim(&in.Ref); err != nil {
		return nil, err
	}
	var stores exports
	var recordEnd func(error)
	admitted, end := context.WithCancelCause(ctx)
	defer end(nil)
	err = t.admitJob(ctx, in)
	if err == nil && t.Admit != nil {
		err = t.Admit(admitted, end)
	}
	if err == nil {
		stores, err = t.admitExports(ctx, in)
	}
	if err == nil {
		recordEnd, err = t.RecordBuild(stores.names)
	}
	if err != nil {
		t.refusalOf(in.Ref).announce()
		return nil, err
	}
	defer func() { recordEnd(err) }()
	first := takeSteps(in)
	var driver sync.WaitGroup
	defer driver.Wait()
	ctx, cancel := context.WithCancel(admitted)
	defer cancel()
	j := &job{Tunnel: t, ref: in.Ref, session: in.Session, policySession: in.SourcePolicySession, running: ctx, exports: stores}
	in.SourcePolicySession = "" // see askPolicy
	j.result = sync.OnceValues(func() (build.Result, error) { return j.beginResult(ctx) })
	if _, taken := t.builds.LoadOrStore(j.ref, j); taken {
		return nil, status.Error(codes.AlreadyExists, "a build with that ref is running")
	}
	defer t.builds.Delete(j.ref)
	driver.Go(func() { _, _ = j.result() }) // beside the first steps; finish reports a failure
	if first.Definition != nil || first.Frontend != "" {
		driver.Go(func() {
			if j.drive(ctx, first) != nil {
				cancel()
			}
		})
	}
	out, err := t.control.Solve(ctx, in)
	if refusal, ended := errors.AsType[*engine.Error](context.Cause(admitted)); ended && err != nil {
		err = refusal
	}
	result, notBegun := j.result()
	if notBegun != nil {
		return nil, cmp.Or(err, notBegun)
	}
	if err == nil {
		t.plainValues(out.ExporterResponse)
		err = j.adoptImages(ctx, result, out.ExporterResponse)
	}
	return out, cmp.Or(err, result.Close(ctx))
}

// startSideJob starts a job of the gateway's own, which exports nothing, has no history and lasts until ctx ends.
func (t *Tunnel) startSideJob(ctx context.Context, session string) *job {
	side := &job{Tunnel: t, ref: string(t.refs) + rand.Text(), session: session, running: ctx}
	request := &control.SolveRequest{Ref: side.ref, Session: session, Internal: true}
	go t.control.Solve(ctx, request) //nolint:errcheck // It ends by being cancelled.
	return side
}

// takeSteps moves all that would make the daemon run something from the job to a call on its bridge.
func takeSteps(job *control.SolveRequest) *bridge.SolveRequest {
	first := &bridge.SolveRequest{
		Definition: job.Definition, Frontend: job.Frontend, FrontendOpt: maps.Clone(job.FrontendAttrs), FrontendInputs: job.FrontendInputs,
	}
	for _, entry := range job.Cache.GetImports() {
		first.CacheImports = append(first.CacheImports, &bridge.CacheOptionsEntry{Type: entry.Type, Attrs: entry.Attrs})
	}
	job.Definition = nil
	job.Frontend = ""
	job.Cache = &control.CacheOptions{Exports: job.Cache.GetExports()}
	// Given these, the daemon runs a scanner's image itself. The frontend does it in sight.
	dropAttestation(job, "sbom")
	return first
}

// refusal tells the call that follows a job's progress that the job was refused. That call comes
// before or after the job's own, and the daemon would keep it waiting for a job that it never gets.
type refusal struct {
	happened context.Context
	announce context.CancelFunc
}

// refusalOf returns the same refusal to both calls.
func (t *Tunnel) refusalOf(ref string) refusal {
	const daemonsPatience = 5 * time.Second
	happened, announce := context.WithCancel(context.Background())
	found, known := t.refusals.LoadOrStore(ref, refusal{happened, announce})
	if !known {
		const cost = 2 * messageCost
		t.meter.add(cost)
		time.AfterFunc(daemonsPatience, func() {
			t.refusals.Delete(ref)
			t.meter.add(-cost)
		})
	}
	return found.(refusal)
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
		return status.Error(codes.PermissionDenied, "exporters that a session supplies need "+uncheckedHostWide)
	}
	if in.Cache.GetExportRefDeprecated() != "" || len(in.Cache.GetImportRefsDeprecated()) > 0 {
		return build.Invalid("the client uses the cache options of BuildKit 0.3; upgrade it")
	}
	if err := t.Judge(func(call *authz.Call) error { return host.RequireForBuild(ctx, call) }); err != nil {
		return err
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
func (j *job) onBridge(ctx context.Context) context.Context {
	return metadata.AppendToOutgoingContext(ctx, refHeader, j.ref)
}

// drive plays the part of buildx for a client that put its steps in the job itself.
func (j *job) drive(ctx context.Context, step *bridge.SolveRequest) (err error) {
	defer engine.Contain(&err)
	ctx = j.onBridge(ctx)
	step.AllowResultReturn = true
	step.AllowResultArrayRef = true
	out, err := j.solveStep(ctx, step)
	_, err = j.finish(ctx, &bridge.ReturnRequest{Result: out.GetResult(), Error: status.Convert(j.explain(err)).Proto()})
	return err
}

// finish hands the daemon the result, which it then exports.
func (j *job) finish(ctx context.Context, in *bridge.ReturnRequest) (*bridge.ReturnResponse, error) {
	_, err := j.result()
	if err := cmp.Or(err, checkImageMetadata(in.Result.GetMetadata())); err != nil {
		in = &bridge.ReturnRequest{Error: status.Convert(j.explain(err)).Proto()}
	}
	return j.bridge.Return(ctx, in)
}

// solveStep serves a Solve on the bridge: it names a frontend, or holds the steps that one made.
func (j *job) solveStep(ctx context.Context, in *bridge.SolveRequest) (*bridge.SolveResponse, error) {
	if err := j.admitCall(ctx, in); err != nil {
		return nil, err
	}
	for key, id := range in.FrontendOpt {
		if strings.HasPrefix(key, "local-sessionid:") {
			if err := j.sessions.claim(&id); err != nil {
				return nil, err
			}
			in.FrontendOpt[key] = id
		}
	}
	switch {
	case in.Frontend == dockerfileFrontend || isStock(in.Frontend, in.FrontendOpt):
		return j.runFrontend(ctx, in)
	case in.Frontend != "":
		return j.customFrontend(ctx, in)
	}
	if err := j.admitCacheImports(ctx, in); err != nil {
		return nil, err
	}
	asked := in.Definition
	checked, err := j.admitSteps(ctx, asked)
	if err != nil {
		return nil, err
	}
	in.Definition = checked
	out, err := j.bridge.Solve(ctx, in)
	if ref := out.GetResult().GetRef(); ref.GetDef() != nil && ref.Id != "" {
		ref.Def = asked // the client may build on it, and send it again
		j.keepDefinition(ref.Id, asked)
	}
	return out, err
}

// keepDefinition holds the steps behind a result until the job ends.
func (j *job) keepDefinition(id string, steps *pb.Definition) {
	encoded, _ := steps.MarshalVT() // it was decoded from bytes, which take far less memory
	j.definitions.Store(id, encoded)
	j.meter.add(len(encoded) + messageCost)
	context.AfterFunc(j.running, func() { j.meter.add(-len(encoded) - messageCost) })
}

// customFrontend lets the daemon run a frontend's image, whose steps nobody checks.
func (j *job) customFrontend(ctx context.Context, in *bridge.SolveRequest) (*bridge.SolveResponse, error) {
	source := in.FrontendOpt["source"]
	if err := j.Unchecked(ctx, "the frontend "+build.Quote(source)+" (# syntax=)"); err != nil {
		return nil, err
	}
	if source != "" {
		from, err := j.locate(ctx, source, "", nil)
		if err != nil {
			return nil, err
		}
		in.FrontendOpt["source"] = from.name
	}
	return j.bridge.Solve(ctx, in)
}
