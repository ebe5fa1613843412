package policy

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/moby/sys/atomicwriter"
	"go.yaml.in/yaml/v3"
	"golang.org/x/sys/unix"
)

// Policy holds no secrets, and the gateway may run under another account than the commands.
const fileMode, folderMode = 0o644, 0o755

// editor collects changes to a policy folder that loads.
type editor struct {
	*loader
	drafts []*draft
}

// draft is a file cut at its document separators, so that only changed documents are rewritten.
type draft struct {
	path  string
	parts []*part
}

type part struct {
	text      string
	documents []*yaml.Node // once opened for change, these replace text
}

// edit makes one change to the folder, under a lock. It writes nothing unless the folder loads
// both before and after, and replaces each file atomically, in the order of first use.
func edit(dir string, dryRun bool, change func(*editor) error) (err error) {
	lock, err := os.Open(dir)
	if err != nil {
		return scan(dir).problems
	}
	defer func() { err = errors.Join(err, lock.Close()) }()
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX); err != nil {
		return fmt.Errorf("locking %s: %w", dir, err)
	}
	folder := scan(dir)
	e := &editor{loader: load(Options{Dir: dir}, folder)}
	if err := e.err(); err != nil {
		return fmt.Errorf("nothing was changed, as the policy does not load:\n%w", err)
	}
	if err := change(e); err != nil || len(e.drafts) == 0 {
		return err
	}
	folder.drafts = map[string][]byte{}
	for _, d := range e.drafts {
		if folder.drafts[d.path], err = d.render(); err != nil {
			return err
		}
		if !slices.ContainsFunc(folder.files, func(file entry) bool { return file.path == d.path }) {
			folder.files = append(folder.files, entry{path: d.path})
		}
	}
	if err := load(Options{Dir: dir}, folder).err(); err != nil {
		return fmt.Errorf("nothing was changed, as the policy would no longer load:\n%w", err)
	}
	for _, d := range e.drafts {
		if !dryRun && err == nil {
			err = replaceFile(d.path, folder.drafts[d.path])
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
	defer time.Sleep(checkEvery) // see Store.Latest
	return atomicwriter.WriteFile(path, data, mode)
}

var separator = regexp.MustCompile(`(?m)^---[ \t]*(#.*)?\r?\n`)

func (e *editor) draft(path string) (*draft, error) {
	if i := slices.IndexFunc(e.drafts, func(d *draft) bool { return d.path == path }); i >= 0 {
		return e.drafts[i], nil
	}
	data, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	d, text, start := &draft{path: path}, string(data), 0
	for _, cut := range separator.FindAllStringIndex(text, -1) {
		d.parts = append(d.parts, &part{text: text[start:cut[0]]}, &part{text: text[cut[0]:cut[1]]})
		start = cut[1]
	}
	if start < len(text) {
		d.parts = append(d.parts, &part{text: text[start:]})
	}
	e.drafts = append(e.drafts, d)
	return d, nil
}

// create adds a document to the end of a file.
func (e *editor) create(path string, root *yaml.Node) error {
	d, err := e.draft(path)
	if err != nil {
		return err
	}
	if n := len(d.parts); n > 0 {
		text := "---\n"
		if last := d.parts[n-1]; last.documents == nil && !strings.HasSuffix(last.text, "\n") {
			text = "\n" + text
		}
		d.parts = append(d.parts, &part{text: text})
	}
	d.parts = append(d.parts, &part{documents: []*yaml.Node{root}})
	return nil
}

// open returns the node through which a loaded document is changed.
func (e *editor) open(loaded *document) (*yaml.Node, error) {
	d, err := e.draft(loaded.file)
	if err != nil {
		return nil, err
	}
	line := loaded.node.Line
	for _, p := range d.parts {
		if lines := strings.Count(strings.TrimSuffix(p.text, "\n"), "\n") + min(1, len(p.text)); line > lines {
			line -= lines
			continue
		}
		if found := p.open(line, loaded.node.Column); found != nil {
			return found, nil
		}
		break
	}
	return nil, fmt.Errorf("%s:%d: cannot safely rewrite %s %q, as it uses YAML anchors or is not UTF-8; edit it yourself", loaded.file, loaded.line, loaded.Kind, loaded.Name)
}

// open parses the part and finds the mapping at a position. It finds none if anything in the
// part is shared by an anchor, as a change would then reach other objects too.
func (p *part) open(line, column int) (found *yaml.Node) {
	if p.documents == nil {
		for decoder := newDecoder([]byte(p.text)); ; {
			document := &yaml.Node{}
			if err := decoder.Decode(document); errors.Is(err, io.EOF) {
				break
			} else if err != nil {
				return nil
			}
			p.documents = append(p.documents, document)
		}
	}
	for pending := slices.Clone(p.documents); len(pending) > 0; pending = append(pending[1:], pending[0].Content...) {
		node := pending[0]
		if node.Anchor != "" {
			return nil
		}
		if node.Kind == yaml.MappingNode && node.Line == line && node.Column == column {
			found = node
		}
	}
	return found
}

func (d *draft) render() ([]byte, error) {
	encode := encodeYAML
	if strings.EqualFold(filepath.Ext(d.path), ".json") {
		encode = encodeJSON
	}
	crlf := slices.ContainsFunc(d.parts, func(p *part) bool { return strings.Contains(p.text, "\r\n") })
	var out []byte
	for _, p := range d.parts {
		text := []byte(p.text)
		if p.documents != nil {
			var err error
			if text, err = encode(p.documents); err != nil {
				return nil, fmt.Errorf("%s: %w", d.path, err)
			}
		}
		if crlf {
			text = bytes.ReplaceAll(bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n")), []byte("\n"), []byte("\r\n"))
		}
		out = append(out, text...)
	}
	return out, nil
}

func encodeYAML(documents []*yaml.Node) ([]byte, error) {
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	for _, document := range documents {
		if err := encoder.Encode(document); err != nil {
			return nil, err
		}
	}
	err := encoder.Close()
	return out.Bytes(), err
}

func encodeJSON(documents []*yaml.Node) ([]byte, error) {
	if len(documents) != 1 {
		return encodeYAML(documents) // YAML under a JSON name
	}
	var value any
	if err := documents[0].Decode(&value); err != nil {
		return nil, err
	}
	text, err := json.MarshalIndent(value, "", "  ")
	return append(text, '\n'), err
}
