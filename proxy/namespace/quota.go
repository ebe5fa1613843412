package namespace

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/go-units"

	"dockgate/authz/policy"
	"dockgate/engine"
	"dockgate/internal/keylock"
)

// Amount is one thing that a quota can limit.
type Amount struct {
	Name   string
	Of     func(*Usage) *int64
	Limit  func(policy.Quota) *int64
	Format func(int64) string
}

func formatCount(n int64) string { return strconv.FormatInt(n, 10) }

// Amounts lists them all.
var Amounts = []Amount{
	{"containers", func(u *Usage) *int64 { return &u.Containers }, func(q policy.Quota) *int64 { return q.Containers }, formatCount},
	{"memory", func(u *Usage) *int64 { return &u.Memory }, func(q policy.Quota) *int64 { return q.Memory }, func(n int64) string { return units.BytesSize(float64(n)) }},
	{"cpus", func(u *Usage) *int64 { return &u.NanoCPUs }, func(q policy.Quota) *int64 { return q.NanoCPUs }, func(n int64) string { return strconv.FormatFloat(float64(n)/1e9, 'f', -1, 64) }},
	{"volumes", func(u *Usage) *int64 { return &u.Volumes }, func(q policy.Quota) *int64 { return q.Volumes }, formatCount},
	{"networks", func(u *Usage) *int64 { return &u.Networks }, func(q policy.Quota) *int64 { return q.Networks }, formatCount},
}

// demand says what a request would add to its namespace, as things stand when it is called.
type demand func(context.Context) (Usage, error)

// charge is what a request takes of its namespace's quota.
type charge struct {
	demand demand // nil if the request does not count

	// These are for taking it back.
	newVolumes []string
	before     *container.Resources
}

// withinQuota refuses a request that would add more than is left. It reserves nothing, so that no
// later stage holds up other requests: [Scope.forwardCounted] has the last word.
func (s *Scope) withinQuota(ctx context.Context, wanted demand) error {
	if s.limits.Quota == (policy.Quota{}) {
		return nil
	}
	s.quota.demand = wanted
	_, err := s.ask(ctx)
	return err
}

// ask returns what the request would add to the amounts that are limited, if that fits.
func (s *Scope) ask(ctx context.Context) (Usage, error) {
	asked, err := s.quota.demand(ctx)
	if err != nil {
		return asked, err
	}
	for _, amount := range Amounts {
		if more := amount.Of(&asked); amount.Limit(s.limits.Quota) == nil || *more < 0 {
			*more = 0
		}
	}
	if s.Recreates { // a successor takes the room of the old container
		return asked, s.fits(ctx, asked, asked)
	}
	return asked, s.fits(ctx, asked, Usage{})
}

// fits counts what the namespace holds, apart from what the request has already got, and refuses
// the request if that leaves no room for it.
func (s *Scope) fits(ctx context.Context, wanted, got Usage) error {
	counted, err := s.count(ctx, wanted)
	if err != nil {
		return err
	}
	used := counted[s.name]
	var exceeded []string
	for _, a := range Amounts {
		if asked, inUse := *a.Of(&wanted), max(*a.Of(&used)-*a.Of(&got), 0); asked > 0 && sum(inUse, asked) > *a.Limit(s.limits.Quota) {
			exceeded = append(exceeded, fmt.Sprintf("%s: requested %s, used %s, limit %s", a.Name, a.Format(asked), a.Format(inUse), a.Format(*a.Limit(s.limits.Quota))))
		}
	}
	if exceeded == nil {
		return nil
	}
	return engine.Errorf(http.StatusForbidden, "User %q would exceed the quota of the namespace %q: %s\n"+
		"Remove what you no longer need (stopped containers count too), or ask an administrator to raise spec.quota of the Namespace.",
		s.User.Name, s.name, strings.Join(exceeded, "; "))
}

// forwardCounted carries out a request that counts, in its turn among the namespace's. It counts
// before, and again after: another gateway may have given the same room away, and whichever of the
// two counts last sees both and takes its own back.
func (s *Scope) forwardCounted(ctx context.Context, send engine.Send) (*http.Response, error) {
	lock, err := s.locks.Acquire(ctx, s.name, keylock.Exclusive)
	if err != nil {
		return nil, err
	}
	defer lock.Release()
	asked, err := s.ask(ctx)
	if err != nil {
		return nil, err
	}
	ctx = context.WithoutCancel(ctx) // the daemon finishes a create whose client left
	reply, err := s.carryOut(ctx, send)
	if err != nil || reply.StatusCode >= http.StatusMultipleChoices {
		return reply, err
	}
	refusal := s.fits(ctx, asked, asked)
	if refusal == nil {
		return reply, nil
	}
	defer reply.Body.Close()
	var made stub
	if err = json.NewDecoder(reply.Body).Decode(&made); err == nil {
		err = s.route.undo(s, ctx, made)
	}
	if err != nil {
		return nil, engine.Errorf(http.StatusInternalServerError, "%s\nThe request was carried out, and could not be taken back: %s", engine.AsError(refusal).Message, engine.AsError(err).Message)
	}
	return nil, refusal
}
