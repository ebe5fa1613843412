package http1

import (
	"bufio"
	"errors"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
)

// recordSize is the most that TLS puts in one record. Up to that, a reply goes out in one write.
const recordSize = 16 << 10

var (
	scratch   = sync.Pool{New: func() any { return new([]byte) }}
	errClosed = errors.New("the connection ends with this reply")
)

// response is an [http.ResponseWriter]. The header goes out with the first Write or Flush.
type response struct {
	*Conn
	request *http.Request
	body    *requestBody
	header  http.Header

	status                  int
	remaining               int64 // of the Content-Length, or -1
	begun                   bool  // guarded by Conn.mu
	chunked, last, hijacked bool
	err                     error
}

func (c *Conn) newResponse(r *http.Request) *response {
	header := c.reply.header
	if header == nil {
		header = http.Header{}
	}
	c.reply = response{Conn: c, request: r, header: header, status: http.StatusOK}
	return &c.reply
}

func (w *response) Header() http.Header    { return w.header }
func (w *response) WriteHeader(status int) { w.status = status }
func (w *response) Flush()                 { _, _ = w.Write(nil) } // the next Write reports a failure

func (w *response) hasBody() bool {
	return w.request.Method != http.MethodHead && w.status != http.StatusNoContent && w.status != http.StatusNotModified
}

func (w *response) sayContinue() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.begun {
		_, _ = io.WriteString(w.conn, "HTTP/1.1 100 Continue\r\n\r\n") // the read that follows reports a failure
	}
}

func (w *response) begin() (first bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	first = !w.begun
	w.begun = true
	return first
}

func (w *response) appendHead(out []byte) []byte {
	w.remaining = -1
	if length := w.header["Content-Length"]; len(length) > 0 {
		w.remaining, w.err = strconv.ParseInt(length[0], 10, 64)
	}
	modern := w.request.ProtoAtLeast(1, 1)
	w.chunked = w.remaining < 0 && w.hasBody() && modern
	w.last = !modern || w.request.Close || w.body.unread() || w.header["Connection"] != nil || w.Closing.Load()
	delete(w.header, "Connection")

	out = append(strconv.AppendInt(append(out, "HTTP/1.1 "...), int64(w.status), 10), ' ')
	out = append(append(out, http.StatusText(w.status)...), "\r\n"...)
	for name, values := range w.header {
		for _, value := range values {
			if strings.IndexByte(value, '\n') < 0 && strings.IndexByte(value, '\r') < 0 {
				out = append(append(append(append(out, name...), ": "...), value...), "\r\n"...)
			}
		}
	}
	if w.chunked {
		out = append(out, "Transfer-Encoding: chunked\r\n"...)
	}
	if w.last {
		out = append(out, "Connection: close\r\n"...)
	}
	return append(out, "\r\n"...)
}

func (w *response) Write(data []byte) (int, error) {
	buffer := scratch.Get().(*[]byte)
	out := (*buffer)[:0]
	size := len(data)
	if w.begin() {
		out = w.appendHead(out)
	}
	switch {
	case !w.hasBody():
		data = nil
	case w.chunked && size > 0:
		out = append(strconv.AppendInt(out, int64(size), 16), "\r\n"...)
	case w.remaining >= 0:
		w.remaining -= int64(size)
		if w.remaining < 0 {
			w.err = http.ErrContentLength
		}
	}
	if len(data) > recordSize {
		w.send(out)
		w.send(data)
		out = out[:0]
		data = nil
	}
	out = append(out, data...)
	if w.chunked && size > 0 {
		out = append(out, "\r\n"...)
	}
	w.send(out)
	*buffer = out
	scratch.Put(buffer)
	if w.err != nil {
		return 0, w.err
	}
	return size, nil
}

func (w *response) send(data []byte) {
	if w.err == nil && len(data) > 0 {
		_, w.err = w.conn.Write(data)
	}
}

func (w *response) finish() error {
	if !w.begun { // only this goroutine sets it
		if w.hasBody() && w.header["Content-Length"] == nil {
			w.header["Content-Length"] = []string{"0"}
		}
		w.Flush()
	}
	if w.chunked {
		w.send([]byte("0\r\n\r\n"))
	}
	if w.err == nil && (w.last || w.remaining > 0 && w.hasBody()) {
		return errClosed
	}
	return w.err
}

// Hijack implements [http.Hijacker]. The result has no Writer.
func (w *response) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	if w.body.unread() || !w.begin() {
		return nil, nil, errors.New("cannot take over a connection in the middle of a message")
	}
	w.stopWatch()
	w.hijacked = true
	return w.conn, &bufio.ReadWriter{Reader: w.in}, nil
}
