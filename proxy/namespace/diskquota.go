package namespace

import (
	"context"
	"fmt"
	"net/http"
	"path"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/container"

	"dockgate/authz"
	"dockgate/engine"
	"dockgate/proxy/api"
	"dockgate/proxy/disk"
	"dockgate/proxy/usage"
)

// WatchDisk holds namespaces to their disk space from now until ctx ends. quota returns a namespace's
// quota.disk at that moment, and report is told of each namespace that is stopped.
func (m *Manager) WatchDisk(ctx context.Context, quota func(namespace string) *int64, report func(namespace string, stop usage.Stop)) {
	m.diskHost.report = report
	m.meter.Start(ctx, quota)
}

// diskRules has the routes that can add data. Any other, and so every removal and exec, works over the limit.
// A build through the tunnel is judged as it comes, since "docker builder prune" takes the same way.
var diskRules = engine.Table(map[string]func(*Scope, context.Context, *api.Plan) error{
	"POST /containers/create":      (*Scope).admitCreate,
	"POST /containers/{*}/start":   (*Scope).admitStart,
	"POST /containers/{*}/restart": (*Scope).admitStart,
	"POST /containers/{*}/unpause": (*Scope).admitStart,
	"POST /volumes/create":         (*Scope).admitVolume,
	"PUT /containers/{*}/archive":  transferBy((*Scope).admitTransfer),
	"POST /images/create":          transferBy((*Scope).admitTransfer),
	"POST /images/load":            transferBy((*Scope).admitTransfer),
	"POST /commit":                 transferBy((*Scope).admitTransfer),
	"POST /build":                  transferBy((*Scope).admitTransfer),
	"POST /mirror":                 transferBy((*Scope).admitSynchronizing),
})

func (s *Scope) quotaOwner() string { return authz.QuotaOwner(s.name) }

// mayName reports whether the caller may learn of an object, by its [countedName]. A sandbox sees only its own.
func (s *Scope) mayName(counted string) bool {
	return s.name == s.quotaOwner() || strings.HasPrefix(counted, s.name+"/")
}

// exceeded is [disk.Meter.Exceeded] for the caller.
func (s *Scope) exceeded(ctx context.Context, exceeds func(disk.Standing) bool) (*disk.Standing, error) {
	standing, err := s.meter.Exceeded(ctx, s.quotaOwner(), exceeds)
	if standing != nil {
		standing.Largest = slices.DeleteFunc(slices.Clone(standing.Largest), func(item usage.Item) bool { return !s.mayName(item.Name) })
	}
	return standing, err
}

// admitToDisk refuses a plan for which there is no disk space, or changes it to be safe.
func (s *Scope) admitToDisk(ctx context.Context, plan *api.Plan) error {
	if rule := diskRules[s.Route]; rule != nil {
		return rule(s, ctx, plan)
	}
	return nil
}

// cleaners are the programs that may run over the limit. Any other could empty a file, and then fail to fill it.
var cleaners = []string{"rm", "rmdir", "find", "du", "ls"}

// admitCreate leaves a way in to delete files: "docker run --rm" of one of the [cleaners].
func (s *Scope) admitCreate(ctx context.Context, plan *api.Plan) error {
	standing, err := s.exceeded(ctx, disk.Standing.Over)
	if standing == nil {
		return err
	}
	body := plan.Request.Body.(*engine.ContainerCreate)
	entrypoint := body.Entrypoint
	if len(entrypoint) == 0 {
		from, err := s.readSources(ctx)
		if err != nil {
			return err
		}
		entrypoint = from.image.Entrypoint
	}
	command := slices.Concat(entrypoint, body.Cmd)
	if !body.HostConfig.AutoRemove || len(command) == 0 || !slices.Contains(cleaners, path.Base(command[0])) {
		return s.diskRefusal(standing)
	}
	others := slices.DeleteFunc(slices.Clone(body.HostConfig.Ulimits), limitsFileSize)
	body.HostConfig.Ulimits = append(others, &container.Ulimit{Name: "fsize"})
	plan.Request.BodyChanged()
	plan.Warnings = append(plan.Warnings, fmt.Sprintf(
		"this container can read and delete files but not write them, as the namespace %q is over its limit on disk space: %s",
		s.quotaOwner(), standing))
	return nil
}

