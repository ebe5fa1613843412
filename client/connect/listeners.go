package connect

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"dockgate/client"
	"dockgate/proxy/portforward/wire"
)

const (
	// standInOffset gives a taken port a number that is easy to guess, and that no project asks for: 80 becomes 20080.
	standInOffset = 20000
	// peerIdle is how long the way back to a silent UDP peer stays open, and maxPeers how many one port has.
	peerIdle = 90 * time.Second
	maxPeers = 64
)

// forwarder opens local ports that lead to containers.
type forwarder struct {
	link *link
	log  *slog.Logger
	// addresses all get each port. The first is the one that is shown.
	addresses []netip.Addr
}

// localAddresses returns address, or if that is not set the loopback in both families, as localhost may mean either.
func localAddresses(address netip.Addr) ([]netip.Addr, error) {
	usable := func(address netip.Addr) error {
		listener, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(netip.AddrPortFrom(address, 0)))
		if err != nil {
			return err
		}
		return listener.Close()
	}
	if address.IsValid() {
		return []netip.Addr{address}, usable(address)
	}
	addresses := []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1})}
	if usable(netip.IPv6Loopback()) == nil {
		addresses = append(addresses, netip.IPv6Loopback())
	}
	return addresses, nil
}

// listener is one open local port.
type listener struct {
	number  uint16
	sockets []io.Closer
}

// close frees the number at once. A TCP connection lasts until the container ends it, so its last bytes arrive.
func (l *listener) close() {
	for _, socket := range l.sockets {
		_ = socket.Close() // a listener has nothing to flush
	}
}

// open listens on the first number that is free: one that was asked for, the one that the port had before, or any.
func (f *forwarder) open(ctx context.Context, id string, p *port) (opened *listener, err error) {
	var numbers []uint16
	for n := int(p.Asked.First); n != 0 && n <= int(p.Asked.Last); n++ {
		numbers = append(numbers, uint16(n))
	}
	if p.Local != 0 {
		numbers = append(numbers, p.Local)
	}
	if standIn := p.Asked.First + standInOffset; standIn > standInOffset { // it wraps around for a high one
		numbers = append(numbers, standIn)
	}
	for _, number := range append(numbers, 0, 0, 0) { // what is free in one family may be taken in the other
		opened, err = f.listen(ctx, id, p.Target, number)
		if err == nil {
			return opened, nil
		}
	}
	return nil, fmt.Errorf("cannot open a local port for %s: %w", p.Target, err)
}

func (f *forwarder) listen(ctx context.Context, id string, target wire.Port, number uint16) (*listener, error) {
	l := &listener{number: number}
	connect := func(ctx context.Context) (wire.Conn, error) {
		stream, err := f.link.upgrade(ctx, func(conn wire.Conn) (wire.Conn, error) { return wire.Open(conn, id, target) })
		if err != nil {
			f.log.Debug("cannot forward", "container", id, "port", target.String(), "error", err)
		}
		return stream, err
	}
	for _, ip := range f.addresses {
		address := netip.AddrPortFrom(ip, l.number)
		if target.Protocol == wire.UDP {
			socket, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(address))
			if err != nil {
				l.close()
				return nil, err
			}
			l.number = socket.LocalAddr().(*net.UDPAddr).AddrPort().Port()
			l.sockets = append(l.sockets, socket)
			go serveUDP(ctx, socket, connect)
			continue
		}
		socket, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(address))
		if err != nil {
			l.close()
			return nil, err
		}
		l.number = socket.Addr().(*net.TCPAddr).AddrPort().Port()
		l.sockets = append(l.sockets, socket)
		go serveTCP(ctx, socket, connect)
	}
	return l, nil
}

func serveTCP(ctx context.Context, socket *net.TCPListener, connect client.Dial) {
	for {
		conn, err := socket.AcceptTCP()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil { // such as a lack of file descriptors
			time.Sleep(100 * time.Millisecond)
			continue
		}
		go forwardTCP(ctx, conn, connect)
	}
}

func forwardTCP(ctx context.Context, conn *net.TCPConn, connect client.Dial) {
	defer conn.Close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := connect(ctx)
	if err != nil {
		return
	}
	var directions sync.WaitGroup
	directions.Go(func() { send(stream, conn) })
	send(conn, stream)
	// If the local program has left, the other direction has failed too. Otherwise it may go on sending.
	directions.Wait()
}

// udpPeer is one local sender.
type udpPeer struct {
	queue chan []byte
	heard time.Time
	ctx   context.Context
	end   func()
}

// makeRoom forgets the peers whose streams have ended. If too many are left, it ends that of the longest silent.
func makeRoom(peers map[netip.AddrPort]*udpPeer) {
	maps.DeleteFunc(peers, func(_ netip.AddrPort, p *udpPeer) bool { return p.ctx.Err() != nil })
	if len(peers) >= maxPeers {
		slices.MinFunc(slices.Collect(maps.Values(peers)), func(a, b *udpPeer) int { return a.heard.Compare(b.heard) }).end()
	}
}

// serveUDP gives each peer a stream of its own, so that answers find their way back.
func serveUDP(ctx context.Context, socket *net.UDPConn, connect client.Dial) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	peers := map[netip.AddrPort]*udpPeer{}
	buffer := make([]byte, wire.MaxDatagram)
	for {
		n, from, err := socket.ReadFromUDPAddrPort(buffer)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil { // Windows reports here that an earlier answer found nobody
			continue
		}
		sender, known := peers[from]
		if !known || sender.ctx.Err() != nil {
			makeRoom(peers)
			peerCtx, end := context.WithCancel(ctx)
			sender = &udpPeer{queue: make(chan []byte, 64), ctx: peerCtx, end: end}
			peers[from] = sender
			go forwardUDP(peerCtx, end, socket, from, sender.queue, connect)
		}
		sender.heard = time.Now()
		select {
		case sender.queue <- bytes.Clone(buffer[:n]):
		default: // dropped, as by a full socket
		}
	}
}

func forwardUDP(ctx context.Context, end func(), socket *net.UDPConn, peer netip.AddrPort, queue <-chan []byte, connect client.Dial) {
	defer end()
	stream, err := connect(ctx)
	if err != nil {
		return
	}
	idle := time.AfterFunc(peerIdle, end)
	defer idle.Stop()
	go func() {
		defer end()
		var buffer [wire.MaxDatagram]byte
		for {
			datagram, err := wire.ReadDatagram(stream, &buffer)
			if err != nil {
				return
			}
			idle.Reset(peerIdle)
			_, _ = socket.WriteToUDPAddrPort(datagram, peer) // UDP promises no delivery
		}
	}()
	for {
		select {
		case datagram := <-queue:
			idle.Reset(peerIdle)
			if wire.WriteDatagram(stream, datagram) != nil {
				return
			}
		case <-ctx.Done():
			return
		}
	}
}
