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

// pace makes a user's long replies take turns. The daemon works on a stream only
// as fast as it is read, so this shares out its time for logs, exports and copies. For a list, which
// the daemon has finished, it shares out the time that the gateway takes to filter it.
type pace struct {
	request *http.Request
	turn    budget.Turn
	bytes   int       // since the last look at the clock
	until   time.Time // the end of the turn
}

// paceBytes is how much of a reply is read between two looks at the clock. Its speed says nothing, as
// many streams that share a busy daemon are each slow.
const paceBytes = 32 << 10

// read notes n more bytes of the reply, and waits for a turn if one is due.
func (p *pace) read(n int) (err error) {
	p.bytes += n
	if p.bytes < paceBytes {
		return nil
	}
	p.bytes = 0
	if time.Now().Before(p.until) {
		return nil
	}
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
