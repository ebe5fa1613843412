package namespace

import (
	"cmp"

	"dockgate/authz/policy"
	"dockgate/engine"
)

// applyDefaults gives a new container the namespace's limits where it sets none, as if the user had typed them.
func (s *Scope) applyDefaults() {
	body, creates := s.Body.(*engine.ContainerCreate)
	defaults := s.limits.Defaults
	if !creates || defaults == (policy.Defaults{}) {
		return
	}
	r := &body.HostConfig.Resources
	r.Memory = cmp.Or(r.Memory, defaults.Memory)
	if r.CPUQuota == 0 && r.CPUPeriod == 0 { // the daemon takes one spelling only
		r.NanoCPUs = cmp.Or(r.NanoCPUs, defaults.NanoCPUs)
	}
	if defaults.Pids != 0 && (r.PidsLimit == nil || *r.PidsLimit == 0) {
		r.PidsLimit = &defaults.Pids
	}
	s.BodyChanged()
}
