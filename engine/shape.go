package engine

import (
	"errors"
	"strings"
)

// Spot is one place in a JSON reply.
type Spot struct {
	// Path is keys joined by dots. "[]" is every element of an array and "*" every member of an
	// object; a last "{}" is every key of an object.
	Path string
	Kind Kind
	Form Form
}

// Form is what a Spot holds.
type Form int

// The forms.
const (
	// Mention is text that may start with the name of an object.
	Mention Form = iota
	// Prose is a message with names anywhere in it.
	Prose
	// ID is the ID of the surrounding element.
	ID
	// Private is about other users of a shared object.
	Private
	// Owner is the name that says whom the surrounding element belongs to.
	Owner
	// Whole is a value that is handled as one, whatever is inside it.
	Whole
	// Assignment is "NAME=value".
	Assignment
)

// Shape is a set of spots, ready to be found in one pass over a document.
type Shape struct {
	Spots []Spot

	spot     *Spot
	key      *Spot
	name     string // as a member, in quotes
	members  []*Shape
	each     *Shape // of an object's members
	elements *Shape
}

// NewShape compiles spots.
func NewShape(spots ...Spot) *Shape {
	root := &Shape{Spots: spots}
	for i := range spots {
		node := root
		path, isKey := strings.CutSuffix(spots[i].Path, ".{}")
		for step := range strings.SplitSeq(path, ".") {
			node = node.child(step)
		}
		if isKey {
			node.key = &spots[i]
		} else {
			node.spot = &spots[i]
		}
	}
	return root
}

func (s *Shape) child(step string) *Shape {
	slot := &s.elements
	switch step {
	case "":
		return s
	case "[]":
	case "*":
		slot = &s.each
	default:
		name := `"` + step + `"`
		if s.member([]byte(name)) == nil {
			s.members = append(s.members, &Shape{name: name})
		}
		return s.member([]byte(name))
	}
	if *slot == nil {
		*slot = &Shape{}
	}
	return *slot
}

func (s *Shape) member(key []byte) *Shape {
	for _, member := range s.members {
		if member.name == string(key) {
			return member
		}
	}
	return s.each
}

// Visit gets the JSON at a spot and returns the JSON to put there. It must not change value.
type Visit func(spot *Spot, value []byte) ([]byte, error)

// ErrOmit is how a [Visit] leaves out the nearest "[]" element or "*" member around the
// spot. If there is none, [Shape.Edit] returns it.
var ErrOmit = errors.New("left out")
