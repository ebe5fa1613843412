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

// Editor collects changes to a policy folder that loads.
type Editor struct {
	*policy.Folder
	dir    string
	drafts []*yamlfile.Draft
	// defined holds the namespaces that the change has made, by name.
	defined map[string]*yaml.Node
}

// Apply makes one change to the folder, under a lock that commands and the gateway share. It writes
// nothing unless the folder loads both before and after, and replaces each file atomically, in the
// order of first use. When it returns, a gateway's next request has the change. after is the policy
// that results, also of a dry run.
func Apply(dir string, dryRun bool, change func(*Editor) error) (after *policy.Snapshot, err error) {
	lock, err := os.Open(dir)
	if err != nil {
		if _, problems := policy.Load(policy.Options{Dir: dir}); problems != nil { // they say how to put it right
			return nil, problems
		}
		return nil, err
	}
	defer func() { err = errors.Join(err, lock.Close()) }()
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX); err != nil {
		return nil, fmt.Errorf("locking %s: %w", dir, err)
	}
	sources := policy.ReadFolder(dir)
	folder, err := policy.Compile(dir, sources)
	if err != nil {
		return nil, fmt.Errorf("nothing was changed, as the policy does not load:\n%w", err)
	}
	e := &Editor{Folder: folder, dir: dir, defined: map[string]*yaml.Node{}}
	if err := change(e); err != nil || len(e.drafts) == 0 {
		return folder.Snapshot, err
	}
	texts, after, err := e.render(sources)
	if err != nil || dryRun {
		return after, err
	}
	defer reload.AwaitRefresh()
	for i, draft := range e.drafts {
		if info, unknown := os.Lstat(draft.Path); len(texts[i]) == 0 && unknown == nil && info.Mode().IsRegular() {
			err = os.Remove(draft.Path)
		} else {
			err = replaceFile(draft.Path, texts[i])
		}
		if err != nil {
			return nil, err
		}
	}
	return after, nil
}

func apply(dir string, dryRun bool, change func(*Editor) error) error {
	_, err := Apply(dir, dryRun, change)
	return err
}

// render returns the text of each draft, if the folder loads with those in place of its sources.
func (e *Editor) render(sources []policy.Source) (texts [][]byte, after *policy.Snapshot, err error) {
	for _, draft := range e.drafts {
		text, err := draft.Render()
		if err != nil {
			return nil, nil, err
		}
		if len(text) > yamlfile.MaxFileSize {
			return nil, nil, fmt.Errorf("nothing was changed, as %s would be larger than %d MiB; split it", draft.Path, yamlfile.MaxFileSize>>20)
		}
		sources = slices.DeleteFunc(sources, func(s policy.Source) bool { return s.Path == draft.Path })
		sources = append(sources, policy.Parse(draft.Path, text))
		texts = append(texts, text)
	}
	folder, err := policy.Compile(e.dir, sources)
	if err != nil {
		return nil, nil, fmt.Errorf("nothing was changed, as the policy would no longer load:\n%w", err)
	}
	return texts, folder.Snapshot, nil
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

func (e *Editor) draft(path string) (*yamlfile.Draft, error) {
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
func (e *Editor) create(path string, root *yaml.Node) error {
	d, err := e.draft(path)
	if err == nil {
		d.Append(root)
	}
	return err
}

// open returns the node through which a loaded document is changed.
func (e *Editor) open(loaded *policy.Document) (*yaml.Node, error) {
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
