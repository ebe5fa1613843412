package proxy

import (
	"context"
	"net"
	"sync"
	"sync/atomic"

	"dockgate/engine"
	"dockgate/tls"
)

// conn is a client's socket, below any TLS.
type conn struct {
	net.Conn
	outer   net.Conn // what HTTP is spoken on: conn itself, or TLS over it
	server  *Server
	door    Authenticator
	address string

	// caller and account are set by the first request that authenticates.
	caller  atomic.Pointer[tls.Identity]
	account *account

	writing sync.Mutex
	batch   *[]byte
}

type connKey struct{}

func withConn(ctx context.Context, outer net.Conn) context.Context {
	c, plain := outer.(*conn)
	if !plain {
		c = outer.(interface{ NetConn() net.Conn }).NetConn().(*conn)
	}
	return context.WithValue(ctx, connKey{}, c)
}

func connFrom(ctx context.Context) *conn { return ctx.Value(connKey{}).(*conn) }

func (c *conn) NetConn() net.Conn { return c.Conn }
func (c *conn) CloseWrite() error { return c.Conn.(engine.Duplex).CloseWrite() }

func (c *conn) Close() error {
	c.server.forget(c)
	return c.Conn.Close()
}

var batches = sync.Pool{New: func() any { return new([]byte) }}

// batched sends all that write produces in one system call. TLS would make one for each 16 KiB record.
func (c *conn) batched(write func() error) error {
	batch := batches.Get().(*[]byte)
	defer batches.Put(batch)
	*batch = (*batch)[:0]
	c.writing.Lock()
	c.batch = batch
	c.writing.Unlock()

	err := write()

	c.writing.Lock()
	defer c.writing.Unlock()
	c.batch = nil
	if err == nil && len(*batch) > 0 {
		_, err = c.Conn.Write(*batch)
	}
	return err
}

func (c *conn) Write(p []byte) (int, error) {
	c.writing.Lock()
	defer c.writing.Unlock()
	if c.batch == nil {
		return c.Conn.Write(p)
	}
	*c.batch = append(*c.batch, p...)
	return len(p), nil
}
