package images

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"

	"dockgate/engine"
	"dockgate/engine/daemon"
	"dockgate/proxy/progress"
)

// Transfer is how a caller reaches a registry through the daemon.
type Transfer struct {
	// User takes turns with other users at the daemon's slots for layers.
	User string
	// Header holds the caller's X-Registry-Auth. Only headers for the registry are passed on.
	Header http.Header
	// Version is the API version, or empty for the newest. Platform is the parameter of that name.
	Version, Platform string
	// Progress, if set, gets each line of progress in the daemon's format.
	Progress func(line []byte) error
}

func (t Transfer) header() http.Header {
	header := http.Header{}
	for key, values := range t.Header {
		if key == "X-Registry-Auth" || key == "User-Agent" || strings.HasPrefix(key, "X-Meta-") {
			header[key] = values
		}
	}
	return header
}

func (t Transfer) query(query url.Values) url.Values {
	if t.Platform != "" {
		query.Set("platform", t.Platform)
	}
	return query
}

func (v View) owner(t Transfer) string { return cmp.Or(t.User, string(v.Namespace)) }

// post returns a call without a body that can be sent more than once.
func (s *Store) post(path string, query url.Values, header http.Header) engine.Send {
	return func(ctx context.Context) (*http.Response, error) {
		return s.Daemon.Send(ctx, daemon.Request{Method: http.MethodPost, Path: path, Query: query, Header: header})
	}
}

// backlog stands between the daemon's progress and the client. So a client that stops reading cannot
// keep the daemon from finishing, nor the gateway from restoring the host's names.
type backlog struct {
	lines   chan []byte
	drained chan struct{}
	failed  atomic.Bool
}

const (
	// A client that is more than maxBars lines behind gets no progress bars, as later ones replace them.
	maxBars = 64
	// A client that is more than maxBacklog lines behind has its pull or push ended.
	maxBacklog = 1024
)

var errUnread = errors.New("the client has stopped reading the progress")

// newBacklog passes lines to write, which may be nil, until flush is called.
func newBacklog(write func(line []byte) error) *backlog {
	b := &backlog{lines: make(chan []byte, maxBacklog), drained: make(chan struct{})}
	go func() {
		defer close(b.drained)
		for line := range b.lines {
			if write != nil && !b.failed.Load() && write(line) != nil {
				b.failed.Store(true)
			}
		}
	}()
	return b
}

// add never waits.
func (b *backlog) add(line []byte) error {
	if b.failed.Load() {
		return errUnread
	}
	if len(b.lines) > maxBars && bytes.Contains(line, []byte(`"current":`)) {
		return nil
	}
	select {
	case b.lines <- line:
		return nil
	default:
		return errUnread
	}
}

// relay adds a line of the daemon's, or returns the failure that it reports.
func (b *backlog) relay(m *progress.Message) error {
	if m.ErrorDetail != nil {
		return &engine.Error{Status: http.StatusInternalServerError, Message: cmp.Or(m.ErrorDetail.Message, m.Error), Relayed: true}
	}
	return b.add(m.Raw)
}

// announce adds a line of the gateway's own. A client that misses it fails on the next of the daemon's.
func (b *backlog) announce(status string) { _ = b.add((&progress.Message{Status: status}).Line()) }

// flush waits until the client has taken every line, or its write has failed.
func (b *backlog) flush() {
	close(b.lines)
	<-b.drained
}
