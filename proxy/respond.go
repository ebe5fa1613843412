package proxy

import (
	"errors"
	"io"
	"maps"
	"net/http"
	"strconv"

	"dockgate/engine"
)

// respond gives the client the daemon's reply, less what the caller may not see.
func (g *Gateway) respond(x *exchange, reply *http.Response) error {
	if err := addWarnings(x, reply); err != nil {
		return err
	}
	if daemon := engine.Hijacked(reply); daemon != nil && x.Route.Has(engine.Hijack) {
		if x.mediated() {
			return g.mediate(x, reply, daemon)
		}
		return x.join(reply, daemon)
	}
	if reply.StatusCode < http.StatusOK {
		return engine.Errorf(http.StatusBadGateway, "the Docker daemon switched protocols on a route that does not")
	}
	if err := explainMounts(x, reply); err != nil {
		return err
	}
	if x.scope != nil {
		if err := x.scope.MapReply(x.ctx, reply); err != nil {
			return err
		}
	}
	if x.hideEnv && reply.StatusCode == http.StatusOK {
		if err := x.Route.Env.EditReply(reply, engine.BlankEnv); err != nil {
			return err
		}
	}
	return x.relay(reply)
}

// relay copies a reply as it arrives. A stream's header goes out at once, as clients wait for it.
func (x *exchange) relay(reply *http.Response) error {
	var source io.Reader = reply.Body
	if x.Route.Has(engine.Stream) && reply.ContentLength < 0 {
		x.writeHeader(reply)
		x.w.(http.Flusher).Flush()
	} else if reply.ContentLength < 0 {
		source = finite{source}
	}
	err := pump(source, func(data []byte, last bool) error {
		if x.status == 0 {
			if last && len(data) > 0 && reply.ContentLength < 0 {
				reply.Header["Content-Length"] = []string{strconv.Itoa(len(data))} // saves the closing chunk
			}
			x.writeHeader(reply)
		}
		write := func() error {
			_, err := x.w.Write(data)
			return err
		}
		switch {
		case len(data) == 0:
			return nil
		case len(data) < steadySize/4: // one TLS record, header and all
			return write()
		}
		return x.conn.Batched(write)
	})
	if err != nil && !errors.Is(err, io.EOF) {
		return &engine.Error{Status: http.StatusBadGateway, Message: "the reply broke off", Cause: err}
	}
	return nil
}

func (x *exchange) writeHeader(reply *http.Response) {
	for _, key := range engine.HopHeaders {
		delete(reply.Header, key)
	}
	maps.Copy(x.w.Header(), reply.Header)
	x.status = reply.StatusCode
	x.w.WriteHeader(x.status)
}
