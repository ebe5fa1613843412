package tls

import (
	"crypto"
	"crypto/rand"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"
)

const (
	// maxGroupBytes keeps a certificate within what a handshake takes.
	maxGroupBytes = 28 << 10
	// groupOverhead is what a certificate needs for a group beside its name.
	groupOverhead = 13
)

// Login is the part of a [Record] that stands for one key on a user's machine. All its short-lived
// certificates carry the record's serial as their subject's serialNumber. So renewals leave no
// records behind, and one revocation ends them all.
type Login struct {
	// ByToken says that each renewal takes a fresh token from an OIDC provider.
	ByToken bool `json:"byToken,omitempty"`
	// Refreshable says that the user holds a refresh token, and so may come back after the certificates expire.
	Refreshable bool   `json:"refreshable,omitempty"`
	InvitedBy   string `json:"invitedBy,omitempty"`
	// Namespaces are those of the latest certificates. The empty name is host-wide.
	Namespaces []string `json:"namespaces"`
	// Fixed are those that it gets whether or not a binding puts the user there.
	Fixed []string `json:"fixed,omitempty"`
	// Ends is when the login is over unless it has been renewed.
	Ends time.Time `json:"ends"`
}

// NewSerial returns a serial for a login's record.
func NewSerial() string {
	var serial [16]byte
	_, _ = rand.Read(serial[:]) // it never fails
	return fmt.Sprintf("%X", serial)
}

// CheckLogin refuses the claims that no login can have. Its names may hold a slash, which keeps
// them apart from those of bundles.
func (a *Authority) CheckLogin(c Claims) error {
	if err := errors.Join(CheckName(c.User, a.LookupUser), checkRecordName(c.User)); err != nil {
		return err
	}
	size := 0
	for _, group := range c.Groups {
		if !visible(group) {
			return fmt.Errorf("%q: a group's name has only visible characters, and no space at either end", group)
		}
		size += len(group) + groupOverhead
	}
	if size > maxGroupBytes {
		return fmt.Errorf("the %d groups of %q do not fit into a certificate, which has %d KiB for them", len(c.Groups), c.User,
			maxGroupBytes>>10)
	}
	return c.check(a.LookupUser)
}

// checkRecordName refuses a user name that cannot be part of a file's.
func checkRecordName(user string) error {
	if !visible(user) || len(user) > maxUserBytes || strings.Contains(user, `\`) || strings.ContainsAny(user[:1], ".-/") {
		return fmt.Errorf("%q: a user name has 1 to %d bytes of visible characters, no backslash, no space at either end, "+
			"and does not start with a dot, hyphen or slash", user, maxUserBytes)
	}
	return nil
}

// IssueLogin signs a certificate for each of the login's namespaces, and writes or replaces its record.
// The login can be renewed for the time grace after they expire. It must be called through [Authority.Locked].
func (a *Authority) IssueLogin(r *Record, key crypto.PublicKey, life, grace time.Duration) (certs []*x509.Certificate, err error) {
	if err := a.CheckLogin(r.Claims); err != nil {
		return nil, err
	}
	revoked, err := a.cutoffs()
	if err != nil {
		return nil, err
	}
	end := time.Now().Add(life)
	for _, namespace := range r.Login.Namespaces {
		template := Claims{User: r.User, Groups: r.Groups, Namespace: namespace}.template(revoked)
		template.Subject.SerialNumber = r.Serial
		cert, err := a.signLeaf(template, key, x509.ExtKeyUsageClientAuth, end)
		if err != nil {
			return nil, err
		}
		certs = append(certs, cert)
	}
	r.Namespace = r.Login.Namespaces[0]
	// An earlier certificate may last longer, and the record must be there to revoke it.
	r.Expires = slices.MaxFunc([]time.Time{r.Expires, certs[0].NotAfter}, time.Time.Compare)
	r.Login.Ends = r.Expires.Add(grace)
	return certs, a.writeRecord(*r)
}

// ErrEnded says that a login was not renewed in time.
var ErrEnded = errors.New("the login has ended")

// FindLogin returns the record of a login, even one that has ended. The error is [ErrRevoked], or
// [ErrEnded] if it has been swept.
func (a *Authority) FindLogin(user, serial string) (Record, error) {
	named := Record{Claims: Claims{User: user}, Serial: serial}
	r := a.readRecord(issuedDir, named)
	switch {
	case !missing(a.path(revokedDir, named.fileName())):
		return r, ErrRevoked
	case errors.Is(r.Damage, fs.ErrNotExist) || r.Damage == nil && r.Login == nil:
		return r, ErrEnded
	}
	return r, r.Damage
}

// LoginOf is [Authority.FindLogin] for the holder of a certificate. It reads the revocations as they are now.
func (a *Authority) LoginOf(id *Identity) (Record, error) {
	revoked, err := a.cutoffs()
	if err != nil {
		return Record{}, err
	}
	if revoked.covers(id.Chain[0]) {
		return Record{}, ErrRevoked
	}
	return a.FindLogin(id.User, id.Serial)
}

// CountRecords is how many records the chosen users have. It reads none of them.
func (a *Authority) CountRecords(chosen func(user string) bool) (int, error) {
	issued, issuedErr := a.namesIn(issuedDir)
	revoked, err := a.namesIn(revokedDir)
	own := slices.DeleteFunc(append(issued, revoked...), func(r Record) bool { return !chosen(r.User) })
	return len(own), errors.Join(issuedErr, err)
}

// Cutoff is when all of a user's certificates were last revoked, or zero.
func (a *Authority) Cutoff(user string) (time.Time, error) {
	revoked, err := a.cutoffs()
	return revoked[user], err
}

// stands reports whether the login's latest certificates say what id does.
func (r Record) stands(id *Identity) bool {
	return r.Login != nil && !r.Revoked && slices.Contains(r.Login.Namespaces, id.Namespace) &&
		id.Same(&Identity{User: r.User, Groups: r.AsUser().Groups, Namespace: id.Namespace})
}

// vouchedUntil is how long a login gives access unless it is renewed. An invited user's key can renew
// it until its end. A provider may have dropped its user by then, so there the grace gives nothing.
func (r Record) vouchedUntil() time.Time {
	if r.Login.ByToken {
		return r.Expires
	}
	return r.Login.Ends
}

// Unfix takes a namespace out of the [Login.Fixed] of a user's logins, so that no renewal gives it
// back. It must be called through [Authority.Locked].
func (a *Authority) Unfix(user, namespace string) error {
	records, err := a.RecordsOf(user)
	for _, r := range records {
		if r.Login != nil && !r.Revoked && slices.Contains(r.Login.Fixed, namespace) {
			r.Login.Fixed = slices.DeleteFunc(r.Login.Fixed, func(fixed string) bool { return fixed == namespace })
			err = errors.Join(err, a.writeRecord(r))
		}
	}
	return err
}

// SweepLogins deletes the records of logins that ended before a time. The last record of someone who
// was invited stays, to say that the name is taken. It must be called through [Authority.Locked].
func (a *Authority) SweepLogins(before time.Time) error {
	records, err := a.Records()
	for i, r := range records {
		if r.Login == nil || r.Login.Ends.After(before) {
			continue
		}
		if last := i+1 == len(records) || records[i+1].User != r.User; last && !r.Login.ByToken {
			continue
		}
		// In this order, no failure undoes a revocation.
		for _, dir := range []string{issuedDir, revokedDir} {
			if err := os.Remove(a.path(dir, r.fileName())); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
	}
	return err
}
