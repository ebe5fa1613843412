package daemon

import (
	"net/http"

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
