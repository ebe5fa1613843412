package proxy

import (
	"errors"
	"io"
	"maps"
	"net/http"
	"strconv"
	"time"

	"dockgate/engine"
	"dockgate/internal/budget"
)

// oneRecord is as much of a reply as fits in a TLS record together with its header.
const oneRecord = 15 << 10

// relay copies a reply as it arrives. A stream's header goes out at once, as clients wait for it.
func (x *exchange) relay(reply *http.Response) error {
	var source io.Reader = reply.Body
	if x.Route.Has(engine.Stream) && reply.ContentLength < 0 {
		x.writeHeader(reply)
		x.w.(http.Flusher).Flush()
	} else if reply.ContentLength < 0 {
		source = finite{source}
	}
	var pace pace
	err := pump(&x.usage.ledger, source, func(data []byte, last bool) error {
		if x.status == 0 {
			if last && len(data) > 0 && reply.ContentLength < 0 {
				reply.Header["Content-Length"] = []string{strconv.Itoa(len(data))} // saves the closing chunk
			}
			x.writeHeader(reply)
		}
		if err := x.conn.send(x.w, data); err != nil || last {
			return err
		}
		return pace.sent(x, len(data))
	})
	if err != nil && !errors.Is(err, io.EOF) {
		return &engine.Error{Status: http.StatusBadGateway, Message: "the reply broke off", Cause: err}
	}
	return nil
}

// send writes data to w, which leads to c, in one system call.
func (c *conn) send(w io.Writer, data []byte) error {
	write := func() error {
		_, err := w.Write(data)
		return err
	}
	switch {
	case len(data) == 0:
		return nil
	case len(data) < oneRecord:
		return write()
	}
	return c.Batched(write)
}

// pace makes the streams of a user take turns while they flow fast. The daemon works on a stream
// only as fast as it is read, so this shares out its time for logs, exports and copies.
type pace struct {
	bytes int       // since the last look at the clock
	since time.Time // of that look
	until time.Time // the end of the turn
}

const (
	paceBytes = 64 << 10
	// slowFlow is the time for paceBytes from which a stream is no work for the daemon, and needs no turn.
	slowFlow = 100 * time.Millisecond
)

func (p *pace) sent(x *exchange, n int) (err error) {
	p.bytes += n
	if p.bytes < paceBytes {
		return nil
	}
	now := time.Now()
	if now.Sub(p.since) < slowFlow && now.After(p.until) {
		x.usage.turn.End()
		x.usage.turn, err = x.usage.ledger.TakeTurn(x.ctx, budget.Transfers, budget.Brief{})
		now = time.Now()
		p.until = now.Add(budget.ShortTurn)
	}
	p.bytes, p.since = 0, now
	return err
}

func (x *exchange) writeHeader(reply *http.Response) {
	for _, key := range engine.HopHeaders {
		delete(reply.Header, key)
	}
	maps.Copy(x.w.Header(), reply.Header)
	x.status = reply.StatusCode
	x.w.WriteHeader(x.status)
}
