// Package adopt moves the host's Compose projects, containers and volumes into a namespace.
//
// A rename would not do, as the daemon can rename neither a volume nor a label. So each object is
// made again, by the requests that a member of the namespace would send, its data is copied, and
// only then does the original go.
package adopt

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/filters"

	"dockgate/authz"
	"dockgate/authz/host"
	"dockgate/engine"
	"dockgate/engine/daemon"
	"dockgate/internal/journal"
	"dockgate/internal/records"
	"dockgate/proxy/helper"
	"dockgate/proxy/images"
	"dockgate/proxy/namespace"
	"dockgate/proxy/usage"
)

// Gateway takes requests through the gateway's stages, as a member of a namespace who has the
// rights that an authorizer gives.
type Gateway interface {
	// Member carries them out.
	Member(namespace string, rights authz.Authorizer) http.RoundTripper
	// Rehearse judges one, and carries nothing out. The objects that it names need not exist yet.
	Rehearse(namespace string, rights authz.Authorizer, r *http.Request) ([]authz.Answer, error)
	// Usage reports on one namespace, whose disk space is measured after since.
	Usage(ctx context.Context, namespace string, since time.Time) ([]*usage.Namespace, error)
}

// Adopter plans and carries out adoptions on one daemon.
type Adopter struct {
	gateway    Gateway
	daemon     *daemon.Client
	helpers    *helper.Runner
	namespaces *namespace.Manager
	moves      journal.Operation[move]
	// copied has a record for each move whose copies are whole. Writing it is the point before
	// which a crash undoes the move, and after which it finishes it. It outlasts the journal's entry, or
	// a second crash would undo a finished move.
	copied records.Folder[bool]
}

// New makes an Adopter, and registers its work with the journal.
func New(gateway Gateway, client *daemon.Client, helpers *helper.Runner, namespaces *namespace.Manager,
	work *journal.Journal, stateDir string) *Adopter {
	a := &Adopter{gateway: gateway, daemon: client, helpers: helpers, namespaces: namespaces}
	a.moves = journal.Register(work, "adopt", a.settle)
	a.copied.Dir = filepath.Join(stateDir, "adoptions")
	return a
}

// copyLabel holds the ID of the move that made an object. A member may take any name meanwhile, so
// only this tells a copy. It is not under "dockgate.", where a container with a socket may have no other labels.
const copyLabel = "io.dockgate.adoption"

// move is the journal's entry for one adoption.
type move struct {
	ID        string
	Namespace string
	// Objects are in the order in which they are made: networks, volumes, containers.
	Objects []Object
	// Anonymous has the originals' anonymous volumes. The daemon leaves one that a container names, as Compose's do.
	Anonymous []string
	Rights    rights
}

// Object is one of the host's that moves.
type Object struct {
	Kind engine.Kind
	Name string
	// Address is the original's ID, or a volume's name.
	Address string
	Running bool `json:",omitempty"`
	// Awaits names the containers that must be healthy before this one starts.
	Awaits []string `json:",omitempty"`
}

func (o Object) String() string { return strings.TrimSuffix(string(o.Kind), "s") + "/" + o.Name }

func (o Object) path(address string) string {
	return "/" + string(o.Kind) + "/" + address
}

// Run carries out a plan. If that fails or is cut off, the host's objects are as they were, or the
// gateway soon makes them so.
func (a *Adopter) Run(ctx context.Context, plan *Plan, progress func(step string)) error {
	if err := a.checkNamesAreFree(ctx, plan); err != nil { // again, as the plan may have waited for an answer
		return err
	}
	work := move{ID: plan.id, Namespace: plan.namespace, Objects: plan.Objects(), Rights: plan.rights}
	work.Anonymous = slices.DeleteFunc(slices.Clone(plan.copied), func(name string) bool { return !isAnonymous(name) })
	entry, err := a.moves.Begin(work)
	if err != nil {
		return err
	}
	defer entry.Abandon()
	failure := a.copy(ctx, plan, work, progress)
	if failure == nil {
		failure = a.copied.Put(work.ID, true)
	}
	err = a.settle(context.WithoutCancel(ctx), work)
	if err == nil {
		entry.Done()
		_ = a.copied.Remove(work.ID) // one that stays is never read
	}
	switch {
	case err != nil:
		return errors.Join(failure, fmt.Errorf("%w; the gateway will try this step again", err))
	case failure != nil:
		return fmt.Errorf("%w\nNothing was moved", failure)
	}
	return a.stopped(ctx, work)
}

// settle finishes a move whose copies are whole, and undoes any other.
func (a *Adopter) settle(ctx context.Context, work move) error {
	whole, err := a.copied.Get(work.ID)
	if err != nil {
		return err
	}
	if whole == nil {
		return a.undo(ctx, work)
	}
	return a.finish(ctx, work)
}

