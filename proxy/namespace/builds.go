package namespace

import (
	"cmp"
	"context"
	"strconv"

	"dockgate/proxy/api"
	"dockgate/proxy/build/mediator"
	"dockgate/proxy/images"
)

// mediateBuild puts the mediator in front of the builder.
func (s *Scope) mediateBuild(ctx context.Context) (*api.Plan, error) {
	s.AdmitBuild = s.admitTransfer
	plan, err := s.builds.PrepareForNamespace(ctx, s.Call, s.ImageStore().Own(images.Namespace(s.name)), s.limits.Defaults, s.placeBuildKitStep, s.Text)
	if err != nil {
		return nil, err
	}
	plan.Show = append(plan.Show, s.show)
	return plan, nil
}

// buildImage confines the containers in which the classic builder runs its steps, as they do not
// pass through the create route.
func (s *Scope) buildImage(ctx context.Context) (*api.Plan, error) {
	plan, err := s.mediateBuild(ctx)
	if err != nil || mediator.UsesBuildKit(s.Request) {
		return plan, err
	}
	s.placeClassicSteps(plan)
	request := plan.Request
	request.SetQuery("forcerm", "1") // one that is left over would be nobody's
	unset := func(key string) bool {
		value, _ := strconv.ParseInt(request.Query.Get(key), 10, 64) // as the daemon reads it
		return value == 0
	}
	defaults := s.limits.Defaults
	if defaults.Memory != 0 && unset("memory") {
		request.SetQuery("memory", strconv.FormatInt(defaults.Memory, 10))
	}
	if defaults.NanoCPUs != 0 && unset("cpuquota") && unset("cpuperiod") {
		request.SetQuery("cpuquota", strconv.FormatInt(defaults.CPUQuota(), 10))
	}
	network := cmp.Or(request.Query.Get("networkmode"), s.DefaultNetwork())
	request.SetQuery("networkmode", network)
	if network == s.DefaultNetwork() {
		s.needBridge(ctx, plan)
	}
	return plan, nil
}
