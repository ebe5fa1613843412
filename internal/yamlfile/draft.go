package yamlfile

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
)

// Draft is a file cut at its document separators, so that only changed documents are rewritten.
type Draft struct {
	Path    string
	parts   []*part // whose lines end in \n
	lineEnd string
}

type part struct {
	text      string
	documents []*yaml.Node // once opened for change, these replace text
	removed   bool
}

var (
	separator   = regexp.MustCompile(`(?m)^---[ \t]*(#.*)?\n`)
	lineEnd     = regexp.MustCompile(`\r\n?|\n`)
	commentLine = regexp.MustCompile(`(?m)^[ \t]*#.*\n?`)
	// lineBreak is all that the YAML parser counts lines by.
	lineBreak = regexp.MustCompile("[\n\u0085\u2028\u2029]")
)

// ReadDraft starts from the file at path, which need not exist.
func ReadDraft(path string) (*Draft, error) {
	data, err := ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if !utf8.Valid(data) {
		return nil, fmt.Errorf("%s: save the file as UTF-8, so that it can be changed", path)
	}
	d := &Draft{Path: path, lineEnd: cmp.Or(string(lineEnd.Find(data)), "\n")}
	text := plainLineEnds.Replace(string(data))
	start := 0
	for _, cut := range separator.FindAllStringIndex(text, -1) {
		d.parts = append(d.parts, &part{text: text[start:cut[0]]}, &part{text: text[cut[0]:cut[1]]})
		start = cut[1]
	}
	if start < len(text) {
		d.parts = append(d.parts, &part{text: text[start:]})
	}
	return d, nil
}

// Append adds a document to the end.
func (d *Draft) Append(root *yaml.Node) {
	if n := len(d.parts); n > 0 {
		text := "---\n"
		if last := d.parts[n-1]; last.documents == nil && !strings.HasSuffix(last.text, "\n") {
			text = "\n" + text
		}
		d.parts = append(d.parts, &part{text: text})
	}
	d.parts = append(d.parts, &part{documents: []*yaml.Node{root}})
}

// Open returns the node through which to change a mapping that [Parse] found in the same file,
// or nil if it cannot be changed safely.
func (d *Draft) Open(parsed *yaml.Node) *yaml.Node {
	line := parsed.Line
	for _, p := range d.parts {
		lines := len(lineBreak.FindAllStringIndex(strings.TrimSuffix(p.text, "\n"), -1)) + min(1, len(p.text))
		if line <= lines {
			return p.open(line, parsed.Column)
		}
		line -= lines
	}
	return nil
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

// Remove takes out a document that [Draft.Open] returned, and keeps the comment lines around it.
// It reports false for one that does not stand alone, such as an item of a list.
func (d *Draft) Remove(opened *yaml.Node) bool {
	for _, p := range d.parts {
		if len(p.documents) == 1 && len(p.documents[0].Content) == 1 && p.documents[0].Content[0] == opened {
			p.removed = true
			return true
		}
	}
	return false
}

// kept returns the parts without the removed documents, each of which takes a bare separator along.
func (d *Draft) kept() (parts []*part) {
	const bare = "---\n"
	dropNext := false
	for _, p := range d.parts {
		comments := strings.Join(commentLine.FindAllString(p.text, -1), "")
		switch last := len(parts) - 1; {
		case p.removed && comments != "":
			parts = append(parts, &part{text: comments})
		case p.removed && last >= 0 && parts[last].text == bare:
			parts = parts[:last]
		case p.removed:
			dropNext = true
			continue
		case !dropNext || p.text != bare:
			parts = append(parts, p)
		}
		dropNext = false
	}
	return parts
}

// Render returns the file's new contents, in its own format and with its own line ends.
func (d *Draft) Render() ([]byte, error) {
	encode := Encode
	if strings.EqualFold(filepath.Ext(d.Path), ".json") {
		encode = encodeJSON
	}
	var out []byte
	for _, p := range d.kept() {
		text := []byte(p.text)
		if p.documents != nil {
			var err error
			text, err = encode(p.documents)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", d.Path, err)
			}
		}
		out = append(out, text...)
	}
	return bytes.ReplaceAll(out, []byte("\n"), []byte(d.lineEnd)), nil
}

// Encode writes documents as YAML.
func Encode(documents []*yaml.Node) ([]byte, error) {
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
		return Encode(documents) // YAML under a JSON name
	}
	var value any
	if err := documents[0].Decode(&value); err != nil {
		return nil, err
	}
	text, err := json.MarshalIndent(value, "", "  ")
	return append(text, '\n'), err
}

// Child returns the node at path, making what is absent or null.
func Child(node *yaml.Node, kind yaml.Kind, path ...string) *yaml.Node {
	if IsNull(node) || node.Kind == 0 {
		node.Kind = kind
		node.Tag = ""
		node.Value = ""
		if len(path) > 0 {
			node.Kind = yaml.MappingNode
		}
	}
	if len(path) == 0 {
		return node
	}
	key, value := lookUp(node, path[0])
	if key == nil {
		key = &yaml.Node{}
		value = &yaml.Node{}
		key.SetString(path[0])
		node.Content = append(node.Content, key, value)
	}
	return Child(value, kind, path[1:]...)
}
