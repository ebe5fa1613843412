// Package http1 serves HTTP/1.1 on one connection, with net/http as the parser.
//
// It stands in for [http.Server], which starts a goroutine for every request to notice a client
// who leaves: for a small request that is a quarter of a proxy's CPU. Here the watch starts only
// once a request has lasted a while. Replies are not buffered, and may begin before the request's
// body has been read.
package http1

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/net/http/httpguts"

	"dockgate/internal/budget"
)

const (
	// watchAfter is how long a request runs before its client is watched.
	watchAfter = 50 * time.Millisecond
	// linger is how long unread input is swallowed before closing. Closing over it would reset
	// the connection, and the client could lose the reply.
	linger = 2 * time.Second
)

var longAgo = time.Unix(1, 0)

// Options are what the connections of a server share.
type Options struct {
	// Header is the time for the TLS handshake, and then for each header from its first byte.
	Header time.Duration
	// Idle is how long to wait for the next request.
	Idle        time.Duration
	HeaderBytes int
	Log         *slog.Logger
	// Closing makes each reply the last of its connection.
	Closing atomic.Bool
}

// secureConn is a [tls.Conn], or something built on one.
type secureConn interface {
	Handshake() error
	ConnectionState() tls.ConnectionState
	NetConn() net.Conn
}

// Conn is the server's side of one connection.
type Conn struct {
	*Options
	// Owner, if set, is called once after any handshake. It returns the ledger that pays for large
	// headers, or nil if only small ones are to be read.
	Owner func() *budget.Ledger

	conn    net.Conn
	source  headerLimit
	in      *bufio.Reader
	busy    atomic.Int64 // since when, in Unix nanoseconds, or 0
	used    atomic.Bool
	reply   response
	leave   context.CancelFunc // of the current request
	watch   *time.Timer
	watched chan struct{}

	mu       sync.Mutex // an upload is read on one goroutine while another replies
	watching bool
}

// NewConn takes over conn, which may be TLS.
func NewConn(conn net.Conn, options *Options) *Conn {
	c := &Conn{Options: options, conn: conn, source: headerLimit{Reader: conn}, watched: make(chan struct{}, 1)}
	c.in = bufio.NewReader(&c.source)
	return c
}

// Busy reports whether a request is being served, a hijacked one included, and since when.
func (c *Conn) Busy() (since time.Time, busy bool) {
	start := c.busy.Load()
	return time.Unix(0, start), start != 0
}

// Used reports whether any request has begun to arrive.
func (c *Conn) Used() bool { return c.used.Load() }

// Serve passes requests to handler until the connection ends, and closes it. One that was
// hijacked is the handler's to close, and stays busy. The request's context ends when the
// client leaves or the handler returns.
func (c *Conn) Serve(handler http.Handler) {
	defer func() {
		failure := recover()
		if failure != nil && failure != http.ErrAbortHandler { //nolint:errorlint // It is a panic's value.
			c.Log.Error("request failed", "panic", failure, "stack", string(debug.Stack()))
		}
		if secure, ok := c.conn.(secureConn); ok && failure != nil {
			_ = secure.NetConn().Close() // with no close_notify, which would vouch for a whole reply
		}
		if failure != nil || !c.reply.hijacked {
			_ = c.conn.Close()
		}
	}()
	state, err := c.handshake()
	if err != nil {
		return
	}
	c.findOwner()
	remote := c.conn.RemoteAddr().String()
	for wait := c.Header; err == nil; wait = c.Idle {
		var r *http.Request
		r, err = c.read(wait)
		if err == nil {
			r.RemoteAddr = remote
			r.TLS = state
			err = c.serve(handler, r)
		}
		if !c.reply.hijacked {
			c.rest()
		}
	}
}

func (c *Conn) findOwner() {
	c.source.room = c.HeaderBytes
	if c.Owner == nil {
		return
	}
	ledger := c.Owner()
	if ledger == nil {
		c.source.room = min(c.HeaderBytes, anonymousHeader)
	}
	c.source.memory = ledger.Reservation(budget.Memory, "a large header")
}

// rest lets go of the last request, which an idle connection must not keep in memory.
func (c *Conn) rest() {
	c.reply.request = nil
	c.reply.body = nil
	clear(c.reply.header)
	c.source.memory.Release()
	c.busy.Store(0)
}

