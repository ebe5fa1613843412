package build

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"dockgate/internal/records"
)

// Tenant is a namespace from one "dockgate namespace clean" to the next: first its name, then
// "NAME.1" and so on. Build data belongs to a tenant, as some of it cannot be found and removed.
// Host-wide users are the empty tenant.
type Tenant string

// maxStages is how many stages of a tenant's builds serve as its cache.
const maxStages = 128

// Stage is an image that the classic builder made. The daemon does not compare the platforms of
// the images that it is given as a cache.
type Stage struct{ ID, Platform string }

// State is what the gateway remembers about builds, in files.
type State struct {
	dir    string
	adding sync.Mutex
}

// NewState returns the state in a gateway's state folder. Nothing is written until there is something to remember.
func NewState(stateDir string) *State { return &State{dir: filepath.Join(stateDir, "builds")} }

// Tenant returns the namespace's current one.
func (s *State) Tenant(namespace string) (Tenant, error) {
	all, err := s.Tenants(namespace)
	return all[len(all)-1], err
}

// Tenants returns all that the namespace has had, the current one last.
func (s *State) Tenants(namespace string) ([]Tenant, error) {
	cleaned, err := readState[int](s, namespace+".cleaned")
	all := []Tenant{Tenant(namespace)}
	for i := range cleaned {
		all = append(all, Tenant(namespace+"."+strconv.Itoa(i+1)))
	}
	return all, err
}

// NextTenant puts all that the namespace has built out of its reach.
func (s *State) NextTenant(namespace string) error {
	all, err := s.Tenants(namespace)
	if err != nil {
		return err
	}
	return s.write(namespace+".cleaned", len(all))
}

// No namespace's name has an underscore.
func stagesFile(t Tenant) string { return cmp.Or(string(t), "_host") + ".stages" }

// WithStages lists the tenants of namespaces that have any.
func (s *State) WithStages() (tenants []Tenant, err error) {
	files, err := fs.Glob(os.DirFS(s.dir), stagesFile("[^_]*"))
	for _, file := range files {
		tenants = append(tenants, Tenant(strings.TrimSuffix(file, filepath.Ext(file))))
	}
	return tenants, err
}

// Stages lists what the tenant has built with the classic builder, the newest first.
func (s *State) Stages(t Tenant) ([]Stage, error) {
	return readState[[]Stage](s, stagesFile(t))
}

// AddStage puts a stage first among the tenant's.
func (s *State) AddStage(t Tenant, stage Stage) error {
	s.adding.Lock()
	defer s.adding.Unlock()
	stages, err := s.Stages(t)
	if err != nil || len(stages) > 0 && stages[0] == stage {
		return err
	}
	older := slices.DeleteFunc(stages, func(other Stage) bool { return other == stage })
	return s.write(stagesFile(t), slices.Insert(older[:min(len(older), maxStages-1)], 0, stage))
}

// ForgetStages empties the tenant's list.
func (s *State) ForgetStages(t Tenant) error {
	return os.RemoveAll(filepath.Join(s.dir, stagesFile(t)))
}

// readState returns the zero value if there is no file.
func readState[T any](s *State, name string) (T, error) {
	value, err := records.Read[T](filepath.Join(s.dir, name))
	if errors.Is(err, fs.ErrNotExist) {
		return value, nil
	}
	return value, err
}

func (s *State) write(name string, value any) error {
	return records.Write(filepath.Join(s.dir, name), value)
}
