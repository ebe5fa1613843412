package buildkit

import (
	"context"
	"encoding/binary"
	"net"
	"sync"
	"sync/atomic"

	"golang.org/x/net/http2"
	"google.golang.org/grpc/stats"
	"google.golang.org/protobuf/proto"

	"dockgate/internal/budget"
)

const (
	// meterStep is the least that a meter reserves, which also covers its connections' own
	// buffers, and the amount by which it grows.
	meterStep = 256 << 10
	// frameHeaderSize is that of HTTP/2.
	frameHeaderSize = 9
)

// meter charges a user for the messages that gRPC holds for the connections of one tunnel or
// session: those that have arrived in part or wait to be read, and those that wait to be sent. gRPC
// bounds these for one call, and a connection has many. While the budget lacks room nothing more
// is read, and if none comes the connections end.
type meter struct {
	ctx  context.Context
	held atomic.Int64

	mu       sync.Mutex
	reserved budget.Reservation
}

// newMeter charges the request that ctx belongs to, until that ends.
func newMeter(ctx context.Context) (*meter, error) {
	reserved, err := budget.Reserve(ctx, budget.Memory, meterStep, "the messages of a build")
	return &meter{ctx: ctx, reserved: reserved}, err
}

// unmetered is for connections that are no user's.
func unmetered() *meter {
	m, _ := newMeter(context.Background()) // without a ledger it cannot fail
	return m
}

// close returns the reservation before the request ends.
func (m *meter) close() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.reserved.Release()
	m.reserved = unmetered().reserved
}

func (m *meter) wanted() int64 { return (max(m.held.Load(), 0)/meterStep + 1) * meterStep }

// add counts bytes that are in memory already, or with a negative number are no longer. It never waits.
func (m *meter) add(bytes int) {
	m.held.Add(int64(bytes))
	if bytes < 0 && m.mu.TryLock() {
		m.reserved.Shrink(min(m.wanted(), m.reserved.Size()))
		m.mu.Unlock()
	}
}

// settle waits until all that was added is reserved.
func (m *meter) settle() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	err := m.reserved.Resize(m.ctx, m.wanted())
	if err != nil { // some may have been sent meanwhile
		err = m.reserved.Resize(withoutWaiting(m.ctx), m.wanted())
	}
	return err
}

// send counts a message, and its encoded copy, for as long as the stream has no room for it.
func (m *meter) send(to interface{ SendMsg(any) error }, message proto.Message) error {
	size := 2 * proto.Size(message)
	m.add(size)
	defer m.add(-size)
	return to.SendMsg(message)
}

// withoutWaiting makes a reservation fail at once if there is no room.
func withoutWaiting(ctx context.Context) context.Context {
	ended, end := context.WithCancel(ctx)
	end()
	return ended
}

// HandleRPC implements [stats.Handler].
func (m *meter) HandleRPC(_ context.Context, event stats.RPCStats) {
	switch message := event.(type) {
	case *stats.InPayload:
		m.add(-message.WireLength)
	case *stats.OutPayload:
		m.add(message.WireLength)
	}
}

// TagRPC implements [stats.Handler].
func (*meter) TagRPC(ctx context.Context, _ *stats.RPCTagInfo) context.Context { return ctx }

// TagConn implements [stats.Handler].
func (*meter) TagConn(ctx context.Context, _ *stats.ConnTagInfo) context.Context { return ctx }

// HandleConn implements [stats.Handler].
func (*meter) HandleConn(context.Context, stats.ConnStats) {}

// meteredConn tells a meter how much of the messages has come in and gone out.
type meteredConn struct {
	net.Conn
	meter   *meter
	in, out frames
}

func (m *meter) server(conn net.Conn) net.Conn {
	return &meteredConn{Conn: conn, meter: m, in: frames{left: len(http2.ClientPreface)}}
}

func (m *meter) client(conn net.Conn) net.Conn {
	return &meteredConn{Conn: conn, meter: m, out: frames{left: len(http2.ClientPreface)}}
}

func (c *meteredConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.meter.add(c.in.data(p[:n]))
	if err != nil {
		return n, err
	}
	if err := c.meter.settle(); err != nil {
		return 0, err
	}
	return n, nil
}

func (c *meteredConn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	c.meter.add(-c.out.data(p[:n]))
	return n, err
}

// frames follows one direction of an HTTP/2 connection.
type frames struct {
	header []byte // as much of the next frame's as has passed
	left   int    // of the current frame
	isData bool
}

// data takes the next bytes, and returns how many of them are the payload of DATA frames.
func (f *frames) data(p []byte) (count int) {
	for len(p) > 0 {
		passed := min(f.left, len(p))
		if f.isData {
			count += passed
		}
		f.left -= passed
		p = p[passed:]

		passed = min(frameHeaderSize-len(f.header), len(p))
		f.header = append(f.header, p[:passed]...)
		p = p[passed:]
		if len(f.header) == frameHeaderSize {
			f.left = int(binary.BigEndian.Uint32(f.header) >> 8)
			f.isData = http2.FrameType(f.header[3]) == http2.FrameData
			f.header = f.header[:0]
		}
	}
	return count
}
