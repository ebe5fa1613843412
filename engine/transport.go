package engine

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"dockgate/internal/socket"
)

const (
	maxIdleConns = 128
	idleTimeout  = 30 * time.Second
)

// ErrUnreachable is in the cause of a failure that came before anything was sent.
var ErrUnreachable = errors.New("no connection")

// Transport does HTTP/1.1 round trips on the caller's goroutine, which saves the hand-offs that
// make up much of [http.Transport]'s cost. It never repeats a write, and it reuses a connection
// only after a whole request and a whole reply with nothing behind it, so that one caller's reply
// cannot reach another. Errors are of type [*Error].
type Transport struct {
	// Dial opens a TCP or unix connection. TLS, if set, secures each one.
	Dial func(context.Context) (net.Conn, error)
	TLS  func() (*tls.Config, error)

	mu     sync.Mutex
	idle   []*link
	unused int // how many of idle, from the bottom, have not been taken since the last sweep
	sweep  *time.Timer
}

// link is one connection to the daemon.
type link struct {
	net.Conn
	in     *bufio.Reader
	socket *socket.Conn // Conn itself, or what is under its TLS
	close  func()
}

var writers = sync.Pool{New: func() any { return bufio.NewWriterSize(nil, 64<<10) }}

// RoundTrip implements [http.RoundTripper]. A body without GetBody is an upload, and is sent
// while the reply is read. If the daemon takes the connection over, [Hijacked] returns it.
func (t *Transport) RoundTrip(r *http.Request) (*http.Response, error) {
	if _, set := r.Header["User-Agent"]; !set {
		r.Header["User-Agent"] = nil // or Go's would be sent
	}
	l := t.take()
	for {
		reused := l != nil
		if !reused {
			var err error
			if l, err = t.open(r.Context()); err != nil {
				return nil, &Error{Status: http.StatusBadGateway, Message: "dockgate cannot reach the Docker daemon; is it running?", Cause: errors.Join(ErrUnreachable, err)}
			}
		}
		reply, err := t.exchange(l, r)
		switch {
		case err == nil:
			return reply, nil
		case r.Context().Err() != nil:
			return nil, &Error{Status: http.StatusServiceUnavailable, Message: "the request was cancelled", Cause: r.Context().Err()}
		case !reused || r.Method != http.MethodGet && r.Method != http.MethodHead:
			return nil, &Error{Status: http.StatusBadGateway, Message: "the Docker daemon gave no valid reply; the request may have taken effect", Cause: err}
		}
		l = nil // a read that lost the race with a closing connection is safe to send again
	}
}

func (t *Transport) open(ctx context.Context) (*link, error) {
	conn, err := t.Dial(ctx)
	if err != nil {
		return nil, err
	}
	s, err := socket.New(conn)
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	l := &link{Conn: s, socket: s, close: func() { _ = s.Close() }}
	if t.TLS != nil {
		if l.Conn, err = t.handshake(ctx, s); err != nil {
			return nil, errors.Join(err, conn.Close())
		}
	}
	l.in = bufio.NewReader(l.Conn)
	return l, nil
}

func (t *Transport) handshake(ctx context.Context, conn net.Conn) (net.Conn, error) {
	config, err := t.TLS()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	secure := tls.Client(conn, config)
	return secure, secure.HandshakeContext(ctx)
}

func (t *Transport) exchange(l *link, r *http.Request) (*http.Response, error) {
	body := &replyBody{pool: t, link: l, detach: context.AfterFunc(r.Context(), l.close)}
	if r.Body == nil || r.GetBody != nil {
		// If the write fails, the daemon may still have said why.
		body.reusable = l.send(r) == nil
	} else {
		go l.upload(r) // and the connection is not reused, as the daemon may not read it all
	}
	reply, err := http.ReadResponse(l.in, r)
	if err == nil && reply.StatusCode < http.StatusOK && reply.StatusCode != http.StatusSwitchingProtocols {
		err = errors.New("unexpected " + reply.Status)
	}
	if err != nil {
		return nil, errors.Join(err, body.Close())
	}
	body.hijacked = tookOver(reply)
	body.reusable = body.reusable && !reply.Close && !body.hijacked
	if reply.Body == http.NoBody && !body.hijacked {
		body.finish(true)
		return reply, nil
	}
	body.Reader, reply.Body = reply.Body, body
	return reply, nil
}

// tookOver tells a hijack from an ordinary reply, after which the connection still speaks HTTP.
// Without an Upgrade header the daemon answers 200 with a stream that has no framing.
func tookOver(reply *http.Response) bool {
	return reply.StatusCode == http.StatusSwitchingProtocols ||
		reply.StatusCode == http.StatusOK && reply.ContentLength < 0 && len(reply.TransferEncoding) == 0 &&
			strings.HasPrefix(reply.Header.Get("Content-Type"), "application/vnd.docker.")
}

func (l *link) send(r *http.Request) error {
	out := writers.Get().(*bufio.Writer)
	defer writers.Put(out)
	defer out.Reset(nil)
	out.Reset(l.Conn)
	if err := r.Write(out); err != nil {
		return err
	}
	return out.Flush()
}

func (l *link) upload(r *http.Request) {
	source := &uploadBody{ReadCloser: r.Body}
	watched := *r
	watched.Body = source
	if l.send(&watched) != nil && source.broke {
		l.close() // or the daemon would wait for the rest
	}
}

type uploadBody struct {
	io.ReadCloser
	broke bool
}

func (u *uploadBody) Read(p []byte) (int, error) {
	n, err := u.ReadCloser.Read(p)
	u.broke = err != nil
	return n, err
}

func (t *Transport) take() *link {
	for {
		t.mu.Lock()
		last := len(t.idle) - 1
		if last < 0 {
			t.mu.Unlock()
			return nil
		}
		l := t.idle[last]
		t.idle, t.unused = t.idle[:last], min(t.unused, last)
		t.mu.Unlock()
		if l.drained() && l.socket.Quiet() {
			return l
		}
		l.close()
	}
}

// drained reports whether nothing was read from the socket beyond the last reply.
func (l *link) drained() bool {
	if _, secure := l.Conn.(*tls.Conn); secure {
		_ = l.SetReadDeadline(time.Unix(1, 0)) // a dead connection fails the next check
		_, _ = l.in.Peek(1)                    // moves anything that TLS holds into the buffer
		_ = l.SetReadDeadline(time.Time{})
	}
	return l.in.Buffered() == 0
}

func (t *Transport) put(l *link) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.idle) == maxIdleConns {
		l.close()
		return
	}
	t.idle = append(t.idle, l)
	if t.sweep == nil {
		t.sweep = time.AfterFunc(idleTimeout, t.closeUnused)
	}
}

func (t *Transport) closeUnused() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, l := range t.idle[:t.unused] {
		l.close()
	}
	t.idle = append([]*link(nil), t.idle[t.unused:]...)
	if t.unused = len(t.idle); t.unused > 0 {
		t.sweep.Reset(idleTimeout)
	} else {
		t.sweep = nil
	}
}
