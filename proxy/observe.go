package proxy

import (
	"net/http"

	"dockgate/engine"
)

// observe starts the record of a request, and returns the function that completes it.
func (g *Gateway) observe(x *exchange) (finish func(error)) {
	return func(err error) {
		if err != nil && x.status >= http.StatusInternalServerError && x.ctx.Err() == nil {
			g.log.Error("request failed", "method", x.r.Method, "path", x.r.URL.Path, "error", engine.AsError(err))
		}
	}
}
