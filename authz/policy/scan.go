package policy

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"go.yaml.in/yaml/v3"

	"dockgate/configs"
	"dockgate/internal/yamlfile"
)

const (
	maxFolderSize  = 64 << 20
	maxFolderDepth = 8
)

// entry is a file or folder as it was when the policy folder was listed.
type entry struct {
	path string
	info fs.FileInfo // nil if it could not be read
}

func stat(path string) entry {
	info, _ := os.Stat(path)
	return entry{path, info}
}

func (e entry) changed() bool { return !e.matches(stat(e.path)) }

func (e entry) matches(other entry) bool {
	if e.info == nil || other.info == nil {
		return e.path == other.path && e.info == other.info
	}
	return e.path == other.path && os.SameFile(e.info, other.info) && e.info.Mode() == other.info.Mode() &&
		e.info.ModTime().Equal(other.info.ModTime()) && e.info.Size() == other.info.Size()
}

// listing is the policy folder's contents.
type listing struct {
	folders, files []entry
	size           int64
	problems       Problems
	unfinished     atomic.Pointer[yamlfile.Problem] // a file that read found a writer on
}

func (s *listing) matches(other *listing) bool {
	return slices.EqualFunc(s.folders, other.folders, entry.matches) && slices.EqualFunc(s.files, other.files, entry.matches)
}

// scan lists the policy files under dir. It follows symbolic links and skips names that start
// with a dot, which covers editors' swap files and the inside of a mounted ConfigMap.
func scan(dir string) *listing {
	s := &listing{}
	info, err := os.Stat(dir)
	if err != nil {
		if errors.Is(err, fs.ErrNotExist) {
			err = errors.New("the policy folder is missing; restore it, or create an empty folder to allow only administrators")
		}
		s.folders = []entry{{path: dir}}
		s.fail(dir, err)
		return s
	}
	s.walk(entry{filepath.Clean(dir), info}, 0)
	if s.size > maxFolderSize {
		s.files = nil
		s.fail(dir, fmt.Errorf("the policy files are larger than %d MiB in all; move what is not policy out of the folder", maxFolderSize>>20))
	}
	return s
}

func (s *listing) fail(path string, err error) { s.problems.Add(yamlfile.FileProblem(path, err)) }

func (s *listing) walk(folder entry, depth int) {
	if depth > maxFolderDepth {
		s.fail(folder.path, fmt.Errorf("folders are nested more than %d deep; look for a symbolic link to a parent", maxFolderDepth))
		return
	}
	s.folders = append(s.folders, folder)
	children, err := os.ReadDir(folder.path)
	if err != nil {
		s.fail(folder.path, err)
	}
	for _, child := range children {
		if strings.HasPrefix(child.Name(), ".") || s.problems.Full() {
			continue
		}
		path := filepath.Join(folder.path, child.Name())
		info, err := os.Stat(path)
		switch {
		case err == nil && info.IsDir():
			s.walk(entry{path, info}, depth+1)
		case !slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(path))):
		case err != nil:
			s.fail(path, err)
		case !info.Mode().IsRegular():
			s.fail(path, errors.New("not a regular file; remove it from the policy folder"))
		default:
			s.files = append(s.files, entry{path, info})
			s.size += min(info.Size(), yamlfile.MaxFileSize)
		}
	}
}

// source is a parsed file.
type source struct {
	path     string
	roots    []*yaml.Node
	problems Problems
	builtIn  bool
}

func parse(path string, data []byte) source {
	roots, problem := yamlfile.Parse(path, data)
	if problem != nil {
		return source{path: path, roots: roots, problems: Problems{*problem}}
	}
	return source{path: path, roots: roots}
}

// read parses the files on every core, as that is most of the work. The last source holds the
// listing's own problems. It gives up at a file that is being written, as each costs a wait.
func (s *listing) read() []source {
	sources := make([]source, len(s.files))
	var workers sync.WaitGroup
	var taken atomic.Int64
	for range runtime.GOMAXPROCS(0) {
		workers.Go(func() {
			for i := taken.Add(1) - 1; i < int64(len(s.files)) && s.unfinished.Load() == nil; i = taken.Add(1) - 1 {
				path := s.files[i].path
				if data, err := yamlfile.ReadFile(path); errors.Is(err, yamlfile.ErrUnfinished) {
					s.unfinished.Store(new(yamlfile.FileProblem(path, err)))
				} else if err != nil {
					sources[i].problems = Problems{yamlfile.FileProblem(path, err)}
				} else {
					sources[i] = parse(path, data)
				}
			}
		})
	}
	workers.Wait()
	if problem := s.unfinished.Load(); problem != nil {
		return []source{{problems: Problems{*problem}}}
	}
	return append(sources, source{problems: s.problems})
}

func builtIns() (sources []source) {
	names, _ := fs.Glob(configs.Roles, "roles/*.yaml") // embedded files are always there
	for _, name := range names {
		data, _ := configs.Roles.ReadFile(name)
		s := parse("built-in "+name, data)
		s.builtIn = true
		sources = append(sources, s)
	}
	return sources
}
