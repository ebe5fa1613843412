package login

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"time"

	"dockgate/internal/records"
	"dockgate/tls"
)

// Invitations makes and keeps a state folder's invitations. Each is a file in pki/invitations.
type Invitations struct {
	CA        *tls.Authority
	PolicyDir string
}

// Invitation is the promise of one login.
type Invitation struct {
	// Hash is that of the secret, which is stored nowhere.
	Hash string `json:"hash"`
	// Claims has the namespace in which Role is bound when the invitation is used.
	tls.Claims
	Role     string    `json:"role"`
	HostWide bool      `json:"hostWide,omitempty"`
	Again    bool      `json:"again,omitempty"`
	Own      bool      `json:"own,omitempty"` // the namespace is to be a new one
	Expires  time.Time `json:"expires"`
	// Cutoff is the user's when the invitation was made. A later one withdraws it.
	Cutoff time.Time `json:"cutoff,omitzero"`
	By     Inviter   `json:"by"`

	// Key is the public key that has claimed the invitation, and Serial is its login. Only that key
	// can use the secret again, as after a lost reply. Spent says that the login has been recorded.
	Key    []byte `json:"key,omitempty"`
	Serial string `json:"serial,omitempty"`
	Spent  bool   `json:"spent,omitempty"`
}

// Inviter is who made an invitation. Their standing is checked again when it is used.
type Inviter struct {
	User   string    `json:"user"`
	Groups []string  `json:"groups"`
	Serial string    `json:"serial,omitempty"`
	Cutoff time.Time `json:"cutoff,omitzero"`
	// Certificates is the chain that they presented, in DER. Local says that they needed none, as
	// they ran the command on the state folder. Anybody else is a local account or a pinned user.
	Certificates []byte `json:"certificates,omitempty"`
	Local        bool   `json:"local,omitempty"`
	// Name is as they typed it, which is what their right was asked for.
	Name string `json:"name"`
	// Administrator says that they hold every right on the host. Anybody else is a team lead.
	Administrator bool `json:"administrator,omitempty"`
}

// Pending reports whether the invitation can still start a login.
func (i *Invitation) Pending() bool { return !i.Spent && time.Now().Before(i.Expires) }

func (v Invitations) folder() records.Folder[Invitation] {
	return records.Folder[Invitation]{Dir: filepath.Join(v.CA.Dir, "pki", "invitations")}
}

func hashOf(secret string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(secret))) }

func (v Invitations) save(i *Invitation) error { return v.folder().Put(i.Hash, *i) }

func (v Invitations) all() (all []*Invitation) {
	found, err := v.folder().All()
	if err != nil {
		slog.Warn("an invitation cannot be read, and does not count: delete its file", "error", err)
	}
	for i := range found {
		all = append(all, &found[i])
	}
	return all
}

// List returns the pending invitations, the first to expire first.
func (v Invitations) List() []*Invitation {
	all := v.all()
	slices.SortFunc(all, func(a, b *Invitation) int { return a.Expires.Compare(b.Expires) })
	return slices.DeleteFunc(all, func(i *Invitation) bool { return !i.Pending() })
}

// Withdraw deletes the pending invitations for a user: those to one namespace, or with none all. It
// returns their number, and must be called through [tls.Authority.Locked].
func (v Invitations) Withdraw(user, namespace string) (int, error) {
	return v.WithdrawIf(func(i *Invitation) bool { return i.User == user && (namespace == "" || i.Namespace == namespace) })
}

// WithdrawIf is [Invitations.Withdraw] for those that pass a test.
func (v Invitations) WithdrawIf(chosen func(*Invitation) bool) (int, error) {
	return v.deleteIf(func(i *Invitation) bool { return i.Pending() && chosen(i) })
}

// revoked reports whether the certificate with which an invitation was made has been revoked.
func (v Invitations) revoked(by Inviter) (bool, error) {
	cutoff, err := v.CA.Cutoff(by.User)
	_, standing := v.CA.FindLogin(by.User, by.Serial)
	return err == nil && (errors.Is(standing, tls.ErrRevoked) || !cutoff.Equal(by.Cutoff)), err
}

// sweep comes before that of the logins, so that no invitation outlasts the record of its maker's revocation.
func (v Invitations) sweep() error {
	_, err := v.deleteIf(func(i *Invitation) bool {
		revoked, _ := v.revoked(i.By) // in doubt it stays, and is checked when it is used
		return time.Now().After(i.Expires) || revoked && !i.Spent
	})
	return err
}

func (v Invitations) deleteIf(chosen func(*Invitation) bool) (count int, err error) {
	for _, i := range v.all() {
		if chosen(i) {
			err = errors.Join(err, v.folder().Remove(i.Hash))
			count++
		}
	}
	return count, err
}
