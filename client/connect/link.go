package connect

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"sync"
	"time"

	"dockgate/client"
	"dockgate/engine"
	"dockgate/proxy/portforward/wire"
)

const (
	// spareCount covers a build, which takes six connections at once, beside a few forwarded ones.
	spareCount = 12
	// spareAge is below the five minutes for which the gateway keeps an idle connection.
	spareAge = 4 * time.Minute
	// answerTime bounds the calls that connect makes for itself.
	answerTime = time.Minute
	// maxReply and maxHeader bound what is held of a reply, as the server is not trusted.
	maxReply  = 64 << 20
	maxHeader = 1 << 20
)

// link is the way to the gateway. It keeps spare connections, so that no request waits for a handshake.
type link struct {
	host      string
	dial      client.Dial
	transport *http.Transport
	spares    chan *spare
	// probing keeps all spares together to one try a second while the gateway does not answer.
	probing sync.Mutex

	mu sync.Mutex
	// epoch ends when the connections made so far can no longer be relied on.
	epoch    context.Context
	endEpoch context.CancelFunc
	// pong is the header of the latest answer to a ping, or nil while the gateway gives none.
	pong    http.Header
	failure error // why it gives none
}

// spare is an idle connection. A read waits on it, to notice its end.
type spare struct {
	conn wire.Conn
	read chan error
}

func newLink(host string, dial client.Dial) *link {
	l := &link{host: host, dial: dial, spares: make(chan *spare)}
	l.epoch, l.endEpoch = context.WithCancel(context.Background())
	l.transport = &http.Transport{
		DialContext:        func(ctx context.Context, _, _ string) (net.Conn, error) { return l.take(ctx) },
		DisableCompression: true, MaxIdleConnsPerHost: 32, IdleConnTimeout: spareAge, MaxResponseHeaderBytes: maxHeader,
		ReadBufferSize: 32 << 10, WriteBufferSize: 32 << 10,
	}
	return l
}

// keepWarm holds the spare connections until ctx ends, and replaces them after the machine has slept.
func (l *link) keepWarm(ctx context.Context, spares int) {
	for range spares {
		go repeat(ctx, l.offerSpare)
	}
	const tick = 2 * time.Second
	for ctx.Err() == nil {
		before := time.Now().Round(0) // only the wall clock runs during sleep
		pause(ctx, tick)
		if time.Since(before) > 10*tick {
			l.reset()
		}
	}
	l.reset()
}

// reset gives up the idle connections, and the streams that connect keeps for itself.
func (l *link) reset() {
	l.mu.Lock()
	l.endEpoch()
	l.epoch, l.endEpoch = context.WithCancel(context.Background())
	l.mu.Unlock()
	l.transport.CloseIdleConnections()
}

