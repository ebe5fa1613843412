package daemon

import (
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

// pace makes a user's long replies take turns while they flow fast. The daemon works on a stream only
// as fast as it is read, so this shares out its time for logs, exports and copies. For a list, which
// the daemon has finished, it shares out the time that the gateway takes to filter it.
type pace struct {
	request *http.Request
	turn    budget.Turn
	bytes   int       // since the last look at the clock
	since   time.Time // of that look
	until   time.Time // the end of the turn
}

const (
	paceBytes = 64 << 10
	// slowFlow is the time for paceBytes from which a reply is hardly any work, and needs no turn.
	slowFlow = 100 * time.Millisecond
)

// read notes n more bytes of the reply, and waits for a turn if one is due.
func (p *pace) read(n int) (err error) {
	p.bytes += n
	if p.bytes < paceBytes {
		return nil
	}
	now := time.Now()
	if now.Sub(p.since) < slowFlow && now.After(p.until) {
		lane := budget.Checks
		if (*call)(p.request).Waits() {
			lane = budget.Transfers
		}
		ctx := p.request.Context()
		p.turn.End()
		p.turn, err = budget.FromContext(ctx).TakeTurn(ctx, lane, budget.Brief{})
		now = time.Now()
		p.until = now.Add(budget.ShortTurn)
	}
	p.bytes = 0
	p.since = now
	return err
}
