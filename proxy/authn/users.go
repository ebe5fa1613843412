package authn

import (
	"errors"
	"fmt"
	"os/user"
	"slices"
	"strings"

	"dockgate/authz"
	"dockgate/tls"
)

// Users finds the identity of users who are not there to present a certificate.
type Users struct {
	PKI *tls.Server
	// Pins are the pinned listeners. A user who came by one lasts only as long as it does.
	Pins []Pin
}

// ErrMasters refuses a pinned listener that would be outside the policy.
var ErrMasters = errors.New("a listener cannot be pinned to a member of " + authz.Masters)

func (u *Users) lease(name string) *Lease {
	return NewLease(u.PKI, func() (*tls.Identity, error) { return u.ByName(name) })
}

// ByName finds a local account or pinned user.
func (u *Users) ByName(name string) (*tls.Identity, error) {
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
