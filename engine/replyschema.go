package engine

import "dockgate/internal/jsonedit"

// ReplyField is one place in a JSON reply.
type ReplyField struct {
	// Path is in the form that [jsonedit.Paths.Add] takes.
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
	// Private is data about the other users of a shared object, which a namespace may not see.
	Private
	// Owner is the name that says whom the surrounding element belongs to.
	Owner
	// Whole is a value that is handled as one, whatever is inside it.
	Whole
	// Assignment is "NAME=value".
	Assignment
)

// ReplySchema is a set of fields, ready to be found in one pass over a reply by its Edit method.
type ReplySchema struct {
	Fields []ReplyField
	*jsonedit.Paths[ReplyField]
}

// NewReplySchema compiles fields.
func NewReplySchema(fields ...ReplyField) *ReplySchema {
	schema := &ReplySchema{Fields: fields, Paths: &jsonedit.Paths[ReplyField]{}}
	for i := range fields {
		schema.Add(fields[i].Path, &fields[i])
	}
	return schema
}

// Visit gets the JSON at a field and returns the JSON to put there, or [ErrOmit].
type Visit = jsonedit.Visit[ReplyField]

// ErrOmit is how a [Visit] leaves out the element or member around its field.
var ErrOmit = jsonedit.ErrOmit