func (c *Conn) handshake() (*tls.ConnectionState, error) {
	secure, ok := c.conn.(secureConn)
	if !ok {
		return nil, nil
	}
	_ = c.conn.SetDeadline(time.Now().Add(c.Header)) // deadlines fail only on a closed connection
	err := secure.Handshake()
	if plain, ok := errors.AsType[tls.RecordHeaderError](err); ok && plain.Conn != nil {
		refuse(plain.Conn, http.StatusBadRequest, "Client sent an HTTP request to an HTTPS server.")
	} else if err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, net.ErrClosed) {
		c.Log.Info("TLS handshake failed", "from", c.conn.RemoteAddr().String(), "error", err)
	}
	_ = c.conn.SetDeadline(time.Time{})
	state := secure.ConnectionState()
	return &state, err
}

func (c *Conn) read(wait time.Duration) (*http.Request, error) {
	c.source.on = true
	c.source.size = 0
	_ = c.conn.SetReadDeadline(time.Now().Add(wait))
	if _, err := c.in.Peek(1); err != nil {
		return nil, err
	}
	c.busy.Store(time.Now().UnixNano())
	c.used.Store(true)
	if arrived, _ := c.in.Peek(c.in.Buffered()); !bytes.Contains(arrived, []byte("\r\n\r\n")) { // else there is nothing to wait for
		_ = c.conn.SetReadDeadline(time.Now().Add(c.Header))
	}
	r, err := http.ReadRequest(c.in)
	_ = c.conn.SetReadDeadline(time.Time{})
	if err == nil {
		err = cmp.Or(c.source.pay(), check(r))
	}
	switch {
	case err == nil:
		c.source.on = false
	case c.source.refusal != nil:
		c.refuse(http.StatusTooManyRequests, c.source.refusal.Error())
	case c.source.size >= c.source.room:
		text := fmt.Sprintf("The request's header is larger than the limit of %d bytes.", c.source.room)
		c.refuse(http.StatusRequestHeaderFieldsTooLarge, text)
	case !errors.Is(err, os.ErrDeadlineExceeded):
		c.refuse(http.StatusBadRequest, "The request is not valid HTTP/1.1.")
	}
	return r, err
}

// check adds what http.Server asks of a request beyond what its parser does.
func check(r *http.Request) error {
	for name := range r.Header {
		if !httpguts.ValidHeaderFieldName(name) {
			return errors.New("invalid header name")
		}
	}
	if r.ProtoMajor != 1 {
		return errors.New("unsupported protocol")
	}
	return nil
}

// refuse answers a header that is not passed on, and so takes no memory any more.
func (c *Conn) refuse(status int, text string) {
	c.source.memory.Release()
	refuse(c.conn, status, text)
}

func refuse(conn net.Conn, status int, text string) {
	_ = conn.SetWriteDeadline(time.Now().Add(linger))
	const reply = "HTTP/1.1 %d %s\r\nContent-Type: text/plain\r\nContent-Length: %d\r\nConnection: close\r\n\r\n%s\n"
	_, _ = fmt.Fprintf(conn, reply, status, http.StatusText(status), len(text)+1, text)
	swallow(conn)
}

func swallow(conn net.Conn) {
	if half, ok := conn.(interface{ CloseWrite() error }); ok {
		_ = half.CloseWrite()
	}
	_ = conn.SetReadDeadline(time.Now().Add(linger))
	_, _ = io.Copy(io.Discard, conn) // until the client closes too
}

// serve returns nil if the connection can carry another request.
func (c *Conn) serve(handler http.Handler, r *http.Request) error {
	var ctx context.Context
	ctx, c.leave = context.WithCancel(context.Background())
	defer c.leave()
	w := c.newResponse(r)
	if r.Body == http.NoBody {
		c.startWatch()
	} else {
		w.body = &requestBody{source: r.Body, reply: w, asks: httpguts.HeaderValuesContainsToken(r.Header["Expect"], "100-continue")}
		r.Body = w.body
	}
	handler.ServeHTTP(w, r.WithContext(ctx))
	if w.hijacked {
		return http.ErrHijacked
	}
	err := w.finish()
	unread := w.body.end()
	c.stopWatch()
	if unread {
		swallow(c.conn)
	}
	return err
}

// startWatch may be called only while nothing else reads the connection.
func (c *Conn) startWatch() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.watching = true
	if c.watch != nil {
		c.watch.Reset(watchAfter)
		return
	}
	c.watch = time.AfterFunc(watchAfter, func() {
		// It looks past the start of a next request, which may be a stray line end.
		if _, err := c.in.Peek(c.in.Size()); err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
			c.leave()
		}
		c.watched <- struct{}{}
	})
}

func (c *Conn) stopWatch() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.watching && !c.watch.Stop() {
		_ = c.conn.SetReadDeadline(longAgo)
		<-c.watched
		_ = c.conn.SetReadDeadline(time.Time{})
	}
	c.watching = false
}