// finish starts the copies even if an original cannot go yet, as that is tried again.
func (a *Adopter) finish(ctx context.Context, work move) (err error) {
	for _, o := range slices.Backward(work.Objects) {
		err = errors.Join(err, a.remove(ctx, work, o, o.Address))
	}
	for _, name := range work.Anonymous {
		err = errors.Join(err, a.remove(ctx, work, Object{Kind: engine.Volume}, name))
	}
	return errors.Join(err, startAll(ctx, a.member(work.Namespace, work.Rights), work.Objects, func(o Object) string { return o.Name }))
}

// undo starts the originals even if a copy cannot go yet.
func (a *Adopter) undo(ctx context.Context, work move) (err error) {
	for _, o := range slices.Backward(work.Objects) {
		if failure := a.removeCopy(ctx, work, o); !engine.IsNotFound(failure) {
			err = errors.Join(err, failure)
		}
	}
	return errors.Join(err, startAll(ctx, a.daemon, work.Objects, func(o Object) string { return o.Address }))
}

// removeCopy does so only while the original is there, so it can never take the last of the data.
func (a *Adopter) removeCopy(ctx context.Context, work move, o Object) error {
	if _, err := a.daemon.Inspect(ctx, o.Kind, o.Address); err != nil {
		return err
	}
	address, err := a.findCopy(ctx, work, o)
	if address != "" {
		err = a.remove(ctx, work, o, address)
	}
	if err != nil && !engine.IsNotFound(err) || o.Kind != engine.Container {
		return err
	}
	committed, err := images.Namespace(work.Namespace).Stored(commitName(o.Name, o.Address))
	if err != nil {
		return nil //nolint:nilerr // So no image has that name.
	}
	return a.remove(ctx, work, Object{Kind: engine.Image}, committed)
}

// findCopy returns the address of the copy that a move made of o, or "" if another object has the name.
func (a *Adopter) findCopy(ctx context.Context, work move, o Object) (string, error) {
	var found struct {
		ID     string
		Labels map[string]string
		Config struct{ Labels map[string]string }
	}
	stored := a.namespaces.Space(work.Namespace).Stored(o.Name)
	description, err := a.daemon.Inspect(ctx, o.Kind, stored)
	if err == nil {
		err = json.Unmarshal(description, &found)
	}
	if err != nil || cmp.Or(found.Labels[copyLabel], found.Config.Labels[copyLabel]) != work.ID {
		return "", err
	}
	return cmp.Or(found.ID, stored), nil
}

// remove takes a container's anonymous volumes with it. Those of an original have been copied. Any
// other object stays if someone's container has taken it up.
func (a *Adopter) remove(ctx context.Context, work move, o Object, address string) error {
	var query url.Values
	if o.Kind == engine.Container {
		query = url.Values{"force": {"1"}, "v": {"1"}}
	}
	err := a.daemon.Call(ctx, http.MethodDelete, o.path(address), query, nil, nil)
	if err == nil || engine.IsNotFound(err) {
		return nil
	}
	if o.Kind == engine.Container {
		return err
	}
	if user, _ := a.stranger(ctx, work, o.Kind, address); user != "" { // failing that, err stands
		return nil
	}
	return err
}

// usedBy has the filter of the containers that use an object.
var usedBy = map[engine.Kind]string{engine.Volume: "volume", engine.Network: "network", engine.Image: "ancestor"}

// stranger names a container that uses an object and has no part in the move, or returns "".
func (a *Adopter) stranger(ctx context.Context, work move, kind engine.Kind, address string) (string, error) {
	query := engine.FilterQuery(filters.NewArgs(filters.Arg(usedBy[kind], address)))
	query.Set("all", "1")
	var users []container.Summary
	err := a.daemon.Get(ctx, "/containers/json", query, &users)
	for _, row := range users {
		isOriginal := slices.ContainsFunc(work.Objects, func(o Object) bool { return o.Address == row.ID })
		isHelper := strings.HasPrefix(containerKey(row), "container/"+host.HelperPrefix)
		if !isOriginal && !isHelper && row.Labels[copyLabel] != work.ID {
			return containerKey(row), nil
		}
	}
	return "", err
}

// stopped names the containers of a finished move that ran before it and do not now.
func (a *Adopter) stopped(ctx context.Context, work move) (all error) {
	member := a.member(work.Namespace, work.Rights)
	for _, o := range work.Objects {
		if !o.Running {
			continue
		}
		var c struct {
			State struct {
				Running bool
				Error   string
			}
		}
		if err := member.Get(ctx, o.path(o.Name)+"/json", nil, &c); err != nil {
			return err
		}
		if !c.State.Running {
			all = errors.Join(all, fmt.Errorf("%s was moved, but is not running. %s", o, c.State.Error))
		}
	}
	return all
}

func (a *Adopter) member(namespace string, held rights) *daemon.Client {
	return &daemon.Client{Transport: a.gateway.Member(namespace, held)}
}
