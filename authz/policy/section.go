package policy

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"dockgate/authz"
)

// section is a place in a policy file: a document, or a field below one. Whatever is reported
// through it gets the file, the line and the field's path.
type section struct {
	loader *loader
	file   string
	path   string
	node   *yaml.Node // nil if the field is absent
	line   int        // of the field, or of the nearest one above it that exists
}

// at steps down to a field such as "spec.validations[0].expression", which need not exist.
func (s section) at(field string) section {
	if field == "" {
		return s
	}
	if s.path != "" && field[0] != '[' {
		s.path += "."
	}
	s.path += field
	for step := range strings.FieldsFuncSeq(field, func(r rune) bool { return r == '.' || r == '[' || r == ']' }) {
		if s.node == nil {
			break
		}
		start, node := lookUp(s.node, step)
		if s.node.Kind == yaml.SequenceNode {
			if i, err := strconv.Atoi(step); err == nil && i >= 0 && i < len(s.node.Content) {
				start, node = s.node.Content[i], s.node.Content[i]
			}
		}
		if s.node = node; node != nil {
			s.line = start.Line
		}
	}
	return s
}

// items returns the elements of a list, and reports anything else that is there.
func (s section) items() []section {
	var nodes []yaml.Node
	s.decode(&nodes)
	items := make([]section, len(nodes))
	for i := range items {
		items[i] = s.at("[" + strconv.Itoa(i) + "]")
	}
	return items
}

// fail stops the policy from loading, unless err is nil. Joined errors are reported one by
// one, and an [authz.FieldError] at the line of its field below s.
func (s section) fail(err error) { s.report(&s.loader.problems, err) }

func (s section) failf(format string, args ...any) { s.fail(fmt.Errorf(format, args...)) }

// warn is like fail, for what has no effect but lets the policy load.
func (s section) warn(err error) { s.report(&s.loader.snapshot.Warnings, err) }

func (s section) report(to *Problems, err error) {
	if err == nil || to.full() {
		return
	}
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		for _, err := range joined.Unwrap() {
			s.report(to, err)
		}
		return
	}
	if blamed, ok := errors.AsType[*authz.FieldError](err); ok {
		s.at(blamed.Field).report(to, blamed.Err)
		return
	}
	message := err.Error()
	if s.path != "" {
		message = s.path + ": " + message
	}
	to.add(Problem{s.file, s.line, message})
}
