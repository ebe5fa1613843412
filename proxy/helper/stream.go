package helper

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"time"

	"github.com/libp2p/go-yamux/v5"
)

// Window is the most that a stream holds for a reader that has stalled, at each end. Whoever opens
// a stream for a user counts it against that user's memory.
const Window = 512 << 10

// sessionConfig is for both ends. Each gives up on a peer that does not answer its pings, which
// ends a helper even if the daemon never closes its input.
func sessionConfig() *yamux.Config {
	config := yamux.DefaultConfig()
	config.InitialStreamWindowSize = Window
	config.MaxStreamWindowSize = Window
	config.MaxIncomingStreams = math.MaxUint32 // the gateway limits its users
	config.KeepAliveInterval = 15 * time.Second
	config.ConnectionWriteTimeout = 30 * time.Second
	config.LogOutput = io.Discard
	return config
}

// Stream carries the bytes of one request between the gateway and its [Handler], in both
// directions. One that stalls holds up no other.
//
// It is two streams of the session, opened one after the other. The first carries the request and
// the result, and so tells each end that the other has finished, even while the second is stalled.
type Stream struct {
	control, data *yamux.Stream
	cancel        context.CancelFunc
}

// outcome is what a handler returned.
type outcome struct {
	Result json.RawMessage `json:",omitempty"`
	Error  string          `json:",omitempty"`
}

// Read returns [io.EOF] only after the other end has sent everything. A stream that broke gives another error.
func (s *Stream) Read(p []byte) (int, error) { return s.data.Read(p) }

func (s *Stream) Write(p []byte) (int, error) { return s.data.Write(p) }

// CloseWrite tells the other end that no more will be sent.
func (s *Stream) CloseWrite() error { return s.data.CloseWrite() }

// Wait blocks until the handler has returned, and gives its error or decodes its result into
// result, unless that is nil. It is for the gateway's end, and is called at most once.
func (s *Stream) Wait(result any) error {
	var end outcome
	if err := json.NewDecoder(s.control).Decode(&end); err != nil {
		return fmt.Errorf("the helper gave no result: %w", err)
	}
	if end.Error != "" {
		return &JobError{Message: end.Error}
	}
	if result == nil {
		return nil
	}
	return json.Unmarshal(end.Result, result)
}

// Close ends the stream at once, and cancels its handler. To be sure that the handler has read
// everything, call CloseWrite and Wait first. Close may be called more than once.
func (s *Stream) Close() error {
	s.cancel()
	return errors.Join(s.data.Reset(), s.control.Reset())
}

// JobError is the error that a [Handler] returned, as opposed to a failure to reach it.
type JobError struct{ Message string }

func (e *JobError) Error() string { return e.Message }
