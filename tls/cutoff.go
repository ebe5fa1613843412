package tls

import (
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"time"
)

const cutoffSuffix = ".cutoff"

// cutoffs holds, by user, the second up to which the built-in CA's certificates are revoked. It
// reaches those whose records are lost, as after a restore of the state folder. Each is the empty
// file TIME.USER.cutoff in pki/revoked.
type cutoffs map[string]time.Time

// RevokeUser ends every certificate issued to user so far, with or without a record. Later ones
// are not affected. The records are left to [Authority.Revoke].
func (a *Authority) RevokeUser(user string) error {
	claims := Claims{User: user}
	if err := claims.check(a.LookupUser); err != nil {
		return err
	}
	if err := checkRecordName(user); err != nil {
		return err
	}
	earlier, err := a.cutoffs()
	if err != nil {
		return err
	}
	if err := os.MkdirAll(a.path(revokedDir), publicDir); err != nil {
		return err
	}
	cutoff := earlier.nextStart(user).Add(clockSkew)
	name := fmt.Sprintf("%d.%s%s", cutoff.Unix(), inFileName(user), cutoffSuffix)
	if err := os.WriteFile(a.path(revokedDir, name), nil, publicFile); err != nil {
		return err
	}
	return a.syncRevoked()
}

func (a *Authority) cutoffs() (cutoffs, error) {
	entries, err := os.ReadDir(a.path(revokedDir))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	found := cutoffs{}
	for _, entry := range entries {
		stem, isCutoff := strings.CutSuffix(entry.Name(), cutoffSuffix)
		digits, user, _ := strings.Cut(stem, ".")
		if seconds, err := strconv.ParseInt(digits, 10, 64); isCutoff && err == nil {
			found.raise(userOfFile(user), time.Unix(seconds, 0))
		}
	}
	return found, nil
}

func (c cutoffs) raise(user string, cutoff time.Time) {
	if cutoff.After(c[user]) {
		c[user] = cutoff
	}
}

// covers reports whether a certificate of the built-in CA was issued by its user's cutoff.
func (c cutoffs) covers(leaf *x509.Certificate) bool {
	issued := leaf.NotBefore.Add(clockSkew)
	return !issued.After(c[leaf.Subject.CommonName])
}

// nextStart is the NotBefore of a certificate issued now. Certificates count in whole seconds, so
// one from the same second as the cutoff is dated a second later.
func (c cutoffs) nextStart(user string) time.Time {
	issued := time.Now()
	if earliest := c[user].Add(time.Second); issued.Before(earliest) {
		issued = earliest
	}
	return issued.Add(-clockSkew)
}
