package buildkit

import (
	"cmp"
	"context"

	"github.com/distribution/reference"
	control "github.com/moby/buildkit/api/services/control"
	"github.com/moby/buildkit/solver/pb"

	"dockgate/authz/host"
	"dockgate/proxy/build"
)

// scope is what BuildKit's mediation does in one way for a host-wide user, and in another for a
// namespace, whose builds must be kept from the others'.
type scope interface {
	// refs owns the builds and their history.
	refs() owner
	// mark goes into the descriptions of cache records; see marks.go.
	mark() string
	// readsSessions reports whether every session must be relayed.
	readsSessions() bool
	// holdsCache reports whether the shared cache may be listed and pruned.
	holdsCache() bool

	// importNeeds is the grant for layers that BuildKit would take into the shared cache unchecked.
	importNeeds(what string) []host.Need
	// pushNeeds is the grant for a push, beyond that for the registry.
	pushNeeds(flag string, named reference.Named) []host.Need

	// askRegistry returns the resolve mode for an image that must come from its registry.
	askRegistry(ctx context.Context, j *job, mode string) (string, error)
	// readBase returns where a step reads its image, which it may first pull.
	readBase(ctx context.Context, j *job, from origin, platform *pb.Platform) (origin, error)
	// confineRun changes a RUN that has passed its checks.
	confineRun(run *pb.ExecOp)
	// placeRun chooses the cgroup of such a RUN.
	placeRun(ctx context.Context, run *pb.ExecOp) error
	// limitRun returns a RUN's metadata, which may be nil, with any limits added.
	limitRun(metadata *pb.OpMetadata) *pb.OpMetadata
	// admitAttestations takes out of a job those that would hold stored names.
	admitAttestations(ctx context.Context, t *Tunnel, in *control.SolveRequest) error
	// exportImage changes an exporter that stores an image, and adds what it will do to all.
	exportImage(ctx context.Context, t *Tunnel, exporter *control.Exporter, image imageExport, all *exports) error
}

func scopeOf(r *build.Requester) scope {
	if namespace, ok := r.Scope.(*build.Namespace); ok {
		return namespaceScope{Namespace: namespace, tenant: r.Tenant}
	}
	return hostScope{user: r.User}
}

// hostScope leaves a build as it is.
type hostScope struct{ user string }

func (h hostScope) refs() owner                                 { return ownerOf("", h.user) }
func (hostScope) mark() string                                  { return "" }
func (hostScope) readsSessions() bool                           { return false }
func (hostScope) holdsCache() bool                              { return true }
func (hostScope) importNeeds(string) []host.Need                { return nil }
func (hostScope) pushNeeds(string, reference.Named) []host.Need { return nil }

// askRegistry passes over a local image, which is for another platform. But before Engine 28.1 only
// BuildKit can tell which platforms of an image the containerd store has.
func (hostScope) askRegistry(ctx context.Context, j *job, mode string) (string, error) {
	containerd, err := j.containerdStore(ctx)
	if containerd {
		return mode, err
	}
	return pb.AttrImageResolveModeForcePull, err
}

func (hostScope) readBase(_ context.Context, _ *job, from origin, _ *pb.Platform) (origin, error) {
	return from, nil
}

func (hostScope) confineRun(*pb.ExecOp) {}

func (hostScope) placeRun(context.Context, *pb.ExecOp) error { return nil }

func (hostScope) limitRun(metadata *pb.OpMetadata) *pb.OpMetadata {
	return cmp.Or(metadata, &pb.OpMetadata{})
}

func (hostScope) admitAttestations(context.Context, *Tunnel, *control.SolveRequest) error { return nil }

func (hostScope) exportImage(_ context.Context, _ *Tunnel, _ *control.Exporter, image imageExport, all *exports) error {
	all.tags = append(all.tags, image.tags...)
	return nil
}
