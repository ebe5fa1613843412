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

	"go.yaml.in/yaml/v3"
	"golang.org/x/sync/errgroup"

	"dockgate/configs"
	"dockgate/internal/yamlfile"
)

const (
	maxFolderSize  = 64 << 20
	maxFolderDepth = 8
)

// Source is a parsed file.
type Source struct {
	Path     string
	roots    []*yaml.Node
	problems Problems
	builtIn  bool
}

// Parse makes a Source of the text that the file at path has, or would have.
func Parse(path string, data []byte) Source {
	roots, problem := yamlfile.Parse(path, data)
	if problem != nil {
		return Source{Path: path, roots: roots, problems: Problems{*problem}}
	}
	return Source{Path: path, roots: roots}
}

func readSource(path string) Source {
	data, err := yamlfile.ReadFile(path)
	if err != nil {
		return Source{Path: path, problems: Problems{yamlfile.FileProblem(path, err)}}
	}
	return Parse(path, data)
}

// ReadFolder parses the policy files under dir, on every core, as that is most of a load's work.
// If the folder itself has problems, a last source without a path holds them.
func ReadFolder(dir string) []Source {
	found := findFiles(dir)
	sources := make([]Source, len(found.paths))
	var workers errgroup.Group
	workers.SetLimit(runtime.GOMAXPROCS(0))
	for i, path := range found.paths {
		workers.Go(func() error {
			sources[i] = readSource(path)
			return nil
		})
	}
	_ = workers.Wait() // each source holds its own problems
	if len(found.problems) > 0 {
		sources = append(sources, Source{problems: found.problems})
	}
	return sources
}

// policyFiles is what a search of the policy folder found.
type policyFiles struct {
	paths    []string
	size     int64
	problems Problems
}

// findFiles follows symbolic links and skips names that start with a dot, which covers editors'
// swap files and the inside of a mounted ConfigMap.
func findFiles(dir string) *policyFiles {
	found := &policyFiles{}
	if _, err := os.Stat(dir); errors.Is(err, fs.ErrNotExist) {
		found.fail(dir, errors.New("the policy folder is missing; restore it, or create an empty folder to allow only administrators"))
		return found
	}
	found.walk(filepath.Clean(dir), 0)
	if found.size > maxFolderSize {
		found.paths = nil
		found.fail(dir,
			fmt.Errorf("the policy files are larger than %d MiB in all; move what is not policy out of the folder", maxFolderSize>>20))
	}
	return found
}

func (f *policyFiles) fail(path string, err error) { f.problems.Add(yamlfile.FileProblem(path, err)) }

func (f *policyFiles) walk(folder string, depth int) {
	if depth > maxFolderDepth {
		f.fail(folder, fmt.Errorf("folders are nested more than %d deep; look for a symbolic link to a parent", maxFolderDepth))
		return
	}
	children, err := os.ReadDir(folder)
	if err != nil {
		f.fail(folder, err)
	}
	for _, child := range children {
		if strings.HasPrefix(child.Name(), ".") || f.problems.Full() {
			continue
		}
		path := filepath.Join(folder, child.Name())
		info, err := os.Stat(path)
		switch {
		case err == nil && info.IsDir():
			f.walk(path, depth+1)
		case !slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(path))):
		case err != nil:
			f.fail(path, err)
		case !info.Mode().IsRegular():
			f.fail(path, errors.New("not a regular file; remove it from the policy folder"))
		default:
			f.paths = append(f.paths, path)
			f.size += min(info.Size(), yamlfile.MaxFileSize)
		}
	}
}

func builtIns() (sources []Source) {
	names, _ := fs.Glob(configs.Roles, "roles/*.yaml") // embedded files are always there
	for _, name := range names {
		data, _ := configs.Roles.ReadFile(name)
		s := Parse("built-in "+name, data)
		s.builtIn = true
		sources = append(sources, s)
	}
	return sources
}
