package proxy

import (
	"errors"
	"io"
	"maps"
	"net/http"
	"strconv"

	"dockgate/engine"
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
	err := pump(&x.usage.ledger, source, func(data []byte, last bool) error {
		if x.status == 0 {
			if last && len(data) > 0 && reply.ContentLength < 0 {
				reply.Header["Content-Length"] = []string{strconv.Itoa(len(data))} // saves the closing chunk
			}
			x.writeHeader(reply)
		}
		return x.conn.send(x.w, data)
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

func (x *exchange) writeHeader(reply *http.Response) {
	for _, key := range engine.HopHeaders {
		delete(reply.Header, key)
	}
	maps.Copy(x.w.Header(), reply.Header)
	x.status = reply.StatusCode
	x.w.WriteHeader(x.status)
}
