package helper

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"

	"github.com/docker/docker/pkg/stdcopy"

	"dockgate/engine"
	"dockgate/engine/daemon"
)

// maxStderr is how much of a helper's standard error is kept to explain its failure.
const maxStderr = 2 << 10

// attachment is a container's standard input and output as a connection.
type attachment struct {
	net.Conn
	header [8]byte
	unread int // of the current frame of standard output

	mu     sync.Mutex
	stderr []byte
}

// attach connects to a container's streams, until ctx ends or the result is closed.
func (r *Runner) attach(ctx context.Context, id string) (*attachment, error) {
	target := &url.URL{Path: "/containers/" + id + "/attach", RawQuery: "stream=1&stdin=1&stdout=1&stderr=1"}
	header := http.Header{"User-Agent": {"dockgate"}, "Connection": {"Upgrade"}, "Upgrade": {"tcp"}}
	reply, err := r.daemon.Transport.RoundTrip(engine.NewHTTP(ctx, http.MethodPost, target, header, nil)) //nolint:bodyclose // It becomes conn, or ReadError closes it.
	if err != nil {
		return nil, err
	}
	conn := daemon.Hijacked(reply)
	if conn == nil {
		return nil, engine.ReadError(reply)
	}
	return &attachment{Conn: conn}, nil
}

// Read returns standard output without the daemon's framing. It does the work of [stdcopy.StdCopy]
// on the caller's goroutine, which saves a copy and a hand-off for each frame.
func (a *attachment) Read(p []byte) (int, error) {
	for a.unread == 0 {
		if _, err := io.ReadFull(a.Conn, a.header[:]); err != nil {
			return 0, cutShort(err)
		}
		size := binary.BigEndian.Uint32(a.header[4:])
		if stdcopy.StdType(a.header[0]) == stdcopy.Stdout {
			a.unread = int(size)
		} else if _, err := io.CopyN(stderrWriter{a}, a.Conn, int64(size)); err != nil {
			return 0, cutShort(err)
		}
	}
	n, err := a.Conn.Read(p[:min(len(p), a.unread)])
	a.unread -= n
	return n, cutShort(err)
}

// cutShort keeps the end of the attachment from looking like the clean end of a stream within it.
func cutShort(err error) error {
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}

// complaint is the start of what the helper wrote to standard error.
func (a *attachment) complaint() string {
	a.mu.Lock()
	defer a.mu.Unlock()
	return strings.TrimSpace(string(a.stderr))
}

type stderrWriter struct{ *attachment }

func (w stderrWriter) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.stderr = append(w.stderr, p[:min(len(p), maxStderr-len(w.stderr))]...)
	return len(p), nil
}
