// Package sockets lets in callers who present no certificate: Unix accounts ([Local]), tools on a
// listener that is pinned to one user ([Pin]), and containers that were given a socket which acts
// as the user who made them ([Workloads]).
package sockets

import (
	"errors"
	"fmt"
	"net"
	"os/user"
	"slices"
	"strings"
	"sync"
	"time"

	"dockgate/authz"
	"dockgate/tls"
)

// Door says who is at the other end of a listener's connections. It is the proxy's Authenticator.
type Door interface {
	Identify(net.Conn) (*tls.Identity, error)
	Valid(*tls.Identity) bool
}

// recheck is how long an answer is kept that no reload would announce a change to.
const recheck = 2 * time.Second

// lease remembers who someone is, until certificates reload or the answer runs out.
type lease struct {
	pki     *tls.Server
	resolve func() (*tls.Identity, error)

	mu         sync.Mutex
	id         *tls.Identity
	err        error
	generation any
	until      time.Time
}

// Identify implements [Door] for a listener with only one user.
func (l *lease) Identify(net.Conn) (*tls.Identity, error) { return l.current() }

func (l *lease) current() (*tls.Identity, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if now, generation := time.Now(), l.pki.Generation(); generation != l.generation || now.After(l.until) {
		l.id, l.err = l.resolve()
		l.generation, l.until = generation, now.Add(recheck)
		if l.err == nil && !l.id.Expires.IsZero() {
			l.until = l.id.Expires
		}
	}
	return l.id, l.err
}

// Valid implements [Door]: a connection ends when its user's groups or namespace change.
func (l *lease) Valid(id *tls.Identity) bool {
	current, err := l.current()
	return err == nil && current.Same(id)
}

// Users knows the standing of users who are not there to present a certificate.
type Users struct {
	PKI *tls.Server
	// Pins are the pinned listeners. A user who came by one lasts only as long as it does.
	Pins []Pin
}

// ErrMasters refuses a pinned listener that would be outside the policy.
var ErrMasters = errors.New("a listener cannot be pinned to a member of " + authz.Masters)

func (u *Users) lease(name string) *lease {
	return &lease{pki: u.PKI, resolve: func() (*tls.Identity, error) { return u.byName(name) }}
}

// byName finds a local account or pinned user.
func (u *Users) byName(name string) (*tls.Identity, error) {
	switch {
	case strings.HasPrefix(name, tls.LocalPrefix):
		return Account(name)
	case !slices.ContainsFunc(u.Pins, func(p Pin) bool { return p.User == name }):
		return nil, fmt.Errorf("no listener is pinned to %q any more", name)
	}
	id, err := u.PKI.Named(name)
	if err == nil && slices.Contains(id.Groups, authz.Masters) {
		return nil, fmt.Errorf("%q: %w", name, ErrMasters)
	}
	return id, err
}

// Account looks up a name such as "unix:alice" in the host's account database. Its groups all
// have the same prefix, so none has a built-in meaning.
func Account(name string) (*tls.Identity, error) {
	account, err := user.Lookup(strings.TrimPrefix(name, tls.LocalPrefix))
	if err != nil {
		return nil, err
	}
	groupIDs, err := account.GroupIds()
	if err != nil {
		return nil, err
	}
	claims := tls.Claims{User: tls.LocalPrefix + account.Username}
	for _, groupID := range groupIDs {
		group, err := user.LookupGroupId(groupID)
		if _, nameless := errors.AsType[user.UnknownGroupIdError](err); nameless {
			continue
		} else if err != nil {
			return nil, err
		}
		claims.Groups = append(claims.Groups, tls.LocalPrefix+group.Name)
	}
	return &tls.Identity{User: claims.User, Groups: claims.AsUser().Groups}, nil
}
