package http1

import (
	"errors"
	"io"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
)

// requestBody may be read by a goroutine that outlives the handler; then it fails.
type requestBody struct {
	source io.Reader
	reply  *response
	asks   bool // the client waits for "100 Continue"
	whole  atomic.Bool

	mu    sync.Mutex
	ended bool
}

func (b *requestBody) Read(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case b.whole.Load():
		return 0, io.EOF
	case b.ended:
		return 0, http.ErrBodyReadAfterClose
	case b.asks:
		b.asks = false
		b.reply.sayContinue()
	}
	n, err := b.source.Read(p)
	if errors.Is(err, io.EOF) {
		b.whole.Store(true)
		b.reply.startWatch()
	} else if err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
		b.reply.leave()
	}
	return n, err
}

// Close does nothing: net/http's would read the rest.
func (b *requestBody) Close() error { return nil }

func (b *requestBody) unread() bool { return b != nil && !b.whole.Load() }

// end waits for any Read to give up, and reports whether part of the body was left.
func (b *requestBody) end() (unread bool) {
	if b == nil {
		return false
	}
	if b.unread() {
		_ = b.reply.conn.SetReadDeadline(longAgo)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.ended = true
	return b.unread()
}
