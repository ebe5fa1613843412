// Package progress reads and writes the lines of JSON in which the daemon reports on a build, a
// pull, a push or a load.
package progress

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"sync"
	"time"

	"dockgate/engine"
)

// Message is one line.
type Message struct {
	Stream      string          `json:"stream,omitempty"`
	Status      string          `json:"status,omitempty"`
	ID          string          `json:"id,omitempty"`
	Aux         json.RawMessage `json:"aux,omitempty"`
	ErrorDetail *Detail         `json:"errorDetail,omitempty"`
	Error       string          `json:"error,omitempty"`

	// Raw is the line as it was read, with the fields that are not above.
	Raw []byte `json:"-"`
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

// Output is a reply while it is being written.
type Output struct {
	pipe  *io.PipeWriter
	begin func()
}

func (o *Output) Write(p []byte) (int, error) {
	o.begin()
	return o.pipe.Write(p)
}

// errStalled ends a reply whose client has stopped reading it.
var errStalled = errors.New("the client has stopped reading the progress")

// WriteSoon is Write for a pull or push, which others may be waiting for. If the client takes
// longer than a minute, the write fails and the reply breaks off.
func (o *Output) WriteSoon(p []byte) error {
	defer time.AfterFunc(time.Minute, func() { o.pipe.CloseWithError(errStalled) }).Stop()
	_, err := o.Write(p)
	return err
}

// A write fails only once the client has left, which ends the work's context as well.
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
	first := make(chan error, 1)
	done := make(chan struct{})
	var once sync.Once
	out := &Output{pipe: writer, begin: func() { once.Do(func() { first <- nil }) }}
	go func() {
		defer close(done)
		err := func() (err error) {
			defer engine.Contain(&err)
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
	header := http.Header{"Content-Type": {"application/json"}}
	return &http.Response{StatusCode: http.StatusOK, Header: header, Body: body, ContentLength: -1}, nil
}

type streamBody struct {
	io.Reader
	end func()
}

func (s streamBody) Close() error {
	s.end()
	return nil
}

// Each reads the daemon's progress to its end, and closes it.
func Each(reply *http.Response, handle func(*Message) error) error {
	defer reply.Body.Close()
	lines := bufio.NewScanner(reply.Body)
	lines.Buffer(nil, engine.MaxBody)
	lines.Split(func(data []byte, atEOF bool) (int, []byte, error) {
		length, _, err := bufio.ScanLines(data, atEOF)
		if length == 0 {
			return 0, nil, err
		}
		return length, data[:length], err // with its line ending, as the daemon wrote it
	})
	for lines.Scan() {
		m := &Message{Raw: []byte(lines.Text())}
		if json.Unmarshal(m.Raw, m) != nil {
			continue // a blank line, or the last part of a stream that broke off
		}
		if err := handle(m); err != nil {
			return err
		}
	}
	if lines.Err() != nil {
		return &engine.Error{Status: http.StatusBadGateway, Message: "the Docker daemon's reply broke off", Cause: lines.Err()}
	}
	return nil
}

// Follow is [Each], except that a line which reports a failure becomes the error.
func Follow(reply *http.Response, handle func(*Message) error) error {
	return Each(reply, func(m *Message) error {
		if m.ErrorDetail != nil {
			return engine.Errorf(http.StatusInternalServerError, "%s", cmp.Or(m.ErrorDetail.Message, m.Error))
		}
		return handle(m)
	})
}
