package client

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"sync"
	"syscall"
)

// routes dials one gateway over TCP, and ends all connections from a local address once one of them has
// found the way dead. Only a quiet connection sends keep-alive probes. One with a request or a file
// under way would go on for a quarter of an hour, as after a move to another network.
type routes struct {
	dialer *net.Dialer
	open   sync.Map // its keys are *routed
}

// routed is one of those connections.
type routed struct {
	*net.TCPConn
	routes *routes
	from   netip.Addr
}

func (r *routes) dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := r.dialer.DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	c := &routed{TCPConn: conn.(*net.TCPConn), routes: r, from: conn.LocalAddr().(*net.TCPAddr).AddrPort().Addr()}
	r.open.Store(c, nil)
	return c, nil
}

func (c *routed) Read(data []byte) (int, error) {
	n, err := c.TCPConn.Read(data)
	if errors.Is(err, syscall.ETIMEDOUT) || errors.Is(err, syscall.EHOSTUNREACH) || errors.Is(err, syscall.ENETUNREACH) {
		for key := range c.routes.open.Range {
			if other := key.(*routed); other != c && other.from == c.from {
				_ = other.Close() // its user hears of it
			}
		}
	}
	return n, err
}

func (c *routed) Close() error {
	c.routes.open.Delete(c)
	return c.TCPConn.Close()
}
