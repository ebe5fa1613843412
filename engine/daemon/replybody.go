package daemon

import (
	"errors"
	"io"
	"net"
	"net/http"
	"sync/atomic"
)

// replyBody gives its connection back to the pool at the end of the reply, and closes it if the
// reader leaves earlier.
type replyBody struct {
	io.Reader
	pool     *pool
	link     *link
	detach   func() bool // from the request's context
	reusable bool
	pace     pace
	done     atomic.Bool
	err      error
}

func (b *replyBody) Read(p []byte) (n int, err error) {
	if b.err != nil {
		return 0, b.err
	}
	if b.done.Load() {
		return 0, http.ErrBodyReadAfterClose
	}
	n, b.err = b.Reader.Read(p)
	if b.err == nil {
		b.err = b.pace.read(p[:n])
	}
	if b.err != nil {
		b.pace.turn.End() // that of a reader who leaves earlier runs out by itself
		b.finish(errors.Is(b.err, io.EOF))
	}
	return n, b.err
}

// Flowing reports whether another Read would find data that has already arrived.
func (b *replyBody) Flowing() bool { return !b.done.Load() && b.link.flowing() }

// flowing does not count what could be just the end of a chunk, in a TLS record or not.
func (l *link) flowing() bool { return l.in.Buffered() > len("\r\n") || l.socket.Ahead() > 64 }

func (b *replyBody) Close() error {
	b.finish(false)
	return nil
}

// cancel runs when the request's context ends.
func (b *replyBody) cancel() {
	if !b.fragile() {
		b.link.close()
	}
}

func (b *replyBody) fragile() bool { return (*call)(b.pace.request).fragile() }

func (b *replyBody) finish(whole bool) {
	if b.done.Swap(true) {
		return
	}
	if !whole && b.Reader != nil && b.fragile() {
		// The caller waits for this, so the call counts against its user for as long as the daemon works on it.
		_, _ = io.Copy(io.Discard, b.Reader) // a failure means that the daemon has ended the reply
	}
	if b.detach() && whole && b.reusable {
		b.pool.put(b.link)
	} else {
		b.link.close()
	}
}

// Duplex is a connection whose sending side can be closed on its own.
type Duplex interface {
	net.Conn
	CloseWrite() error
}

// Hijacked returns the connection behind a reply if the daemon has taken it over, and else nil.
// As with net/http, that connection is the reply's body. Ending the request's context closes it.
func Hijacked(reply *http.Response) Duplex {
	conn, _ := reply.Body.(Duplex)
	return conn
}

// hijackedLink is the body of such a reply.
type hijackedLink struct {
	*link
	body *replyBody
}

func (h hijackedLink) Read(p []byte) (int, error) { return h.in.Read(p) }
func (h hijackedLink) Close() error               { return h.body.Close() }
func (h hijackedLink) CloseWrite() error          { return h.Conn.(Duplex).CloseWrite() }
func (h hijackedLink) Flowing() bool              { return h.flowing() }