func limitsFileSize(limit *container.Ulimit) bool {
	return limit != nil && strings.EqualFold(limit.Name, "fsize")
}

// cannotWrite reports whether the kernel lets no file of the container's grow.
func cannotWrite(config *container.HostConfig) bool {
	allows := func(limit *container.Ulimit) bool { return limitsFileSize(limit) && limit.Hard != 0 }
	return slices.ContainsFunc(config.Ulimits, limitsFileSize) && !slices.ContainsFunc(config.Ulimits, allows)
}

// admitStart lets what exists run again until the namespace is far past its quota. Others can
// push it far past its share, so that counts only while a stop holds.
func (s *Scope) admitStart(ctx context.Context, _ *api.Plan) error {
	standing, err := s.exceeded(ctx, func(standing disk.Standing) bool {
		return standing.FarOverQuota || standing.FarOver() && s.diskHost.lastStop(s.quotaOwner()).Holds
	})
	if err != nil {
		return err
	}
	if standing == nil {
		_ = s.diskHost.KeepStopped(ctx, s.quotaOwner(), false) // failing that, the next measurement ends the stop
		return nil
	}
	c, err := describe[startable](ctx, s, s.Target())
	if err != nil || cannotWrite(&c.HostConfig) || !c.isStartedBy(s.Route) {
		return err
	}
	return s.diskRefusal(standing)
}

// admitVolume passes a create of one that exists, which tools send without looking.
func (s *Scope) admitVolume(ctx context.Context, plan *api.Plan) error {
	standing, err := s.exceeded(ctx, disk.Standing.Over)
	if standing == nil || len(plan.Adds) == 0 {
		return err
	}
	found, err := s.peek(ctx, engine.Volume, plan.Adds[0].Address)
	if err != nil || found.Name != "" {
		return err
	}
	return s.diskRefusal(standing)
}

// admitTransfer admits a build, a pull or an upload that lasts until ctx ends. cancel ends it sooner.
func (s *Scope) admitTransfer(ctx context.Context, cancel context.CancelCauseFunc) error {
	standing, err := s.exceeded(ctx, disk.Standing.Over)
	if err != nil {
		return err
	}
	if standing != nil {
		return s.diskRefusal(standing)
	}
	return s.meter.Transfer(ctx, s.quotaOwner(), cancel)
}

func (s *Scope) admitSynchronizing(ctx context.Context, cancel context.CancelCauseFunc) error {
	return s.meter.Synchronize(ctx, s.quotaOwner(), cancel)
}

// transferBy makes a row of [diskRules] for a route whose call the meter can end.
func transferBy(admit func(*Scope, context.Context, context.CancelCauseFunc) error) func(*Scope, context.Context, *api.Plan) error {
	return func(s *Scope, ctx context.Context, plan *api.Plan) error {
		ended, end := context.WithCancelCause(context.Background()) // not by a client that leaves: the plan may have to finish
		send := plan.Call
		plan.Call = func(ctx context.Context) (*http.Response, error) {
			ctx, cancel := context.WithCancelCause(ctx)
			context.AfterFunc(ended, func() { cancel(context.Cause(ended)) })
			reply, err := send(ctx)
			if err != nil && ended.Err() != nil {
				return nil, context.Cause(ended)
			}
			return reply, err
		}
		return admit(s, ctx, end)
	}
}

func (s *Scope) diskRefusal(standing *disk.Standing) error {
	var stopped string
	if stop := s.diskHost.recentStop(s.quotaOwner()); stop != nil && standing.FarOver() {
		stopped = "It was stopped at " + stop.Time.Format("2006-01-02 15:04 MST") + ", as it kept writing. Nothing was deleted.\n"
	}
	remedy := "make room on the host"
	if standing.ByQuota {
		remedy = "raise spec.quota.disk of the Namespace"
	}
	return engine.Errorf(http.StatusForbidden, "User %q cannot add data to the namespace %q: %s\n%s"+
		"Remove what you no longer need with docker rm, rmi, volume rm or builder prune. To delete files in a volume, rm, find, du and ls still run:\n"+
		"  docker run --rm -v VOLUME:/data --entrypoint rm IMAGE -r /data/FILE\n"+
		"Or ask an administrator to %s.", s.User.Name, s.quotaOwner(), standing, stopped, remedy)
}
