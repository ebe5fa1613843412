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

	"github.com/moby/sys/atomicwriter"
)

const recordSuffix = ".json"

// Record describes one certificate that the built-in CA has issued. It is the file SERIAL.json
// in pki/issued, and revoking is moving that file to pki/revoked.
type Record struct {
	Claims
	Serial   string    `json:"serial"`
	Issued   time.Time `json:"issued"`
	Expires  time.Time `json:"expires"`
	Bundle   string    `json:"bundle"`             // absolute, or relative to the state folder
	Replaces string    `json:"replaces,omitempty"` // the serial that this one renewed

	Revoked bool `json:"-"`
	Renewed bool `json:"-"` // a later certificate replaces it
}

// Current reports whether r is neither revoked nor renewed. It may have expired.
func (r Record) Current() bool { return !r.Revoked && !r.Renewed }

// Records lists every certificate issued, by user and then oldest first.
func (a *Authority) Records() ([]Record, error) {
	bySerial := map[string]Record{}
	replaced := map[string]bool{}
	for _, dir := range []string{issuedDir, revokedDir} { // in the order in which a record moves
		serials, err := a.serialsIn(dir)
		if err != nil {
			return nil, err
		}
		for serial := range serials {
			r, err := readRecord(a.path(dir, serial+recordSuffix))
			if errors.Is(err, fs.ErrNotExist) {
				continue
			} else if err != nil {
				return nil, err
			}
			r.Serial, r.Revoked = serial, dir == revokedDir
			bySerial[serial], replaced[r.Replaces] = r, true
		}
	}
	records := make([]Record, 0, len(bySerial))
	for _, r := range bySerial {
		r.Renewed = replaced[r.Serial]
		records = append(records, r)
	}
	slices.SortFunc(records, func(a, b Record) int { return cmp.Or(cmp.Compare(a.User, b.User), a.Issued.Compare(b.Issued)) })
	return records, nil
}

// HasIssued reports whether there is any record. It reads none, so that a damaged one does not
// stop the gateway from starting.
func (a *Authority) HasIssued() (bool, error) {
	issued, issuedErr := a.serialsIn(issuedDir)
	revoked, err := a.serialsIn(revokedDir)
	return len(issued)+len(revoked) > 0, errors.Join(issuedErr, err)
}

// Current lists the certificates of user that are neither revoked nor renewed, oldest first.
// They give the user's groups and namespaces. A user of an outside PKI has none.
func (a *Authority) Current(user string) ([]Record, error) {
	records, err := a.Records()
	return slices.DeleteFunc(records, func(r Record) bool { return r.User != user || !r.Current() }), err
}

// Revoke ends a certificate for good.
func (a *Authority) Revoke(r Record) error {
	if err := os.MkdirAll(a.path(revokedDir), publicDir); err != nil {
		return err
	}
	if err := os.Rename(a.path(issuedDir, r.Serial+recordSuffix), a.path(revokedDir, r.Serial+recordSuffix)); err != nil {
		return err
	}
	dir, err := os.Open(a.path(revokedDir))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close()) // or a power cut could undo it
}

// serialsIn goes by file names alone, so that a damaged record still revokes.
func (a *Authority) serialsIn(dir string) (map[string]bool, error) {
	entries, err := os.ReadDir(a.path(dir))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	serials := make(map[string]bool, len(entries))
	for _, entry := range entries {
		if serial, ok := strings.CutSuffix(entry.Name(), recordSuffix); ok && !strings.HasPrefix(serial, ".") {
			serials[serial] = true
		}
	}
	return serials, nil
}

func readRecord(path string) (r Record, err error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return r, err
	}
	if err := json.Unmarshal(data, &r); err != nil {
		return r, fmt.Errorf("%s is damaged; restore or correct it: %w", path, err)
	}
	return r, nil
}

func (a *Authority) writeRecord(r Record) error {
	data, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	if err := os.MkdirAll(a.path(issuedDir), publicDir); err != nil {
		return err
	}
	return atomicwriter.WriteFile(a.path(issuedDir, r.Serial+recordSuffix), append(data, '\n'), publicFile)
}
