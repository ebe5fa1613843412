package engine

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strconv"
	"sync"
)

// MaxReply is the size of the largest reply that is read whole, to be judged or rewritten.
const MaxReply = 128 << 20

// heldBody is a reply body in memory. Closing it recycles that memory.
type heldBody struct{ *bytes.Buffer }

var held = sync.Pool{New: func() any { return new(bytes.Buffer) }}

func newHeldBody() *heldBody { return &heldBody{held.Get().(*bytes.Buffer)} }

func (h *heldBody) Close() error {
	if h.Buffer != nil && h.Cap() <= 1<<20 {
		h.Reset()
		held.Put(h.Buffer)
	}
	h.Buffer = nil
	return nil
}

func (h *heldBody) becomeBodyOf(reply *http.Response) {
	_ = reply.Body.Close() // it was read to its end
	reply.Body, reply.ContentLength = h, int64(h.Len())
	reply.Header["Content-Length"] = []string{strconv.Itoa(h.Len())}
}

// Hold reads a finite reply whole and leaves it readable again. The bytes are valid until the
// body is closed or replaced.
func Hold(reply *http.Response) ([]byte, error) {
	if body, ok := reply.Body.(*heldBody); ok {
		return body.Bytes(), nil
	}
	if reply.Body == http.NoBody {
		return nil, nil
	}
	body := newHeldBody()
	switch _, err := body.ReadFrom(io.LimitReader(reply.Body, MaxReply+1)); {
	case err != nil:
		return nil, &Error{Status: http.StatusBadGateway, Message: "the Docker daemon's reply broke off", Cause: err}
	case body.Len() > MaxReply:
		return nil, Errorf(http.StatusBadGateway, "the Docker daemon's reply is larger than the limit of %d bytes", MaxReply)
	}
	body.becomeBodyOf(reply)
	return body.Bytes(), nil
}

// Rewrite replaces the body of a finite reply with what edit appends to out.
func Rewrite(reply *http.Response, edit func(out, in []byte) ([]byte, error)) error {
	in, err := Hold(reply)
	if err != nil {
		return err
	}
	body := newHeldBody()
	body.Grow(len(in))
	out, err := edit(body.AvailableBuffer(), in)
	if err != nil {
		return err
	}
	body.Write(out)
	body.becomeBodyOf(reply)
	return nil
}

// EditReply applies [ReplySchema.Edit] to a finite reply.
func (s *ReplySchema) EditReply(reply *http.Response, visit Visit) error {
	return Rewrite(reply, func(out, in []byte) ([]byte, error) {
		out, err := s.Edit(out, in, visit)
		if _, told := errors.AsType[*Error](err); err != nil && !told && !errors.Is(err, ErrOmit) {
			err = &Error{Status: http.StatusBadGateway, Message: "the Docker daemon's reply is not the JSON that this route gives", Cause: err}
		}
		return out, err
	})
}

// RewriteLines passes each line of a streamed reply through edit as it arrives. A line includes
// its end, and is valid only during the call. An empty result leaves it out.
func RewriteLines(reply *http.Response, edit func(line []byte) ([]byte, error)) {
	lines := bufio.NewScanner(reply.Body)
	lines.Buffer(nil, MaxReply)
	lines.Split(func(data []byte, atEOF bool) (int, []byte, error) {
		length, _, err := bufio.ScanLines(data, atEOF)
		if length == 0 {
			return 0, nil, err
		}
		return length, data[:length], err
	})
	reply.Body, reply.ContentLength = &lineBody{Closer: reply.Body, lines: lines, edit: edit}, -1
	delete(reply.Header, "Content-Length")
}

type lineBody struct {
	io.Closer
	lines *bufio.Scanner
	edit  func([]byte) ([]byte, error)
	rest  []byte
}

func (b *lineBody) Read(p []byte) (n int, err error) {
	for len(b.rest) == 0 {
		if !b.lines.Scan() {
			return 0, cmp.Or(b.lines.Err(), io.EOF)
		}
		if b.rest, err = b.edit(b.lines.Bytes()); err != nil {
			return 0, err
		}
	}
	n = copy(p, b.rest)
	b.rest = b.rest[n:]
	return n, nil
}

// NewReply makes a reply that did not come from the daemon, with value as its JSON body.
func NewReply(status int, value any) (*http.Response, error) {
	body := newHeldBody()
	encoder := json.NewEncoder(body)
	encoder.SetEscapeHTML(false) // as the daemon does
	if err := encoder.Encode(value); err != nil {
		return nil, err
	}
	reply := &http.Response{StatusCode: status, Header: http.Header{"Content-Type": {jsonType}}, Body: http.NoBody}
	body.becomeBodyOf(reply)
	return reply, nil
}
