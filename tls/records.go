package tls

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"al.essio.dev/pkg/shellescape"
	"github.com/moby/sys/atomicwriter"
)

const recordSuffix = ".json"

// Record describes one certificate that the built-in CA has issued. It is the file
// SERIAL.USER.json in pki/issued, and revoking is moving that file to pki/revoked. So the file's
// name is all that a revocation needs, whatever becomes of its content.
type Record struct {
	Claims
	Serial   string    `json:"serial"`
	Issued   time.Time `json:"issued"`
	Expires  time.Time `json:"expires"`
	Bundle   string    `json:"bundle"`             // absolute, or relative to the state folder
	Replaces string    `json:"replaces,omitempty"` // the serial that this one renewed
	Login    *Login    `json:"login,omitempty"`    // set in place of Bundle

	Revoked bool `json:"-"`
	Renewed bool `json:"-"` // a later certificate replaces it
	// Damage is why the file cannot be read. Only the user and serial are known then.
	Damage error `json:"-"`
}

// Current reports whether r is neither revoked nor renewed. It may have expired.
func (r Record) Current() bool { return !r.Revoked && !r.Renewed }

func (r Record) fileName() string { return r.Serial + "." + inFileName(r.User) + recordSuffix }

// inFileName turns a user's name into part of a file's. No name that is issued holds a backslash, so userOfFile undoes it.
func inFileName(user string) string { return strings.ReplaceAll(user, "/", `\`) }

func userOfFile(part string) string { return strings.ReplaceAll(part, `\`, "/") }

// Records lists every certificate issued, damaged records included, by user and then oldest first.
func (a *Authority) Records() ([]Record, error) {
	return a.records(func(string) bool { return true })
}

// RecordsOf is [Authority.Records] for one user, and reads no other's.
func (a *Authority) RecordsOf(user string) ([]Record, error) {
	return a.records(func(name string) bool { return name == user })
}

func (a *Authority) records(wanted func(user string) bool) ([]Record, error) {
	byFile := map[string]Record{}
	replaced := map[string]bool{}
	revoked := map[string]bool{} // by serial, as is replaced
	// A record moves from the first folder to the second, so one that moves meanwhile is not missed.
	for _, dir := range []string{issuedDir, revokedDir} {
		names, err := a.namesIn(dir)
		if err != nil {
			return nil, err
		}
		for _, named := range names {
			revoked[named.Serial] = dir == revokedDir
			if !wanted(named.User) {
				continue
			}
			if r := a.readRecord(dir, named); !errors.Is(r.Damage, fs.ErrNotExist) {
				byFile[r.fileName()] = r
				replaced[r.Replaces] = true
			}
		}
	}
	records := make([]Record, 0, len(byFile))
	for _, r := range byFile {
		r.Renewed = replaced[r.Serial]
		r.Revoked = revoked[r.Serial]
		records = append(records, r)
	}
	slices.SortFunc(records, func(a, b Record) int { return cmp.Or(cmp.Compare(a.User, b.User), a.Issued.Compare(b.Issued)) })
	return records, nil
}

// HasIssued reports whether there is any record.
func (a *Authority) HasIssued() (bool, error) {
	issued, issuedErr := a.namesIn(issuedDir)
	revoked, err := a.namesIn(revokedDir)
	return len(issued)+len(revoked) > 0, errors.Join(issuedErr, err)
}

// hasRecord reports whether pki/issued has a record of the certificate.
func (a *Authority) hasRecord(id *Identity) bool {
	return !missing(a.path(issuedDir, Record{Claims: Claims{User: id.User}, Serial: id.Serial}.fileName()))
}

// Current lists the certificates of user that are neither revoked nor renewed, oldest first.
// They give the user's groups and namespaces, so a damaged one is an error. A user of an outside
// PKI has none.
func (a *Authority) Current(user string) ([]Record, error) {
	records, err := a.RecordsOf(user)
	records = slices.DeleteFunc(records, func(r Record) bool { return !r.Current() })
	for _, r := range records {
		err = errors.Join(err, r.Damage)
	}
	return records, err
}

// Revoke ends a certificate for good.
func (a *Authority) Revoke(r Record) error {
	if err := os.MkdirAll(a.path(revokedDir), publicDir); err != nil {
		return err
	}
	if err := os.Rename(a.path(issuedDir, r.fileName()), a.path(revokedDir, r.fileName())); err != nil {
		return err
	}
	return a.syncRevoked()
}

// syncRevoked keeps a power cut from undoing a revocation.
func (a *Authority) syncRevoked() error {
	dir, err := os.Open(a.path(revokedDir))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// namesIn gives the user and serial of each record in dir, from the file names alone. A serial comes
// twice if someone has left a copy of its file there.
func (a *Authority) namesIn(dir string) (names []Record, err error) {
	entries, err := os.ReadDir(a.path(dir))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, entry := range entries {
		stem, isRecord := strings.CutSuffix(entry.Name(), recordSuffix)
		if serial, user, _ := strings.Cut(stem, "."); isRecord && serial != "" {
			names = append(names, Record{Claims: Claims{User: userOfFile(user)}, Serial: serial})
		}
	}
	return names, nil
}

func (a *Authority) readRecord(dir string, named Record) Record {
	r := named
	path := a.path(dir, named.fileName())
	data, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(withoutBOM(data), &r)
	}
	if err == nil && (r.fileName() != named.fileName() || r.Expires.IsZero()) {
		err = errors.New("it does not describe that certificate")
	}
	if err != nil {
		named.Damage = fmt.Errorf("%s is damaged (%w): restore it, or run: dockgate user revoke %s --serial %s", path, err,
			shellescape.Quote(named.User), named.Serial)
		return named
	}
	return r
}

func (a *Authority) writeRecord(r Record) error {
	data, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	if err := os.MkdirAll(a.path(issuedDir), publicDir); err != nil {
		return err
	}
	return atomicwriter.WriteFile(a.path(issuedDir, r.fileName()), append(data, '\n'), publicFile)
}
