// Package edit changes a policy folder for the commands. It keeps comments and layout, and never
// leaves a folder that does not load.
package edit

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

	"dockgate/authz/policy"
	"dockgate/internal/reload"
	"dockgate/internal/yamlfile"
)

// Policy holds no secrets, and the gateway may run under another account than the commands.
const fileMode, folderMode = 0o644, 0o755

// editor collects changes to a policy folder that loads.
type editor struct {
	*policy.Folder
	dir    string
	drafts []*yamlfile.Draft
}

// apply makes one change to the folder, under a lock. It writes nothing unless the folder loads
// both before and after, and replaces each file atomically, in the order of first use. When it
// returns, a gateway's next request has the change.
func apply(dir string, dryRun bool, change func(*editor) error) (err error) {
	lock, err := os.Open(dir)
	if err != nil {
		if _, problems := policy.Load(policy.Options{Dir: dir}); problems != nil { // they say how to put it right
			return problems
		}
		return err
	}
	defer func() { err = errors.Join(err, lock.Close()) }()
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX); err != nil {
		return fmt.Errorf("locking %s: %w", dir, err)
	}
	sources := policy.ReadFolder(dir)
	folder, err := policy.Compile(dir, sources)
	if err != nil {
		return fmt.Errorf("nothing was changed, as the policy does not load:\n%w", err)
	}
	e := &editor{Folder: folder, dir: dir}
	if err := change(e); err != nil || len(e.drafts) == 0 {
		return err
	}
	texts, err := e.render(sources)
	if err != nil || dryRun {
		return err
	}
	defer reload.AwaitRefresh()
	for i, draft := range e.drafts {
		if err := replaceFile(draft.Path, texts[i]); err != nil {
			return err
		}
	}
	return nil
}

// render returns the text of each draft, if the folder loads with those in place of its sources.
func (e *editor) render(sources []policy.Source) (texts [][]byte, err error) {
	for _, draft := range e.drafts {
		text, err := draft.Render()
		if err != nil {
			return nil, err
		}
		if len(text) > yamlfile.MaxFileSize {
			return nil, fmt.Errorf("nothing was changed, as %s would be larger than %d MiB; split it", draft.Path, yamlfile.MaxFileSize>>20)
		}
		sources = slices.DeleteFunc(sources, func(s policy.Source) bool { return s.Path == draft.Path })
		sources = append(sources, policy.Parse(draft.Path, text))
		texts = append(texts, text)
	}
	if _, err := policy.Compile(e.dir, sources); err != nil {
		return nil, fmt.Errorf("nothing was changed, as the policy would no longer load:\n%w", err)
	}
	return texts, nil
}

func replaceFile(path string, data []byte) error {
	mode := fs.FileMode(fileMode)
	if info, err := os.Stat(path); err == nil {
		mode = info.Mode().Perm()
		path, err = filepath.EvalSymlinks(path)
		if err != nil {
			return err
		}
	}
	if err := os.MkdirAll(filepath.Dir(path), folderMode); err != nil {
		return err
	}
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
func (e *editor) open(loaded *policy.Document) (*yaml.Node, error) {
	d, err := e.draft(loaded.File)
	if err != nil {
		return nil, err
	}
	if found := d.Open(loaded.Node); found != nil {
		return found, nil
	}
	return nil, fmt.Errorf("%s:%d: cannot safely rewrite %s %q, as it uses YAML anchors; edit it yourself", loaded.File, loaded.Line,
		loaded.Kind, loaded.Name)
}
