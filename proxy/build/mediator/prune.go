package mediator

import (
	"context"
	"strconv"
	"time"

	docker "github.com/docker/docker/api/types/build"
	control "github.com/moby/buildkit/api/services/control"

	"dockgate/engine"
	"dockgate/proxy/build/buildkit"
)

// PruneCacheMounts serves POST /build/prune in a namespace. A request that spares some of the cache
// by anything but its age spares all.
func (m *Mediator) PruneCacheMounts(ctx context.Context, namespace string, r *engine.Request) (report docker.CachePruneReport, err error) {
	args, err := r.Filters()
	if err != nil {
		return report, err
	}
	request := &control.PruneRequest{}
	for _, key := range args.Keys() {
		values := args.Get(key)
		if key != "until" && key != "unused-for" || len(values) != 1 {
			return report, nil
		}
		age, invalid := time.ParseDuration(values[0])
		if invalid != nil { // such as a date, which "docker system prune" takes for the other kinds
			return report, nil //nolint:nilerr // That command must still end well.
		}
		request.KeepDuration = int64(age)
	}
	for _, key := range []string{"keep-storage", "reserved-space", "max-used-space", "min-free-space"} {
		if amount, _ := strconv.ParseInt(r.Query.Get(key), 10, 64); amount != 0 {
			return report, nil
		}
	}
	tenant, err := m.state.Tenant(namespace)
	if err != nil {
		return report, err
	}
	err = buildkit.PruneCacheMounts(ctx, m.daemon, tenant, request, func(record *control.UsageRecord) {
		report.CachesDeleted = append(report.CachesDeleted, record.ID)
		report.SpaceReclaimed += uint64(max(record.Size, 0))
	})
	return report, err
}
