package builder

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"sync"

	"dockgate/engine"
)

// Message is one line of the reply to POST /build.
type Message struct {
	Stream      string          `json:"stream,omitempty"`
	ID          string          `json:"id,omitempty"`
	Aux         json.RawMessage `json:"aux,omitempty"`
	ErrorDetail *Detail         `json:"errorDetail,omitempty"`
	Error       string          `json:"error,omitempty"`
}

// Detail is the part of a [Message] that reports a failure.
type Detail struct {
	Code    int    `json:"code,omitempty"`
	Message string `json:"message"`
}

// Line is the message as the daemon would send it.
func (m *Message) Line() []byte {
	line, _ := json.Marshal(m) // Aux is valid JSON
	return append(line, "\r\n"...)
}

// Output is the reply to POST /build while it is being written.
type Output struct {
	pipe  *io.PipeWriter
	begin func()
}

func (o *Output) Write(p []byte) (int, error) {
	o.begin()
	return o.pipe.Write(p)
}

// A write fails only once the client has left, which ends the build's context as well.
func (o *Output) send(m *Message) { _, _ = o.Write(m.Line()) }

// Print sends text for the user.
func (o *Output) Print(text string) { o.send(&Message{Stream: text}) }

// Aux sends a value for the client.
func (o *Output) Aux(id string, value any) {
	data, _ := json.Marshal(value) // bytes and strings always encode
	o.send(&Message{ID: id, Aux: data})
}

// Stream makes a reply of what work writes. As with the daemon, a failure before the first write
// is an HTTP error, and a later one is the last message. Closing the reply's body cancels the
// work and waits for it.
func Stream(ctx context.Context, work func(context.Context, *Output) error) (*http.Response, error) {
	reader, writer := io.Pipe()
	ctx, cancel := context.WithCancel(ctx)
	first, done := make(chan error, 1), make(chan struct{})
	var once sync.Once
	out := &Output{pipe: writer, begin: func() { once.Do(func() { first <- nil }) }}
	go func() {
		defer close(done)
		err := func() (err error) {
			defer Contain(&err)
			return work(ctx, out)
		}()
		once.Do(func() { first <- err })
		if err != nil {
			text := engine.AsError(err).Message
			out.send(&Message{Error: text, ErrorDetail: &Detail{Message: text}})
		}
		_ = writer.Close() // never fails
	}()
	body := streamBody{reader, func() {
		cancel()
		_ = reader.Close() // never fails
		<-done
	}}
	if err := <-first; err != nil {
		body.end()
		return nil, err
	}
	return &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {"application/json"}}, Body: body, ContentLength: -1}, nil
}

type streamBody struct {
	io.Reader
	end func()
}

func (s streamBody) Close() error {
	s.end()
	return nil
}

// DecodeParameter reads a parameter of POST /build that holds JSON, if it is there.
func DecodeParameter(r *engine.Request, key string, into any) error {
	if text := r.Query.Get(key); text != "" {
		if err := json.Unmarshal([]byte(text), into); err != nil {
			return Invalid("error reading %s: %v", key, err)
		}
	}
	return nil
}
