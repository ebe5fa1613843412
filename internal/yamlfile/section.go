package yamlfile

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"dockgate/authz"
)

// Section is a place in a file: a document, or a field below one. Whatever is reported
// through it gets the file, the line and the field's path.
type Section struct {
	File string
	Node *yaml.Node // nil if the field is absent
	Line int        // of the field, or of the nearest one above it that exists

	found *Report
	path  string
}

// Root is the section of a document, which is absent if node is nil. It reports to r.
func (r *Report) Root(file string, node *yaml.Node) Section {
	s := Section{File: file, Node: node, found: r}
	if node != nil {
		s.Line = node.Line
	}
	return s
}

// Full reports whether so much is wrong that a reader may stop.
func (s Section) Full() bool { return s.found.Problems.Full() }

// At steps down to a field such as "spec.validations[0].expression", which need not exist.
func (s Section) At(field string) Section {
	if field == "" {
		return s
	}
	if s.path != "" && field[0] != '[' {
		s.path += "."
	}
	s.path += field
	for step := range strings.FieldsFuncSeq(field, func(r rune) bool { return r == '.' || r == '[' || r == ']' }) {
		if s.Node == nil {
			break
		}
		start, node := lookUp(s.Node, step)
		if s.Node.Kind == yaml.SequenceNode {
			if i, err := strconv.Atoi(step); err == nil && i >= 0 && i < len(s.Node.Content) {
				start = s.Node.Content[i]
				node = s.Node.Content[i]
			}
		}
		s.Node = node
		if node != nil {
			s.Line = start.Line
		}
	}
	return s
}

// Items returns the elements of a list, and reports anything else that is there.
func (s Section) Items() []Section {
	var nodes []yaml.Node
	s.Decode(&nodes)
	items := make([]Section, len(nodes))
	for i := range items {
		items[i] = s.At("[" + strconv.Itoa(i) + "]")
	}
	return items
}

// Fail stops the file from loading, unless err is nil. Joined errors are reported one by
// one, and an [authz.FieldError] at the line of its field below s.
func (s Section) Fail(err error) { s.report(&s.found.Problems, err) }

// Failf is Fail with a formatted message.
func (s Section) Failf(format string, args ...any) { s.Fail(fmt.Errorf(format, args...)) }

// Warn is like Fail, for what has no effect but lets the file load.
func (s Section) Warn(err error) { s.report(&s.found.Warnings, err) }

func (s Section) report(to *Problems, err error) {
	if err == nil || to.Full() {
		return
	}
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		for _, err := range joined.Unwrap() {
			s.report(to, err)
		}
		return
	}
	if blamed, ok := errors.AsType[*authz.FieldError](err); ok {
		s.At(blamed.Field).report(to, blamed.Err)
		return
	}
	message := err.Error()
	if s.path != "" {
		message = s.path + ": " + message
	}
	to.Add(Problem{s.File, s.Line, message})
}
