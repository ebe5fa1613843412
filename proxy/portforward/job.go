package portforward

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"syscall"
	"time"

	"github.com/docker/docker/api/types/network"

	"dockgate/proxy/helper"
	"dockgate/proxy/portforward/wire"
)

// Job is the helper that connects to published ports. It is in the host's network, as most of them
// are on the host's loopback. All forwards share it, and it has no target.
var Job = &helper.Job{
	Name: "portforward",
	// The memory covers all the streams that the gateway's own budget allows.
	Needs: func(string) helper.Needs { return helper.Needs{Network: network.NetworkHost, Memory: 1 << 30} },
	Run:   helper.Func(carry),
	Idle:  5 * time.Minute,
}

// destination is the job's request.
type destination struct {
	Protocol string
	Address  netip.AddrPort
	// From is the gateway's [ownNetwork].
	From string
}

// The first byte of the job's stream.
const (
	connected = iota
	// dialDirectly says that the gateway is in the helper's network, and so can connect by itself.
	dialDirectly
)

const (
	dialTimeout = 10 * time.Second
	// copySize is the buffer for each direction of a stream.
	copySize = 32 << 10
	// socketBuffer bounds what the kernel queues in each direction. It counts twice this size.
	socketBuffer = 128 << 10
)

// carry connects, says so with one byte, and then carries data until both sides have finished.
// It returns an error only if it cannot connect: whatever was read before a later failure is still delivered.
func carry(ctx context.Context, to destination, gateway *helper.Stream) (struct{}, error) {
	if err := checkOwn(to.Address.Addr()); err != nil {
		return struct{}{}, err
	}
	if to.Protocol == wire.TCP && to.From != "" && to.From == ownNetwork() {
		_, err := gateway.Write([]byte{dialDirectly})
		return struct{}{}, err
	}
	conn, err := dial(ctx, to)
	if err != nil {
		return struct{}{}, err
	}
	if _, err := gateway.Write([]byte{connected}); err != nil {
		return struct{}{}, err
	}
	switch conn := conn.(type) {
	case *net.TCPConn:
		carryBytes(gateway, conn)
	case *net.UDPConn:
		carryDatagrams(gateway, conn)
	}
	return struct{}{}, nil
}

// dial returns a connection that is closed when ctx ends.
func dial(ctx context.Context, to destination) (net.Conn, error) {
	dialer := net.Dialer{Timeout: dialTimeout}
	conn, err := dialer.DialContext(ctx, to.Protocol, to.Address.String())
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	if tcp, ok := conn.(*net.TCPConn); ok {
		err = errors.Join(tcp.SetReadBuffer(socketBuffer), tcp.SetWriteBuffer(socketBuffer))
	}
	return conn, err
}

// checkOwn refuses an address that leads off the host. The daemon also publishes on multicast and broadcast ones.
func checkOwn(address netip.Addr) error {
	if address.IsLoopback() {
		return nil
	}
	own, err := net.InterfaceAddrs()
	if err != nil {
		return err
	}
	for _, candidate := range own {
		if subnet, ok := candidate.(*net.IPNet); ok && subnet.IP.Equal(address.AsSlice()) {
			return nil
		}
	}
	return fmt.Errorf("the port is published on %s, which is not an address of the host", address)
}

func carryBytes(gateway *helper.Stream, port *net.TCPConn) {
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		if copyAll(port, gateway) == nil {
			_ = port.CloseWrite() // if this fails, so does the reading below
		}
	}()
	if copyAll(gateway, port) == nil && gateway.CloseWrite() == nil {
		<-sent
	}
}

// carryDatagrams returns when the client has finished sending, as UDP itself has no end.
func carryDatagrams(gateway *helper.Stream, port *net.UDPConn) {
	received := make(chan struct{})
	go func() {
		defer close(received)
		buffer := make([]byte, wire.MaxDatagram)
		for {
			n, err := port.Read(buffer)
			if errors.Is(err, syscall.ECONNREFUSED) {
				continue // nothing listened for an earlier datagram, and something may for the next
			}
			if err != nil || wire.WriteDatagram(gateway, buffer[:n]) != nil {
				return
			}
		}
	}()
	buffer := new([wire.MaxDatagram]byte)
	for {
		datagram, err := wire.ReadDatagram(gateway, buffer)
		if err != nil {
			break
		}
		_, _ = port.Write(datagram) // one that cannot be sent is lost, as on any network
	}
	_ = port.Close()
	<-received
}

// copyAll is [io.Copy] with a buffer of a known size, whatever the two ends offer.
func copyAll(to io.Writer, from io.Reader) error {
	_, err := io.CopyBuffer(struct{ io.Writer }{to}, struct{ io.Reader }{from}, make([]byte, copySize))
	return err
}
