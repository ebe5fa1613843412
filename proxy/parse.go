package proxy

import (
	"bytes"
	"context"
	"io"
	"time"

	"dockgate/engine"
	"dockgate/internal/budget"
)

// parse reads the request. A JSON body, and what it decodes to, count against the user's memory.
func (g *Gateway) parse(x *exchange) (err error) {
	if x.r.ContentLength == 0 {
		x.Request, err = engine.Parse(x.r)
	} else {
		x.Request, err = g.parseWithBody(x)
	}
	if err == nil && x.Route.Has(engine.Hijack) {
		// A client may close its sending side at once, which otherwise means that it left.
		x.ctx = context.WithoutCancel(x.ctx)
	}
	return err
}

func (g *Gateway) parseWithBody(x *exchange) (*engine.Request, error) {
	body := &x.usage.body
	*body = meteredBody{ReadCloser: x.r.Body, ctx: x.ctx, length: x.r.ContentLength, on: true}
	body.memory = x.usage.ledger.Reservation(budget.Memory, "the request's body")
	x.r.Body = body
	_ = x.conn.SetReadDeadline(time.Now().Add(g.Limits.Body)) // fails only on a closed connection
	request, err := engine.Parse(x.r)
	_ = x.conn.SetReadDeadline(time.Time{})
	body.on = false // what is read from now on is an upload, and is not held
	body.memory.Shrink(bodyCost(body.read, body.values))
	if body.refusal != nil {
		return request, body.refusal
	}
	return request, err
}

// smallBody is several times the JSON of an everyday request.
const smallBody = 16 << 10

// bodyCost is the memory for JSON of the given size and number of values. The text is held as it was
// sent, decoded, rewritten, and shown to plugins and the audit log. A value can become a whole struct.
func bodyCost(size, values int64) int64 {
	const copies, valueSize = 6, 256
	return copies*size + valueSize*min(values, engine.MaxValues)
}

// meteredBody reserves the most that a body could take before it reads it. Bodies that reserved
// as they went could each get half of what they need, and wait for each other.
type meteredBody struct {
	io.ReadCloser
	ctx          context.Context
	on           bool
	length       int64 // as announced, or -1
	read, values int64
	memory       budget.Reservation
	refusal      error
}

func (b *meteredBody) Read(p []byte) (int, error) {
	if !b.on {
		return b.ReadCloser.Read(p)
	}
	size := b.length
	switch {
	case size >= 0:
	case b.read < smallBody:
		size = smallBody
		p = p[:min(int64(len(p)), smallBody-b.read)]
	default:
		size = engine.MaxBody
	}
	b.refusal = b.memory.Resize(b.ctx, bodyCost(size, size/2))
	if b.refusal != nil {
		return 0, b.refusal
	}
	n, err := b.ReadCloser.Read(p)
	b.read += int64(n)
	for _, start := range []string{",", "{", "["} {
		b.values += int64(bytes.Count(p[:n], []byte(start)))
	}
	return n, err
}
