package policy

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/moby/sys/atomicwriter"
	"go.yaml.in/yaml/v3"
	"golang.org/x/sys/unix"

	"dockgate/internal/reload"
	"dockgate/internal/yamlfile"
)

// Policy holds no secrets, and the gateway may run under another account than the commands.
const fileMode, folderMode = 0o644, 0o755

// editor collects changes to a policy folder that loads.
type editor struct {
	*loader
	drafts []*yamlfile.Draft
}

// edit makes one change to the folder, under a lock. It writes nothing unless the folder loads
// both before and after, and replaces each file atomically, in the order of first use.
func edit(dir string, dryRun bool, change func(*editor) error) (err error) {
	lock, err := os.Open(dir)
	if err != nil {
		return findFiles(dir).problems
	}
	defer func() { err = errors.Join(err, lock.Close()) }()
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX); err != nil {
		return fmt.Errorf("locking %s: %w", dir, err)
	}
	sources := readFolder(dir)
	e := &editor{loader: load(Options{Dir: dir}, sources...)}
	if err := e.Err(); err != nil {
		return fmt.Errorf("nothing was changed, as the policy does not load:\n%w", err)
	}
	if err := change(e); err != nil || len(e.drafts) == 0 {
		return err
	}
	texts := make([][]byte, len(e.drafts))
	for i, d := range e.drafts {
		if texts[i], err = d.Render(); err != nil {
			return err
		}
		if len(texts[i]) > yamlfile.MaxFileSize {
			return fmt.Errorf("nothing was changed, as %s would be larger than %d MiB; split it", d.Path, yamlfile.MaxFileSize>>20)
		}
		sources = append(slices.DeleteFunc(sources, func(s source) bool { return s.path == d.Path }), parse(d.Path, texts[i]))
	}
	if err := load(Options{Dir: dir}, sources...).Err(); err != nil {
		return fmt.Errorf("nothing was changed, as the policy would no longer load:\n%w", err)
	}
	for i, d := range e.drafts {
		if !dryRun && err == nil {
			err = replaceFile(d.Path, texts[i])
		}
	}
	return err
}

func replaceFile(path string, data []byte) error {
	mode := fs.FileMode(fileMode)
	if info, err := os.Stat(path); err == nil {
		mode = info.Mode().Perm()
		if path, err = filepath.EvalSymlinks(path); err != nil {
			return err
		}
	}
	if err := os.MkdirAll(filepath.Dir(path), folderMode); err != nil {
		return err
	}
	defer reload.AwaitRefresh()
	return atomicwriter.WriteFile(path, data, mode)
}

func (e *editor) draft(path string) (*yamlfile.Draft, error) {
	if i := slices.IndexFunc(e.drafts, func(d *yamlfile.Draft) bool { return d.Path == path }); i >= 0 {
		return e.drafts[i], nil
	}
	d, err := yamlfile.ReadDraft(path)
	if err == nil {
		e.drafts = append(e.drafts, d)
	}
	return d, err
}

// create adds a document to the end of a file.
func (e *editor) create(path string, root *yaml.Node) error {
	d, err := e.draft(path)
	if err == nil {
		d.Append(root)
	}
	return err
}

// open returns the node through which a loaded document is changed.
func (e *editor) open(loaded *document) (*yaml.Node, error) {
	d, err := e.draft(loaded.File)
	if err != nil {
		return nil, err
	}
	if found := d.Open(loaded.Node); found != nil {
		return found, nil
	}
	return nil, fmt.Errorf("%s:%d: cannot safely rewrite %s %q, as it uses YAML anchors; edit it yourself", loaded.File, loaded.Line, loaded.Kind, loaded.Name)
}
