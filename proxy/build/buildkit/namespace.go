package buildkit

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/distribution/reference"
	control "github.com/moby/buildkit/api/services/control"
	"github.com/moby/buildkit/solver/pb"
	"google.golang.org/protobuf/proto"

	"dockgate/authz/host"
	"dockgate/engine"
	"dockgate/proxy/build"
	"dockgate/proxy/images"
)

// namespaceScope keeps a namespace's builds apart from all others in the one BuildKit.
type namespaceScope struct {
	*build.Namespace
	tenant build.Tenant
}

// refs is the tenant, whose members share a history.
func (n namespaceScope) refs() owner  { return ownerOf(n.tenant, "") }
func (n namespaceScope) mark() string { return n.refs().mark() }

// readsSessions is for the logins of pulls and pushes, and for the marks in the names of folders.
func (namespaceScope) readsSessions() bool { return true }
func (namespaceScope) holdsCache() bool    { return false }

func (namespaceScope) importNeeds(what string) []host.Need {
	return []host.Need{host.CacheImport.For(what)}
}

func (namespaceScope) pushNeeds(flag string, named reference.Named) []host.Need {
	return []host.Need{images.PushNeed(flag, named)}
}

// askRegistry lets the registry decide, even if the host has an image of that name.
func (namespaceScope) askRegistry(context.Context, *job, string) (string, error) {
	return pb.AttrImageResolveModeForcePull, nil
}

func (n namespaceScope) readBase(ctx context.Context, j *job, from origin, platform *pb.Platform) (origin, error) {
	if from.local == nil {
		image, err := j.pull(ctx, from.asked, platform)
		if err != nil {
			return from, err
		}
		from = localOrigin(from.asked, image)
	}
	containerd, err := j.containerdStore(ctx)
	if err != nil || containerd || !from.stored() || !from.local.Pulled {
		return from, err
	}
	// On the classic store a name holds one platform, and a pull for another could take it before
	// BuildKit comes to the step.
	from.name = n.Images.Hidden(from.local.ID)
	return from, n.Images.Adopt(ctx, from.local.ID)
}

// cacheScope is the variable that keeps a step's cached result to one tenant.
const cacheScope = "DOCKGATE_CACHE_SCOPE="

func cacheMountPrefix(tenant build.Tenant) string { return "dockgate/" + string(tenant) + "/" }

// confineRun gives a step the tenant's own cache mounts. It also keeps the step's result to the
// tenant if that depends on something which BuildKit leaves out of the cache key: else one
// namespace could read what another's secret produced, or plant a result for it.
func (n namespaceScope) confineRun(run *pb.ExecOp) {
	if run.Meta == nil {
		return
	}
	private := len(run.Secretenv) > 0 || len(run.Meta.ExtraHosts) > 0 || proto.Size(run.Meta.ProxyEnv) > 0
	for _, mount := range run.Mounts {
		if cache := mount.CacheOpt; cache != nil {
			cache.ID = cacheMountPrefix(n.tenant) + cmp.Or(cache.ID, mount.Dest)
		}
		private = private || mount.MountType != pb.MountType_BIND && mount.MountType != pb.MountType_TMPFS
	}
	// A step that sets the variable itself must not pass for another namespace's.
	setsScope := slices.ContainsFunc(run.Meta.Env, func(variable string) bool { return strings.HasPrefix(variable, cacheScope) })
	if private || setsScope {
		run.Meta.Env = append(run.Meta.Env, cacheScope+string(n.tenant))
	}
}

// placeRun puts a step in the namespace's cgroup, whichever it asked for. That is part of its cache key.
func (n namespaceScope) placeRun(ctx context.Context, run *pb.ExecOp) (err error) {
	if run.Meta != nil { // BuildKit refuses a step without
		run.Meta.CgroupParent, err = n.CgroupParent(ctx)
	}
	return err
}

// limitRun adds the namespace's memory and CPU limits, unless the step sets its own. Engines from 29.6 read them.
func (n namespaceScope) limitRun(metadata *pb.OpMetadata) *pb.OpMetadata {
	limited := &pb.OpMetadata{}
	if n.Defaults.Memory > 0 || n.Defaults.NanoCPUs > 0 {
		limited.LinuxResources = &pb.LinuxResources{Memory: n.Defaults.Memory, CpuQuota: n.Defaults.CPUQuota()}
	}
	if n.Defaults.NanoCPUs > 0 {
		limited.LinuxResources.CpuPeriod = engine.CPUPeriod
	}
	proto.Merge(limited, metadata)
	return limited
}

func (namespaceScope) admitAttestations(ctx context.Context, t *Tunnel, in *control.SolveRequest) error {
	able, err := t.canAttest(ctx)
	if !able {
		dropAttestation(in, "provenance")
	}
	return err
}

func (n namespaceScope) exportImage(ctx context.Context, t *Tunnel, exporter *control.Exporter, image imageExport, all *exports) error {
	containerd, err := t.containerdStore(ctx)
	if err != nil {
		return err
	}
	delete(exporter.Attrs, "dangling-name-prefix")
	delete(exporter.Attrs, "name-canonical")
	onlyBuildKitCanPush := image.push && (flag(exporter, "push-by-digest", false) || flag(exporter, "registry.insecure", false))
	if containerd && (onlyBuildKitCanPush || !flag(exporter, "store", true)) {
		exporter.Attrs["store"] = "false" // so its plain names move no tag
		return nil
	}
	delete(exporter.Attrs, "push")
	if len(image.tags) > 0 && !containerd { // it has no attestations, and the client pushes afterwards
		exporter.Attrs["name"] = strings.Join(image.tags, ",")
		all.tags = append(all.tags, image.tags...)
		return nil
	}
	staged := stagedImage{imageExport: image, images: n.Images, temporary: n.UnnamedTag()}
	if len(image.tags) > 0 {
		staged.temporary = temporaryTag(image.tags[0], n.mark())
	}
	exporter.Attrs["name"] = staged.temporary
	all.staged = append(all.staged, staged)
	return nil
}
