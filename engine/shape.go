package engine

import (
	"errors"
	"strings"

	"github.com/go-faster/jx"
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
	members  map[string]*Shape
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
		if s.members == nil {
			s.members = map[string]*Shape{}
		}
		if s.members[step] == nil {
			s.members[step] = &Shape{}
		}
		return s.members[step]
	}
	if *slot == nil {
		*slot = &Shape{}
	}
	return *slot
}

// Visit gets the JSON at a spot and returns the JSON to put there. It must not change value.
type Visit func(spot *Spot, value []byte) ([]byte, error)

// ErrOmit, returned by a [Visit], leaves out the nearest "[]" element or "*" member around the
// spot. If there is none, [Shape.Edit] returns it.
var ErrOmit = errors.New("left out")

// Edit appends doc to out with each spot replaced as visit says. Everything else is copied.
func (s *Shape) Edit(out, doc []byte, visit Visit) ([]byte, error) {
	e := editor{out: out, visit: visit}
	e.in.ResetBytes(doc)
	if err := e.value(s); err != nil {
		return out, err
	}
	if e.omit {
		return out, ErrOmit
	}
	if len(doc) > 0 && doc[len(doc)-1] == '\n' {
		return append(e.out, '\n'), nil
	}
	return e.out, nil
}

type editor struct {
	in    jx.Decoder
	out   []byte
	visit Visit
	omit  bool // the current element is to be left out
}

func (e *editor) value(s *Shape) error {
	if s != nil && s.spot == nil && !e.omit {
		switch next := e.in.Next(); {
		case next == jx.Array && s.elements != nil:
			return e.array(s.elements)
		case next == jx.Object:
			return e.object(s)
		}
	}
	value, err := e.in.Raw()
	if err == nil && s != nil {
		value, err = e.ask(s.spot, value)
	}
	e.out = append(e.out, value...)
	return err
}

func (e *editor) ask(spot *Spot, value []byte) ([]byte, error) {
	if spot == nil || e.omit {
		return value, nil
	}
	value, err := e.visit(spot, value)
	if errors.Is(err, ErrOmit) {
		e.omit = true
		return nil, nil
	}
	return value, err
}

func (e *editor) array(element *Shape) error {
	e.out = append(e.out, '[')
	items, err := e.in.ArrIter()
	for err == nil && items.Next() {
		start := len(e.out)
		err = e.value(element)
		e.endItem(start, true)
	}
	e.close(']')
	return errors.Join(err, items.Err())
}

func (e *editor) object(s *Shape) error {
	e.out = append(e.out, '{')
	members, err := e.in.ObjIter()
	for err == nil && members.Next() {
		start, member, omitted := len(e.out), s.each, e.omit
		if member == nil {
			member = s.members[string(members.Key())]
		}
		w := jx.Writer{Buf: e.out}
		w.ByteStr(members.Key())
		var key []byte
		if key, err = e.ask(s.key, w.Buf[start:]); err == nil {
			e.out = append(append(w.Buf[:start], key...), ':')
			err = e.value(member)
		}
		e.endItem(start, !omitted && (s.each != nil || s.key != nil))
	}
	e.close('}')
	return errors.Join(err, members.Err())
}

func (e *editor) endItem(start int, removable bool) {
	if e.omit && removable {
		e.out, e.omit = e.out[:start], false
		return
	}
	e.out = append(e.out, ',')
}

func (e *editor) close(bracket byte) {
	if last := len(e.out) - 1; e.out[last] == ',' {
		e.out = e.out[:last]
	}
	e.out = append(e.out, bracket)
}
