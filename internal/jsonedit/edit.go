package jsonedit

import (
	"bytes"
	"errors"
)

var errMalformed = errors.New("malformed JSON")

// Edit appends doc to out with each field replaced as visit says. Everything else is copied byte
// for byte. It is for JSON that a trusted program wrote: it finds where values end without
// validating them, which is several times faster than a decoder, and matches keys as they are spelled.
func (s *Paths[F]) Edit(out, doc []byte, visit Visit[F]) ([]byte, error) {
	e := editor[F]{doc: doc, out: out, visit: visit}
	if err := e.run(s); err != nil {
		return out, err
	}
	return append(e.out, doc[e.copied:]...), nil
}

// Read is [Paths.Edit] for a visit that only looks. Nothing is copied.
func (s *Paths[F]) Read(doc []byte, visit Visit[F]) error {
	e := editor[F]{doc: doc, visit: visit, reading: true}
	return e.run(s)
}

type editor[F any] struct {
	doc, out   []byte
	at, copied int // doc is read up to at, and accounted for in out up to copied
	visit      Visit[F]
	reading    bool // there is no out
	omit       bool // the current element is to be left out
	err        error
}

func (e *editor[F]) run(s *Paths[F]) error {
	e.value(s)
	if e.next() != 0 || e.at < len(e.doc) {
		e.fail(errMalformed)
	}
	if e.omit {
		e.fail(ErrOmit)
	}
	return e.err
}

// copyUpTo brings out up to that place in doc.
func (e *editor[F]) copyUpTo(at int) {
	if !e.reading {
		e.out = append(e.out, e.doc[e.copied:at]...)
	}
	e.copied = at
}

// fail keeps the first error, and ends every loop.
func (e *editor[F]) fail(err error) {
	e.at = len(e.doc)
	if e.err == nil {
		e.err = err
	}
}

// next moves to the next byte that is not space, and returns it, or 0 at the end.
func (e *editor[F]) next() byte {
	for ; e.at < len(e.doc); e.at++ {
		if c := e.doc[e.at]; c > ' ' {
			return c
		}
	}
	return 0
}

func (e *editor[F]) take(c byte) bool {
	found := e.next() == c
	if found {
		e.at++
	}
	return found
}

func (e *editor[F]) value(s *Paths[F]) {
	switch first := e.next(); {
	case s == nil || e.omit:
		e.skip()
	case s.field == nil && first == '{':
		e.items(s, '}', s.each != nil || s.key != nil)
	case s.field == nil && first == '[' && s.elements != nil:
		e.items(s, ']', true)
	default:
		e.replace(s.field)
	}
}

// replace passes over one value or key, and puts in its place what visit makes of it.
func (e *editor[F]) replace(field *F) {
	start := e.at
	e.skip()
	if field == nil || e.omit || e.err != nil {
		return
	}
	switch value, err := e.visit(field, e.doc[start:e.at:e.at]); {
	case errors.Is(err, ErrOmit):
		e.omit = true
	case err != nil:
		e.fail(err)
	case !e.reading:
		e.copyUpTo(start)
		e.out = append(e.out, value...)
		e.copied = e.at
	}
}

// items goes through an object or an array. An item is taken together with the comma before it.
func (e *editor[F]) items(s *Paths[F], closer byte, removable bool) {
	e.at++
	kept := false
	for first := true; e.err == nil && !e.take(closer); first = false {
		if removable {
			e.copyUpTo(e.at)
		}
		before := len(e.out)
		if !first && !e.take(',') {
			e.fail(errMalformed)
		}
		if removable && !kept {
			e.copied = e.at
		}
		if closer == ']' {
			e.value(s.elements)
		} else {
			e.member(s)
		}
		if e.omit && removable {
			e.out = e.out[:before]
			e.copied = e.at
			e.omit = false
		} else {
			kept = true
		}
	}
}

func (e *editor[F]) member(s *Paths[F]) {
	if e.next() != '"' {
		e.fail(errMalformed)
		return
	}
	start := e.at
	if s.key == nil {
		e.at = min(endOfString(e.doc, start), len(e.doc)) // one that never closes has no colon
	} else {
		e.replace(s.key)
	}
	key := e.doc[start:e.at]
	if !e.take(':') {
		e.fail(errMalformed)
	}
	e.value(s.member(key))
}

// skip passes over the value that starts here.
func (e *editor[F]) skip() {
	doc := e.doc
	at := e.at
	depth := 0
	for at < len(doc) {
		switch doc[at] {
		case '"':
			at = endOfString(doc, at)
		case '{', '[':
			at++
			depth++
		case '}', ']':
			at++
			depth--
		default:
			for at++; at < len(doc) && !endsPlainText[doc[at]] && (depth > 0 || doc[at] != ',' && doc[at] > ' '); {
				at++
			}
		}
		if depth <= 0 {
			break
		}
	}
	if depth != 0 || at == e.at || at > len(doc) {
		e.fail(errMalformed)
		return
	}
	e.at = at
}

var endsPlainText = [256]bool{'"': true, '{': true, '[': true, '}': true, ']': true}

// endOfString returns the index after the string that starts at at, or one beyond doc if it never closes.
func endOfString(doc []byte, at int) int {
	for {
		length := bytes.IndexByte(doc[at+1:], '"')
		if length < 0 {
			return len(doc) + 1
		}
		at += 1 + length
		escapes := 0
		for doc[at-1-escapes] == '\\' {
			escapes++
		}
		if escapes%2 == 0 {
			return at + 1
		}
	}
}
