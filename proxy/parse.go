package proxy

import (
	"context"
	"time"

	"dockgate/engine"
)

// parse reads the request. A large body takes one of its user's places while it is held.
func (g *Gateway) parse(x *exchange) (err error) {
	if x.r.ContentLength < 0 || x.r.ContentLength > smallBody {
		if err := x.holdsBody.await(x.ctx, x.conn.account.largeBodies); err != nil {
			return err
		}
	}
	if x.r.ContentLength != 0 {
		_ = x.conn.SetReadDeadline(time.Now().Add(g.Limits.Body)) // fails only on a closed connection
	}
	if x.Request, err = engine.Parse(x.r); err != nil {
		return err
	}
	if x.r.ContentLength != 0 {
		_ = x.conn.SetReadDeadline(time.Time{})
	}
	if x.BodySize() <= smallBody { // it was chunked, or is an upload
		x.holdsBody.release()
	}
	if x.Route.Has(engine.Hijack) {
		// A client may close its sending side at once, which otherwise means that it left.
		x.ctx = context.WithoutCancel(x.ctx)
	}
	return nil
}
