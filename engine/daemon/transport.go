package daemon

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"math"
	"net"
	"net/http"
	"strings"
	"sync"

	"dockgate/engine"
	"dockgate/internal/budget"
	"dockgate/internal/socket"
)

const maxReplyHeader = 1 << 20

// ErrUnreachable is in the cause of a failure that came before anything was sent.
var ErrUnreachable = errors.New("no connection")

// Transport does HTTP/1.1 round trips on the caller's goroutine, which saves the hand-offs that
// make up much of [http.Transport]'s cost. It never repeats a write, and it reuses a connection
// only after a whole request and a whole reply with nothing behind it, and only for the same user,
// so that not even a reply that a broken daemon sends late can reach another. Errors are of type [*Error].
type Transport struct {
	// Dial opens a TCP or unix connection. TLS, if set, secures each one.
	Dial func(context.Context) (net.Conn, error)
	TLS  func() (*tls.Config, error)

	pool pool
}

// link is one connection to the daemon.
type link struct {
	net.Conn
	in     *bufio.Reader
	socket *socket.Conn // Conn itself, or what is under its TLS
	close  func()
	source io.LimitedReader // what in reads from
	user   string
	stale  bool // it has been idle since the last sweep
}

var writers = sync.Pool{New: func() any { return bufio.NewWriterSize(nil, 64<<10) }}

// RoundTrip implements [http.RoundTripper]. A call waits for its turn among those of the user whose
// ledger is in its context. A body without GetBody is an upload, and is sent
// while the reply is read. If the daemon takes the connection over, [Hijacked] returns it.
// Once sent, an [engine.Fragile] call cannot be cancelled, and closing its reply reads the rest.
func (t *Transport) RoundTrip(r *http.Request) (*http.Response, error) {
	if _, set := r.Header["User-Agent"]; !set {
		r.Header["User-Agent"] = nil // otherwise Go would send its own User-Agent
	}
	ledger := budget.FromContext(r.Context())
	turn, err := takeTurn(ledger, r)
	if err != nil {
		return nil, err
	}
	defer turn.End()
	l := t.pool.take(ledger.User())
	for {
		reused := l != nil
		if !reused {
			l, err = t.open(r.Context())
			if err != nil {
				return nil, badGateway("dockgate cannot reach the Docker daemon; is it running?", errors.Join(ErrUnreachable, err))
			}
		}
		l.user = ledger.User()
		l.socket.Ledger = ledger
		reply, err := t.exchange(l, r)
		switch {
		case err == nil:
			return reply, nil
		case r.Context().Err() != nil:
			return nil, cancelled(r)
		case errors.As(err, new(*budget.Error)):
			return nil, engine.AsError(err)
		case !reused || r.Method != http.MethodGet && r.Method != http.MethodHead:
			return nil, badGateway("the Docker daemon gave no valid reply; the request may have taken effect", err)
		}
		l = nil // a read that lost the race with a closing connection is safe to send again
	}
}

func cancelled(r *http.Request) error {
	return &engine.Error{Status: http.StatusServiceUnavailable, Message: "the request was cancelled", Cause: r.Context().Err()}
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
		l.Conn, err = t.handshake(ctx, s)
		if err != nil {
			return nil, errors.Join(err, conn.Close())
		}
	}
	l.source.R = l.Conn
	l.in = bufio.NewReader(&l.source)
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
	body := &replyBody{pool: &t.pool, link: l, pace: pace{request: r}}
	body.detach = context.AfterFunc(r.Context(), body.cancel)
	if r.Body == nil || r.GetBody != nil {
		// If the write fails, the daemon may still have said why.
		body.reusable = l.send(r) == nil
	} else {
		memory, err := budget.Reserve(r.Context(), budget.Memory, uploadMemory, "an upload")
		if err != nil {
			return nil, errors.Join(err, body.Close())
		}
		go l.upload(r, memory) // and the connection is not reused, as the daemon may not read it all
	}
	l.source.N = maxReplyHeader
	reply, err := http.ReadResponse(l.in, r)
	l.source.N = math.MaxInt64
	if err == nil && reply.StatusCode < http.StatusOK && reply.StatusCode != http.StatusSwitchingProtocols {
		err = errors.New("unexpected " + reply.Status)
	}
	if err != nil {
		return nil, errors.Join(err, body.Close())
	}
	if tookOver(reply) {
		reply.Body = hijackedLink{l, body}
		return reply, nil
	}
	body.reusable = body.reusable && !reply.Close
	if reply.Body == http.NoBody {
		body.finish(true)
		return reply, nil
	}
	body.Reader = reply.Body
	reply.Body = body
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

func (l *link) upload(r *http.Request, memory budget.Reservation) {
	defer memory.Release()
	if local, ok := l.socket.NetConn().(*net.UnixConn); ok { // a unix socket does not grow its buffer as TCP does
		_ = local.SetWriteBuffer(4 * UploadChunk) // a failure only makes uploads slower
	}
	source := &uploadBody{ReadCloser: r.Body}
	watched := *r
	watched.Body = source
	if l.send(&watched) != nil && source.broke {
		l.close() // otherwise the daemon would wait for the rest of the upload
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

// UploadChunk is the most of an upload that goes to the daemon in one write.
const UploadChunk = 256 << 10

// uploadMemory is that chunk and the buffer of the connection.
const uploadMemory = UploadChunk + 64<<10

// WriteTo only chooses the buffer: net/http's would wake the daemon for every 32 KiB.
func (u *uploadBody) WriteTo(w io.Writer) (int64, error) {
	return io.CopyBuffer(struct{ io.Writer }{w}, struct{ io.Reader }{u}, make([]byte, UploadChunk))
}

func badGateway(message string, cause error) error {
	return &engine.Error{Status: http.StatusBadGateway, Message: message, Cause: cause}
}
