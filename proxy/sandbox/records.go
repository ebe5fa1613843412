package sandbox

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"dockgate/authz"
	"dockgate/internal/records"
)

// A record is the file NAME.json. Any process ends the sandbox by renaming that to NAME.ended, which
// stays until the gateway has removed its objects.
const (
	liveSuffix  = ".json"
	endedSuffix = ".ended"
)

// record is all that a restart needs to know of one sandbox.
type record struct {
	User  string   `json:"user"`
	Roles []string `json:"roles,omitempty"`
	// Expires is zero for one that is for a container. Container is that one's ID, once it is made.
	Expires      time.Time `json:"expires,omitzero"`
	ForContainer bool      `json:"forContainer,omitempty"`
	Container    string    `json:"container,omitempty"`
}

// Dir returns the folder of the records in a state folder.
func Dir(stateDir string) string { return filepath.Join(stateDir, "sandboxes") }

func (m *Manager) write(name string, r record) error {
	return records.Write(filepath.Join(m.Dir, name+liveSuffix), r)
}

func (m *Manager) forget(name string) error {
	return errors.Join(os.RemoveAll(filepath.Join(m.Dir, name+liveSuffix)), os.RemoveAll(filepath.Join(m.Dir, name+endedSuffix)))
}

// files maps the name of each sandbox in dir to that of its record.
func files(dir string) (map[string]string, error) {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	found := map[string]string{}
	for _, entry := range entries {
		suffix := filepath.Ext(entry.Name())
		name := strings.TrimSuffix(entry.Name(), suffix)
		isDraft := strings.HasPrefix(name, ".")
		if !isDraft && authz.IsSandbox(name) && (suffix == endedSuffix || suffix == liveSuffix && found[name] == "") {
			found[name] = entry.Name()
		}
	}
	return found, err
}

func markEnded(dir, name string) error {
	err := os.Rename(filepath.Join(dir, name+liveSuffix), filepath.Join(dir, name+endedSuffix))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// Live lists the sandboxes of a namespace that have not ended, by a gateway's state folder.
func Live(stateDir, namespace string) (names []string, err error) {
	found, err := files(Dir(stateDir))
	for name, file := range found {
		if authz.QuotaOwner(name) == namespace && filepath.Ext(file) == liveSuffix {
			names = append(names, name)
		}
	}
	return names, err
}

// EndAll ends the sandboxes of a namespace from any process. It gives the gateway some time to remove
// what they hold. One that does not run does so at its next start.
func EndAll(stateDir, namespace string) error {
	names, err := Live(stateDir, namespace)
	for _, name := range names {
		err = errors.Join(err, markEnded(Dir(stateDir), name))
	}
	const patience, pause = 15 * time.Second, 50 * time.Millisecond
	for began := time.Now(); err == nil && len(names) > 0 && time.Since(began) < patience; time.Sleep(pause) {
		var left map[string]string
		left, err = files(Dir(stateDir))
		names = slices.DeleteFunc(names, func(name string) bool { return left[name] == "" })
	}
	return err
}
