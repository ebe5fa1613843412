package daemon

import (
	"bytes"
	"net/http"
	"time"

	"dockgate/engine"
	"dockgate/internal/budget"
)

// takeTurn shares out the daemon's time. Every call passes here, the gateway's own for a user too.
func takeTurn(ledger *budget.Ledger, r *http.Request) (budget.Turn, error) {
	lane := budget.Writes
	if r.Method == http.MethodGet || r.Method == http.MethodHead {
		lane = budget.Reads
	}
	turn, err := ledger.TakeTurn(r.Context(), lane, (*call)(r))
	switch {
	case err == nil:
		return turn, nil
	case r.Context().Err() != nil:
		return turn, cancelled(r)
	}
	return turn, engine.AsError(err)
}

// call is a request as [budget.Work].
type call http.Request

func (c *call) Waits() bool {
	request, err := engine.ParseTarget(c.Method, c.URL)
	return err == nil && request.Route.Lasts()
}

func (c *call) fragile() bool {
	request, err := engine.ParseTarget(c.Method, c.URL)
	return err == nil && request.Route.Has(engine.Fragile)
}

// pace makes a user's long replies take turns. The daemon works on a stream only
// as fast as it is read, so this shares out its time for logs, exports and copies. For a list, which
// the daemon has finished, it shares out the time that the gateway takes to filter it.
type pace struct {
	request *http.Request
	turn    budget.Turn
	work    int       // since the last turn, in bytes
	until   time.Time // the end of the turn
}

const (
	// paceBytes is how much of a reply is read outside a turn. Its speed says nothing, as many streams
	// that share a busy daemon are each slow.
	paceBytes = 32 << 10
	// lineBytes is what the end of a line counts as. The daemon decodes and flushes logs line by line.
	lineBytes = 256
)

// read notes more of the reply, and waits for a turn if one is due.
func (p *pace) read(data []byte) (err error) {
	if !p.until.IsZero() && time.Now().Before(p.until) {
		return nil
	}
	p.work += len(data) + lineBytes*bytes.Count(data, []byte("\n"))
	if p.work < paceBytes {
		return nil
	}
	p.work = 0
	lane := budget.Checks
	if (*call)(p.request).Waits() {
		lane = budget.Transfers
	}
	ctx := p.request.Context()
	p.turn.End()
	p.turn, err = budget.FromContext(ctx).TakeTurn(ctx, lane, budget.Brief{})
	p.until = time.Now().Add(budget.ShortTurn)
	return err
}
