package yamlfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

const (
	maxDepth = 64
	maxKeys  = 1000 // in one mapping
	// A file may grow through aliases by this factor, and this many bytes more.
	aliasFactor, aliasAllowance = 10, 1 << 20
)

// Parse returns the documents of a file that are not empty, with aliases and merge keys
// expanded. The problem, if any, ended the reading.
func Parse(path string, data []byte) (roots []*yaml.Node, problem *Problem) {
	decoder := newDecoder(data)
	budget := expansion(aliasFactor*len(data) + aliasAllowance)
	for {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return roots, nil
		} else if err != nil {
			return roots, syntaxProblem(path, data, err)
		}
		if problem := budget.expand(&document, 0); problem != nil {
			problem.File = path
			return roots, problem
		}
		if root := document.Content[0]; !IsNull(root) {
			root.HeadComment = strings.TrimSpace(document.HeadComment + "\n" + root.HeadComment)
			roots = append(roots, root)
		}
	}
}

// jsonEscapes finds the two escapes of JSON that the YAML parser lacks, and escaped backslashes.
var jsonEscapes = regexp.MustCompile(`\\[\\/]|(?i)\\ud[89ab]..\\ud[c-f]..`)

// newDecoder reads YAML or JSON.
func newDecoder(data []byte) *yaml.Decoder {
	data = bytes.TrimPrefix(data, []byte("\ufeff"))
	if json.Valid(data) {
		data = jsonEscapes.ReplaceAllFunc(data, func(escape []byte) []byte {
			var text string
			if json.Unmarshal(fmt.Appendf(nil, `"%s"`, escape), &text) != nil || text == `\` {
				return escape
			}
			return []byte(text)
		})
	}
	return yaml.NewDecoder(bytes.NewReader(data))
}

// IsNull reports whether node is empty, or null.
func IsNull(node *yaml.Node) bool { return node.Kind == yaml.ScalarNode && node.ShortTag() == "!!null" }

var syntaxError = regexp.MustCompile(`(?s)^yaml: (?:line (\d+): )?(.*)`)

// syntaxHints pair a text in the parser's message with its usual cause.
var syntaxHints = [][2]string{
	{"alphabetic or numeric", `write a wildcard in quotes: "*"`},
	{"cannot start any token", "indent with spaces, not tabs, and quote a value that starts with @ or %"},
	{"tab character", "indent with spaces, not tabs"},
	{"UTF-8", "save the file as UTF-8"},
	{"control characters", "save the file as UTF-8 text, and check that it was written whole"},
	{"unknown anchor", "define the anchor first, or quote a value that starts with *"},
	{"", "check the indentation, brackets and quotes from here on, and that the file is complete"},
}

// strayText is what pasting brings along, and the parser stumbles over somewhere else.
var strayText = []struct {
	pattern *regexp.Regexp
	fix     string
}{
	{regexp.MustCompile("(?m)^```"), "a Markdown fence: remove it"},
	{regexp.MustCompile(`(?m)^[ \t]*//`), "a // comment: remove it, or use #"},
	{regexp.MustCompile(`(?m)(^ *|:|-)\x{a0}`), "a no-break space: type a plain one"},
}

func syntaxProblem(path string, data []byte, err error) *Problem {
	problem := &Problem{File: path, Line: 1, Message: err.Error()}
	if parts := syntaxError.FindStringSubmatch(err.Error()); parts != nil {
		problem.Message = parts[2]
		if line, err := strconv.Atoi(parts[1]); err == nil {
			problem.Line = line
		} else if at := bytes.IndexFunc(data, unreadable); at >= 0 {
			problem.Line += bytes.Count(data[:at], []byte("\n")) // the parser gives no line for a bad byte
		}
	}
	for _, stray := range strayText {
		if at := stray.pattern.FindIndex(data); at != nil {
			problem.Message += fmt.Sprintf("; line %d has %s", 1+bytes.Count(data[:at[0]], []byte("\n")), stray.fix)
			return problem
		}
	}
	for _, hint := range syntaxHints {
		if strings.Contains(problem.Message, hint[0]) {
			problem.Message += "; " + hint[1]
			break
		}
	}
	return problem
}

func unreadable(r rune) bool { return r == '\uFFFD' || r < ' ' && !strings.ContainsRune("\t\r\n", r) }

// expansion is the number of bytes that a file may still expand to.
type expansion int

// expand replaces the aliases and merge keys below node, so that no reader meets one.
func (budget *expansion) expand(node *yaml.Node, depth int) *Problem {
	*budget -= expansion(1 + len(node.Value))
	switch {
	case *budget < 0:
		return &Problem{Line: node.Line, Message: "aliases expand this file too far; write the repeated parts out, or use fewer"}
	case depth > maxDepth:
		return &Problem{
			Line:    node.Line,
			Message: fmt.Sprintf("nested more than %d deep; look for an alias inside its own anchor", maxDepth),
		}
	}
	node.Anchor = ""
	for i, child := range node.Content {
		if child.Kind == yaml.AliasNode {
			node.Content[i] = child.Alias
		}
		if problem := budget.expand(node.Content[i], depth+1); problem != nil {
			return problem
		}
	}
	if node.Kind == yaml.MappingNode {
		return flatten(node)
	}
	return nil
}

// flatten refuses a repeated key, and puts merged keys in place of "<<".
func flatten(mapping *yaml.Node) *Problem {
	if len(mapping.Content) > 2*maxKeys {
		return &Problem{Line: mapping.Line, Message: fmt.Sprintf("more than %d keys in one mapping; split it", maxKeys)}
	}
	var merged []*yaml.Node
	pairs := mapping.Content
	mapping.Content = pairs[:0]
	for i := 0; i < len(pairs); i += 2 {
		key := pairs[i]
		value := pairs[i+1]
		switch first, _ := lookUp(mapping, key.Value); {
		case first != nil:
			return &Problem{
				Line:    key.Line,
				Message: fmt.Sprintf("%q is already set on line %d; remove one, or put --- between two documents", key.Value, first.Line),
			}
		case key.Tag != "!!merge":
			mapping.Content = append(mapping.Content, key, value)
		case value.Kind == yaml.SequenceNode:
			merged = append(merged, value.Content...)
		default:
			merged = append(merged, value)
		}
	}
	for _, source := range merged {
		if source.Kind != yaml.MappingNode || len(mapping.Content) > 2*maxKeys {
			return &Problem{Line: source.Line, Message: fmt.Sprintf("<< takes mappings, of at most %d keys in all", maxKeys)}
		}
		for i := 0; i < len(source.Content); i += 2 {
			if key, _ := lookUp(mapping, source.Content[i].Value); key == nil {
				mapping.Content = append(mapping.Content, source.Content[i:i+2]...)
			}
		}
	}
	return nil
}

// lookUp finds a key of a mapping. Both results are nil if there is none.
func lookUp(mapping *yaml.Node, name string) (key, value *yaml.Node) {
	for i := 0; mapping.Kind == yaml.MappingNode && i < len(mapping.Content); i += 2 {
		if mapping.Content[i].Value == name {
			return mapping.Content[i], mapping.Content[i+1]
		}
	}
	return nil, nil
}
