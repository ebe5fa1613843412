// Package jsonedit replaces or removes chosen values of a JSON document in one pass, and copies the rest byte for byte.
package jsonedit

import (
	"errors"
	"regexp"
	"strings"
)

// Paths is a tree of places in a document. F is what the caller keeps about each place.
// The zero value has none.
type Paths[F any] struct {
	field    *F     // if the value here is to be visited
	key      *F     // if the keys of the object here are
	name     string // as a member, in quotes
	members  []*Paths[F]
	lengths  uint64    // has the bit for the length of each member's name
	each     *Paths[F] // for an object's members that are not in members
	elements *Paths[F]
}

// Add makes [Paths.Edit] visit path with field. A path is keys joined by dots. "[]" is every element
// of an array and "*" every member of an object; a last "{}" is every key of an object.
// A key that holds dots is written in quotes.
func (s *Paths[F]) Add(path string, field *F) {
	node := s
	path, isKey := strings.CutSuffix(path, ".{}")
	for _, step := range steps.FindAllString(path, -1) {
		node = node.child(step)
	}
	if isKey {
		node.key = field
	} else {
		node.field = field
	}
}

func (s *Paths[F]) child(step string) *Paths[F] {
	slot := &s.elements
	switch step {
	case "[]":
	case "*":
		slot = &s.each
	default:
		name := `"` + strings.Trim(step, `"`) + `"`
		if s.member([]byte(name)) == nil {
			s.members = append(s.members, &Paths[F]{name: name})
			s.lengths |= lengthBit(len(name))
		}
		return s.member([]byte(name))
	}
	if *slot == nil {
		*slot = &Paths[F]{}
	}
	return *slot
}

func (s *Paths[F]) member(key []byte) *Paths[F] {
	if s.lengths&lengthBit(len(key)) == 0 {
		return s.each
	}
	for _, member := range s.members {
		if member.name == string(key) {
			return member
		}
	}
	return s.each
}

func lengthBit(length int) uint64 { return 1 << (uint(length) % 64) }

// Visit gets the JSON at a field and returns the JSON to put there. It must not change value.
type Visit[F any] func(field *F, value []byte) ([]byte, error)

// ErrOmit is how a [Visit] leaves out the nearest "[]" element or "*" member around the
// field. If there is none, [Paths.Edit] returns it.
var ErrOmit = errors.New("left out")

var steps = regexp.MustCompile(`"[^"]*"|[^."]+`)
