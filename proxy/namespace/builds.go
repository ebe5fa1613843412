package namespace

import (
	"cmp"
	"context"
	"net/http"
	"strconv"

	"dockgate/authz/policy"
	"dockgate/engine"
)

// build confines the containers in which the classic builder runs its steps, as they do not pass
// through the create route. The names in a build are mapped by the builder's own mediator.
func (s *Scope) build(ctx context.Context, send engine.Send) (*http.Response, error) {
	if s.Path != "/build" || s.Query.Get("version") == "2" {
		return send(ctx)
	}
	s.SetQuery("forcerm", "1") // one that is left over would be nobody's
	unset := func(key string) bool {
		value, _ := strconv.ParseInt(s.Query.Get(key), 10, 64) // as the daemon reads it
		return value == 0
	}
	defaults := s.limits.Defaults
	if defaults.Memory != 0 && unset("memory") {
		s.SetQuery("memory", strconv.FormatInt(defaults.Memory, 10))
	}
	if defaults.NanoCPUs != 0 && unset("cpuquota") && unset("cpuperiod") {
		s.SetQuery("cpuquota", strconv.FormatInt(defaults.CPUQuota(), 10))
	}
	if s.SetQuery("networkmode", cmp.Or(s.Query.Get("networkmode"), s.prefix+bridge)); s.Query.Get("networkmode") == s.prefix+bridge {
		if _, err := s.Bridge(ctx); err != nil {
			return nil, err
		}
	}
	return send(ctx)
}

// Defaults are the limits of the namespace's containers that set none.
func (s *Scope) Defaults() policy.Defaults { return s.limits.Defaults }
