package buildkit

import (
	"cmp"
	"context"
	"slices"

	"github.com/moby/buildkit/solver/pb"
	"github.com/opencontainers/go-digest"
	"google.golang.org/protobuf/proto"

	"dockgate/authz/host"
	"dockgate/proxy/build"
)

// maxStep bounds one encoded step. Linux starts no process with more than 2 MiB of variables.
const maxStep = 2 << 20

// admitSteps checks each step of a definition, and returns the definition for the daemon. Steps
// name each other by digest, so a change to one carries on to those that come after it.
func (j *job) admitSteps(ctx context.Context, asked *pb.Definition) (*pb.Definition, error) {
	if asked == nil {
		return nil, nil
	}
	checked := &pb.Definition{}
	renamed := map[string]string{} // from the digest of a step as it came to that of the checked one
	var runs, copiers []string
	for _, data := range asked.Def {
		op := &pb.Op{}
		rewritten, err := j.rewriteStep(ctx, data, op, renamed)
		if err != nil {
			return nil, err
		}
		name := digest.FromBytes(rewritten).String()
		renamed[digest.FromBytes(data).String()] = name
		checked.Def = append(checked.Def, rewritten)
		j.firstStep.CompareAndSwap(nil, &name)
		if op.GetExec() != nil {
			runs = append(runs, name)
		} else if copies(op) {
			copiers = append(copiers, name)
		}
	}
	checked.Metadata = rekey(asked.Metadata, renamed)
	for _, name := range runs {
		checked.Metadata[name] = j.scope.limitRun(checked.Metadata[name])
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(copiers))) {
		if step := checked.Metadata[name]; step != nil {
			checked.Metadata[name] = withMark(step, j.scope.mark())
		}
	}
	if source := asked.Source; source != nil {
		checked.Source = &pb.Source{Infos: source.Infos, Locations: rekey(source.Locations, renamed)}
	}
	return checked, nil
}

// rewriteStep decodes a step into op, checks it, and encodes it for the daemon.
func (j *job) rewriteStep(ctx context.Context, data []byte, op *pb.Op, renamed map[string]string) ([]byte, error) {
	if len(data) > maxStep {
		return nil, build.Invalid("a step, with its variables and here-documents, takes %d KiB, more than the limit of %d KiB",
			len(data)>>10, maxStep>>10)
	}
	release, err := j.meter.decode(ctx, data, op)
	defer release()
	if err != nil {
		return nil, err
	}
	if err := j.admitStep(ctx, op); err != nil {
		return nil, err
	}
	for _, input := range op.Inputs {
		input.Digest = cmp.Or(renamed[input.Digest], input.Digest)
	}
	return proto.MarshalOptions{Deterministic: true}.Marshal(op)
}

func rekey[V any](byDigest map[string]V, renamed map[string]string) map[string]V {
	moved := make(map[string]V, len(byDigest))
	for old, value := range byDigest {
		moved[cmp.Or(renamed[old], old)] = value
	}
	return moved
}

func (j *job) admitStep(ctx context.Context, op *pb.Op) error {
	if err := j.requireKnown(ctx, op); err != nil {
		return err
	}
	switch step := op.Op.(type) {
	case nil, *pb.Op_File, *pb.Op_Merge, *pb.Op_Diff, *pb.Op_Passthrough: // they read only their inputs
		return nil
	case *pb.Op_Source:
		if err := j.askPolicy(ctx, step.Source, op.Platform); err != nil {
			return err
		}
		return j.admitSource(ctx, step.Source, op.Platform)
	case *pb.Op_Exec:
		return j.admitRun(ctx, step.Exec)
	}
	return j.Unchecked(ctx, "a build within a build")
}

func (j *job) admitRun(ctx context.Context, run *pb.ExecOp) error {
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
	if err := j.Require(ctx, needs...); err != nil {
		return err
	}
	j.scope.confineRun(run)
	return j.scope.placeRun(ctx, run)
}
