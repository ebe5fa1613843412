// Package adopt moves the host's Compose projects, containers and volumes into a namespace.
//
// A rename would not do, as the daemon can rename neither a volume nor a label. So each object is
// made again, by the requests that a member of the namespace would send, its data is copied, and
// only then does the original go.
package adopt

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"dockgate/authz"
	"dockgate/engine"
	"dockgate/engine/daemon"
	"dockgate/internal/journal"
	"dockgate/internal/records"
	"dockgate/proxy/helper"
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

// move is the journal's entry for one adoption.
type move struct {
	ID        string
	Namespace string
	// Objects are in the order in which they are made: networks, volumes, containers.
	Objects []Object
	Rights  rights
}

// Object is one of the host's that moves.
type Object struct {
	Kind engine.Kind
	Name string
	// Address is the original's ID, or a volume's name.
	Address string
	Running bool `json:",omitempty"`
}

func (o Object) String() string { return strings.TrimSuffix(string(o.Kind), "s") + "/" + o.Name }

func (o Object) path(address string) string {
	return "/" + string(o.Kind) + "/" + url.PathEscape(address)
}

// Run carries out a plan. If that fails or is cut off, the host's objects are as they were, or the
// gateway soon makes them so.
func (a *Adopter) Run(ctx context.Context, plan *Plan, progress func(step string)) error {
	if err := a.checkNamesAreFree(ctx, plan); err != nil { // again, as the plan may have waited for an answer
		return err
	}
	work := move{ID: rand.Text(), Namespace: plan.namespace, Objects: plan.Objects(), Rights: plan.rights}
	entry, err := a.moves.Begin(work)
	if err != nil {
		return err
	}
	defer entry.Abandon()
	failure := a.copy(ctx, plan, progress)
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

func (a *Adopter) finish(ctx context.Context, work move) error {
	for _, o := range slices.Backward(work.Objects) {
		if err := a.remove(ctx, o, o.Address); err != nil {
			return err
		}
	}
	return startAll(ctx, a.member(work.Namespace, work.Rights), work.Objects, func(o Object) string { return o.Name })
}

// undo removes a copy only while its original is there, so it can never take the last of the data.
func (a *Adopter) undo(ctx context.Context, work move) error {
	space := a.namespaces.Space(work.Namespace)
	for _, o := range slices.Backward(work.Objects) {
		_, err := a.daemon.Inspect(ctx, o.Kind, o.Address)
		if err == nil {
			err = a.remove(ctx, o, space.Stored(o.Name))
		}
		if err != nil && !engine.IsNotFound(err) {
			return err
		}
	}
	return startAll(ctx, a.daemon, work.Objects, func(o Object) string { return o.Address })
}

// remove takes a container's anonymous volumes with it. Those of an original have been copied.
func (a *Adopter) remove(ctx context.Context, o Object, address string) error {
	var query url.Values
	if o.Kind == engine.Container {
		query = url.Values{"force": {"1"}, "v": {"1"}}
	}
	if err := a.daemon.Call(ctx, http.MethodDelete, o.path(address), query, nil, nil); !engine.IsNotFound(err) {
		return err
	}
	return nil
}

// startAll starts the containers that were running. It fails only if a call was not answered: a
// container that cannot start must not keep the move in the journal, to be started at any later time.
func startAll(ctx context.Context, client *daemon.Client, objects []Object, address func(Object) string) error {
	for _, o := range objects {
		if !o.Running {
			continue
		}
		err := client.Call(ctx, http.MethodPost, o.path(address(o))+"/start", nil, nil, nil)
		if err != nil && !engine.AsError(err).Relayed && engine.AsError(err).Status >= http.StatusInternalServerError {
			return err
		}
	}
	return nil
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