// untilReset returns a context that also ends at the next reset.
func (l *link) untilReset(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	l.mu.Lock()
	defer l.mu.Unlock()
	stop := context.AfterFunc(l.epoch, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}

// offerSpare makes one spare connection, and returns when it is taken or of no more use.
func (l *link) offerSpare(ctx context.Context) error {
	ctx, cancel := l.untilReset(ctx)
	defer cancel()
	conn, err := l.dialAndPing(ctx)
	if err != nil {
		return err
	}
	idle := &spare{conn: conn, read: make(chan error, 1)}
	go func() {
		_, err := conn.Read(make([]byte, 1))
		idle.read <- err
	}()
	select {
	case l.spares <- idle:
		return nil
	case <-idle.read:
		err = io.ErrUnexpectedEOF
	case <-time.After(spareAge):
	case <-ctx.Done():
	}
	_ = conn.Close() // nothing is in flight
	return err
}

// dialAndPing sends a first request, as the gateway soon closes a connection that has sent none.
func (l *link) dialAndPing(ctx context.Context) (wire.Conn, error) {
	l.probing.Lock()
	if _, failure := l.health(); failure != nil {
		pause(ctx, time.Second)
	}
	l.probing.Unlock()
	var pong http.Header
	conn, err := l.dial(ctx)
	if err == nil {
		pong, err = ping(ctx, conn)
	}
	if ctx.Err() == nil {
		l.mu.Lock()
		l.pong = pong
		l.failure = err
		l.mu.Unlock()
	}
	return conn, err
}

// ping closes the connection if it fails.
func ping(ctx context.Context, conn wire.Conn) (http.Header, error) {
	ctx, cancel := context.WithTimeout(ctx, answerTime)
	defer cancel()
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	reply, _, err := exchange(conn, ownRequest(ctx, http.MethodHead, "/_ping"))
	if err != nil {
		return nil, err
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		return nil, errors.New("the gateway answers " + reply.Status)
	}
	if !stop() {
		return nil, ctx.Err()
	}
	return reply.Header, nil
}

// health returns the header of the gateway's answer to a ping, or why there is none. At first both are nil.
func (l *link) health() (http.Header, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.pong.Clone(), l.failure
}

// take returns a connection that is the caller's alone: a spare one if there is any.
func (l *link) take(ctx context.Context) (wire.Conn, error) {
	for {
		select {
		case idle := <-l.spares:
			_ = idle.conn.SetReadDeadline(time.Unix(1, 0)) // this fails only if the read has ended
			if errors.Is(<-idle.read, os.ErrDeadlineExceeded) && idle.conn.SetReadDeadline(time.Time{}) == nil {
				return idle.conn, nil
			}
			_ = idle.conn.Close()
		default:
			return l.dial(ctx)
		}
	}
}

// upgrade takes a connection and has open turn it into a stream, which lasts until it is closed or ctx ends.
func (l *link) upgrade(ctx context.Context, open func(wire.Conn) (wire.Conn, error)) (wire.Conn, error) {
	conn, err := l.take(ctx)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	impatience := time.AfterFunc(2*answerTime, func() { _ = conn.Close() })
	defer impatience.Stop()
	return open(conn)
}

// RoundTrip sends a request over the pool. A failure is an [engine.Error] for the user.
func (l *link) RoundTrip(r *http.Request) (*http.Response, error) {
	reply, err := l.transport.RoundTrip(r)
	if err != nil {
		return nil, l.unreachable(err)
	}
	return reply, nil
}

func (l *link) unreachable(cause error) error {
	return engine.Errorf(http.StatusBadGateway, "dockgate connect cannot reach %s: %v", l.host, cause)
}

// open makes a call of connect's own. Any status but success is an [engine.Error].
func (l *link) open(ctx context.Context, method, target string) (io.ReadCloser, error) {
	reply, err := l.RoundTrip(ownRequest(ctx, method, target))
	if err != nil {
		return nil, err
	}
	if reply.StatusCode >= http.StatusMultipleChoices {
		return nil, engine.ReadError(reply)
	}
	return reply.Body, nil
}

func (l *link) get(ctx context.Context, target string, into any) error {
	ctx, cancel := context.WithTimeout(ctx, answerTime)
	defer cancel()
	body, err := l.open(ctx, http.MethodGet, target)
	if err != nil {
		return err
	}
	data, err := readAll(body)
	if err != nil {
		return err
	}
	return json.Unmarshal(data, into)
}

// ownRequest is for a target that connect has put together itself, and so is well formed.
func ownRequest(ctx context.Context, method, target string) *http.Request {
	r, _ := http.NewRequestWithContext(ctx, method, "http://docker"+target, nil)
	r.Header.Set("User-Agent", "dockgate-connect")
	return r
}

// readAll reads a body of at most maxReply bytes, and closes it.
func readAll(body io.ReadCloser) ([]byte, error) {
	defer body.Close()
	return io.ReadAll(http.MaxBytesReader(nil, body, maxReply))
}

// repeat calls step until ctx ends. After each quick failure it pauses twice as long, up to a few seconds.
func repeat(ctx context.Context, step func(context.Context) error) {
	const shortest, longest = 100 * time.Millisecond, 3 * time.Second
	for wait := shortest; ctx.Err() == nil; {
		began := time.Now()
		err := step(ctx)
		if err == nil || time.Since(began) > longest {
			wait = shortest
		}
		if err != nil {
			pause(ctx, wait)
			wait = min(2*wait, longest)
		}
	}
}

func pause(ctx context.Context, length time.Duration) {
	select {
	case <-time.After(length):
	case <-ctx.Done():
	}
}
