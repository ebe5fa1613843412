package engine

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strconv"
	"sync"

	"dockgate/internal/budget"
)

const (
	// MaxReply is the size of the largest reply that is read whole, to be judged or rewritten.
	MaxReply = 64 << 20
	// SmallReply is the size up to which a reply's memory is not counted. A user has few in work at once.
	SmallReply = 64 << 10
)

// heldBody is a reply body in memory. Closing it recycles that memory, or returns it to the budget.
type heldBody struct {
	*bytes.Buffer
	memory budget.Reservation
}

var held = sync.Pool{New: func() any { return new(bytes.Buffer) }}

func newHeldBody() *heldBody { return &heldBody{Buffer: held.Get().(*bytes.Buffer)} }

func (h *heldBody) Close() error {
	if h.Buffer != nil && h.Cap() <= SmallReply {
		h.Reset()
		held.Put(h.Buffer)
	}
	h.Buffer = nil
	h.memory.Release()
	return nil
}

// makeRoom gives the body a capacity of size bytes, at the cost of the user whose request ctx is.
func (h *heldBody) makeRoom(ctx context.Context, size int) error {
	if size <= h.Cap() {
		return nil
	}
	var memory budget.Reservation
	if size > SmallReply {
		var err error
		memory, err = budget.Reserve(ctx, budget.Memory, int64(size), "a reply of the daemon's")
		if err != nil {
			return err
		}
	}
	// The old buffer is not recycled: the next reply would take it, and outgrow it again.
	h.Buffer = bytes.NewBuffer(append(make([]byte, 0, size), h.Bytes()...))
	h.memory.Release()
	h.memory = memory
	return nil
}

func (h *heldBody) fill(ctx context.Context, source io.Reader) error {
	const firstSize = 8 << 10
	for {
		if h.Available() == 0 {
			if h.Len() >= MaxReply {
				return Errorf(http.StatusBadGateway, "the Docker daemon's reply is larger than the limit of %d bytes", MaxReply)
			}
			if err := h.makeRoom(ctx, min(max(2*h.Len(), firstSize), MaxReply)); err != nil {
				return err
			}
		}
		free := h.AvailableBuffer()[:h.Available()]
		n, err := source.Read(free)
		h.Write(free[:n])
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return &Error{Status: http.StatusBadGateway, Message: "the Docker daemon's reply broke off", Cause: err}
		}
	}
}

// contextOf is the context of the request that reply answers. A reply of the gateway's own has none.
func contextOf(reply *http.Response) context.Context {
	if reply.Request == nil {
		return context.Background()
	}
	return reply.Request.Context()
}

func (h *heldBody) becomeBodyOf(reply *http.Response) {
	_ = reply.Body.Close() // it was read to its end
	reply.Body = h
	reply.ContentLength = int64(h.Len())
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
	if err := body.fill(contextOf(reply), reply.Body); err != nil {
		_ = body.Close() // it cannot fail
		return nil, err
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
	if err := body.makeRoom(contextOf(reply), len(in)); err != nil {
		return err
	}
	out, err := edit(body.AvailableBuffer(), in)
	if err == nil {
		err = body.makeRoom(contextOf(reply), len(out))
	}
	if err != nil {
		_ = body.Close() // it cannot fail
		return err
	}
	body.Write(out)
	body.becomeBodyOf(reply)
	return nil
}

// EditReply applies [ReplySchema.Edit] to a finite reply.
func (s *ReplySchema) EditReply(reply *http.Response, visit Visit) error {
	return Rewrite(reply, func(out, in []byte) ([]byte, error) { return s.EditDocument(out, in, visit) })
}

// EditDocument is Edit for a whole reply of the daemon's: one that is malformed gives a 502.
func (s *ReplySchema) EditDocument(out, in []byte, visit Visit) ([]byte, error) {
	out, err := s.Edit(out, in, visit)
	if _, told := errors.AsType[*Error](err); err != nil && !told && !errors.Is(err, ErrOmit) {
		err = &Error{Status: http.StatusBadGateway, Message: "the Docker daemon's reply is not the JSON that this route gives", Cause: err}
	}
	return out, err
}

// RewriteLines passes each line of a streamed reply through edit as it arrives. A line includes
// its end, and is valid only during the call. An empty result leaves it out.
func RewriteLines(reply *http.Response, edit func(line []byte) ([]byte, error)) {
	lines := ScanLines(contextOf(reply), reply.Body)
	reply.Body = &lineBody{Closer: reply.Body, lines: lines, edit: edit}
	reply.ContentLength = -1
	delete(reply.Header, "Content-Length")
}

// ScanLines splits a stream of the daemon's into lines that include their ends. The memory for long
// ones is reserved until the request of ctx ends.
func ScanLines(ctx context.Context, stream io.Reader) *bufio.Scanner {
	// A line is in the scanner's buffer, which doubles as it grows, and in what is made of it.
	const shortLine, copies = 4 << 10, 4
	memory := budget.FromContext(ctx).Reservation(budget.Memory, "a line of the daemon's")
	lines := bufio.NewScanner(stream)
	lines.Buffer(nil, MaxReply)
	lines.Split(func(data []byte, atEOF bool) (int, []byte, error) {
		if needed := int64(copies * len(data)); len(data) > shortLine && needed > memory.Size() {
			if err := memory.Resize(ctx, needed); err != nil {
				return 0, nil, err
			}
		}
		length, _, err := bufio.ScanLines(data, atEOF)
		if length == 0 {
			return 0, nil, err
		}
		return length, data[:length], err
	})
	return lines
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
		b.rest, err = b.edit(b.lines.Bytes())
		if err != nil {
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
