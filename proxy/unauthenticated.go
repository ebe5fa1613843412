package proxy

import (
	"net"
	"net/netip"
	"slices"
)

// unauthenticated holds the connections that no user pays for. Their number is fixed, and a new one
// takes the place of an old one, so silent connections can neither fill the gateway nor keep users out.
type unauthenticated struct {
	conns     []*conn // the oldest first
	addresses map[netip.Prefix]*address
}

// address is one source of unauthenticated connections.
type address struct {
	prefix netip.Prefix
	conns  int
	// computing holds a token while one of them has a turn at its handshake, or is next for one.
	computing chan struct{}
}

// prefixOf gives one value for all the addresses that a machine can easily choose from, and one for all unix sockets.
func prefixOf(remote net.Addr) netip.Prefix {
	tcp, ok := remote.(*net.TCPAddr)
	if !ok {
		return netip.Prefix{}
	}
	ip := tcp.AddrPort().Addr().Unmap()
	prefix, _ := ip.Prefix(min(ip.BitLen(), 64)) // the length is within range
	return prefix
}

func (u *unauthenticated) add(c *conn) {
	prefix := prefixOf(c.RemoteAddr())
	if u.addresses[prefix] == nil {
		u.addresses[prefix] = &address{prefix: prefix, computing: make(chan struct{}, 1)}
	}
	c.address = u.addresses[prefix]
	c.address.conns++
	u.conns = append(u.conns, c)
}

func (u *unauthenticated) remove(c *conn) {
	i := slices.Index(u.conns, c)
	u.conns = slices.Delete(u.conns, i, i+1)
	c.address.conns--
	if c.address.conns == 0 {
		delete(u.addresses, c.address.prefix)
	}
	c.address = nil
}

// surplus returns the connection to close if there are more than limit: the oldest of the address that has the most.
func (u *unauthenticated) surplus(limit int) *conn {
	if len(u.conns) <= limit {
		return nil
	}
	return slices.MaxFunc(u.conns, func(a, b *conn) int { return a.address.conns - b.address.conns })
}

// handshake makes a TLS handshake compute in turns. Each address has one place in the queue, and
// all together get only some of the cores. A nil handshake takes no turns.
type handshake struct {
	address, all chan struct{}
	computing    bool
}

// resume waits for a turn. It reports false if the connection was closed first.
func (h *handshake) resume(closed <-chan struct{}) bool {
	if h == nil {
		return true
	}
	select {
	case h.address <- struct{}{}:
	case <-closed:
		return false
	}
	select {
	case h.all <- struct{}{}:
		h.computing = true
	case <-closed:
		<-h.address
	}
	return h.computing
}

// pause ends the turn. It comes before anything that could wait for the client.
func (h *handshake) pause() {
	if h != nil && h.computing {
		h.computing = false
		<-h.all
		<-h.address
	}
}
