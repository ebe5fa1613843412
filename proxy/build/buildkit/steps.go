package buildkit

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/moby/buildkit/solver/pb"
	"github.com/opencontainers/go-digest"
	"google.golang.org/protobuf/proto"

	"dockgate/authz/host"
	"dockgate/authz/policy"
	"dockgate/engine"
	"dockgate/proxy/build"
)

// maxStep bounds one encoded step. Linux starts no process with more than 2 MiB of variables.
const maxStep = 2 << 20

// admitSteps checks each step of a definition, and returns the definition for the daemon. Steps
// name each other by digest, so a change to one carries on to those that come after it.
func (b *job) admitSteps(ctx context.Context, asked *pb.Definition) (*pb.Definition, error) {
	if asked == nil {
		return nil, nil
	}
	checked, renamed := &pb.Definition{}, map[string]string{}
	var runs, copiers []string
	for _, data := range asked.Def {
		op := &pb.Op{}
		rewritten, err := b.rewriteStep(ctx, data, op, renamed)
		if err != nil {
			return nil, err
		}
		name := digest.FromBytes(rewritten).String()
		renamed[digest.FromBytes(data).String()] = name
		checked.Def = append(checked.Def, rewritten)
		b.firstStep.CompareAndSwap(nil, &name)
		if op.GetExec() != nil {
			runs = append(runs, name)
		} else if copies(op) {
			copiers = append(copiers, name)
		}
	}
	checked.Metadata = rekey(asked.Metadata, renamed)
	for _, name := range runs {
		checked.Metadata[name] = withLimits(checked.Metadata[name], b.Defaults)
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(copiers))) {
		if step := checked.Metadata[name]; step != nil {
			checked.Metadata[name] = withMark(step, b.mark())
		}
	}
	if source := asked.Source; source != nil {
		checked.Source = &pb.Source{Infos: source.Infos, Locations: rekey(source.Locations, renamed)}
	}
	return checked, nil
}

// rewriteStep decodes a step into op, checks it, and encodes it for the daemon.
func (b *job) rewriteStep(ctx context.Context, data []byte, op *pb.Op, renamed map[string]string) ([]byte, error) {
	if len(data) > maxStep {
		return nil, build.Invalid("a step, with its variables and here-documents, takes %d KiB, more than the limit of %d KiB",
			len(data)>>10, maxStep>>10)
	}
	release, err := b.meter.decode(ctx, data, op)
	defer release()
	if err != nil {
		return nil, err
	}
	if err := b.admitStep(ctx, op); err != nil {
		return nil, err
	}
	for _, input := range op.Inputs {
		input.Digest = cmp.Or(renamed[input.Digest], input.Digest)
	}
	return proto.MarshalOptions{Deterministic: true}.Marshal(op)
}

// withLimits gives a step the namespace's memory and CPU limits, unless it sets its own. Engines
// from 29.6 read them.
func withLimits(step *pb.OpMetadata, limits policy.Defaults) *pb.OpMetadata {
	limited := &pb.OpMetadata{}
	if limits.Memory > 0 || limits.NanoCPUs > 0 {
		limited.LinuxResources = &pb.LinuxResources{Memory: limits.Memory, CpuQuota: limits.CPUQuota()}
	}
	if limits.NanoCPUs > 0 {
		limited.LinuxResources.CpuPeriod = engine.CPUPeriod
	}
	proto.Merge(limited, step)
	return limited
}

func rekey[V any](byDigest map[string]V, renamed map[string]string) map[string]V {
	moved := make(map[string]V, len(byDigest))
	for old, value := range byDigest {
		moved[cmp.Or(renamed[old], old)] = value
	}
	return moved
}

func (b *job) admitStep(ctx context.Context, op *pb.Op) error {
	if err := b.requireKnown(ctx, op); err != nil {
		return err
	}
	switch step := op.Op.(type) {
	case nil, *pb.Op_File, *pb.Op_Merge, *pb.Op_Diff, *pb.Op_Passthrough: // they read only their inputs
		return nil
	case *pb.Op_Source:
		if err := b.askPolicy(ctx, step.Source, op.Platform); err != nil {
			return err
		}
		return b.admitSource(ctx, step.Source, op.Platform)
	case *pb.Op_Exec:
		return b.admitRun(ctx, step.Exec)
	}
	return b.Unchecked(ctx, "a build within a build")
}

func (b *job) admitRun(ctx context.Context, run *pb.ExecOp) error {
	var needs []host.Need
	when := func(asked bool, privilege *host.Privilege, flag string) {
		if asked {
			needs = append(needs, privilege.For(flag))
		}
	}
	when(run.Network != pb.NetMode_UNSET && run.Network != pb.NetMode_NONE, host.HostNetwork, "RUN --network=host")
	when(run.Security != pb.SecurityMode_SANDBOX, host.Privileged, "RUN --security=insecure")
	when(len(run.CdiDevices) > 0, host.Devices, "RUN --device")
	when(run.Meta.GetCgroupParent() != "", host.HostCgroups, "--cgroup-parent")
	for _, limit := range run.Meta.GetUlimit() {
		needs = append(needs, host.UlimitNeeds(limit.Name, limit.Soft, limit.Hard)...)
	}
	if b.Namespace != "" && run.Meta != nil {
		confine(run, b.Tenant)
	}
	return b.Require(ctx, needs...)
}

// confine gives a step the namespace's own cache mounts. It also keeps the step's result to the
// namespace if that depends on something which BuildKit leaves out of the cache key: else one
// namespace could read what another's secret produced, or plant a result for it.
func confine(run *pb.ExecOp, tenant build.Tenant) {
	private := len(run.Secretenv) > 0 || len(run.Meta.ExtraHosts) > 0 || proto.Size(run.Meta.ProxyEnv) > 0
	for _, mount := range run.Mounts {
		if cache := mount.CacheOpt; cache != nil {
			cache.ID = cacheMountPrefix(tenant) + cmp.Or(cache.ID, mount.Dest)
		}
		private = private || mount.MountType != pb.MountType_BIND && mount.MountType != pb.MountType_TMPFS
	}
	// A step that sets the variable itself must not pass for another namespace's.
	if private || hasVariable(run.Meta.Env, cacheScope) {
		run.Meta.Env = append(run.Meta.Env, cacheScope+string(tenant))
	}
}

func cacheMountPrefix(tenant build.Tenant) string { return "dockgate/" + string(tenant) + "/" }

const cacheScope = "DOCKGATE_CACHE_SCOPE="

func hasVariable(env []string, prefix string) bool {
	return slices.ContainsFunc(env, func(variable string) bool { return strings.HasPrefix(variable, prefix) })
}
