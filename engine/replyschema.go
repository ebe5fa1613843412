package engine

import (
	"errors"
	"strings"
)

// ReplyField is one place in a JSON reply.
type ReplyField struct {
	// Path is keys joined by dots. "[]" is every element of an array and "*" every member of an
	// object; a last "{}" is every key of an object.
	Path string
	Kind Kind
	Form Form
}

// Form is what a ReplyField holds.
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

// ReplySchema is a set of fields, ready to be found in one pass over a document.
type ReplySchema struct {
	Fields []ReplyField

	field    *ReplyField
	key      *ReplyField
	name     string // as a member, in quotes
	members  []*ReplySchema
	each     *ReplySchema // of an object's members
	elements *ReplySchema
}

// NewReplySchema compiles fields.
func NewReplySchema(replyFields ...ReplyField) *ReplySchema {
	root := &ReplySchema{Fields: replyFields}
	for i := range replyFields {
		node := root
		path, isKey := strings.CutSuffix(replyFields[i].Path, ".{}")
		for step := range strings.SplitSeq(path, ".") {
			node = node.child(step)
		}
		if isKey {
			node.key = &replyFields[i]
		} else {
			node.field = &replyFields[i]
		}
	}
	return root
}

func (s *ReplySchema) child(step string) *ReplySchema {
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
			s.members = append(s.members, &ReplySchema{name: name})
		}
		return s.member([]byte(name))
	}
	if *slot == nil {
		*slot = &ReplySchema{}
	}
	return *slot
}

func (s *ReplySchema) member(key []byte) *ReplySchema {
	for _, member := range s.members {
		if member.name == string(key) {
			return member
		}
	}
	return s.each
}

// Visit gets the JSON at a field and returns the JSON to put there. It must not change value.
type Visit func(field *ReplyField, value []byte) ([]byte, error)

// ErrOmit is how a [Visit] leaves out the nearest "[]" element or "*" member around the
// field. If there is none, [ReplySchema.Edit] returns it.
var ErrOmit = errors.New("left out")
