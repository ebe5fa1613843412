package helper

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-yamux/v5"
)

const (
	// window is how much may be sent on a stream before its reader has taken any.
	window = 256 << 10
	// StreamMemory is the most that a stream holds for a reader that has stalled, at each end, as
	// buffers are rounded up. Whoever opens a stream for a user counts it against that user's memory.
	StreamMemory = 2*window + maxRecord
)

// The session keeps each write apart until it is read, so a window full of single bytes would take
// thirty times its size. A Stream therefore sends records, and pads the short ones: a record is the
// length of its data in two bytes, any padding, and the data.
const (
	recordHeader = 2
	minRecord    = 128
	maxRecord    = 64<<10 - 12 // one frame of the session
)

var recordBuffers = sync.Pool{New: func() any { return new([maxRecord]byte) }}

func padding(length int) int { return max(0, minRecord-recordHeader-length) }

// sessionConfig is for both ends. Each gives up on a peer that does not answer its pings, which
// ends a helper even if the daemon never closes its input.
func sessionConfig() *yamux.Config {
	config := yamux.DefaultConfig()
	config.InitialStreamWindowSize = window
	config.MaxStreamWindowSize = window
	config.MaxIncomingStreams = math.MaxUint32 // the gateway limits its users
	config.KeepAliveInterval = 15 * time.Second
	config.ConnectionWriteTimeout = 30 * time.Second
	config.LogOutput = io.Discard
	return config
}

// Stream carries the bytes of one request between the gateway and its [Handler], in both
// directions. One that stalls holds up no other. One goroutine may read it while another writes.
//
// It is two streams of the session, opened one after the other. The first carries the request and
// the result, and so tells each end that the other has finished, even while the second is stalled.
type Stream struct {
	control, data *yamux.Stream
	cancel        context.CancelFunc
	unread        int             // of the record that is being read
	skipped       [minRecord]byte // takes its header and padding
}

// outcome is what a handler returned.
type outcome struct {
	Result json.RawMessage `json:",omitempty"`
	Error  string          `json:",omitempty"`
}

// Read returns [io.EOF] only after the other end has sent everything. A stream that broke gives another error.
func (s *Stream) Read(p []byte) (int, error) {
	if s.unread == 0 {
		if _, err := io.ReadFull(s.data, s.skipped[:recordHeader]); err != nil {
			return 0, err
		}
		s.unread = int(binary.BigEndian.Uint16(s.skipped[:]))
		if _, err := io.ReadFull(s.data, s.skipped[:padding(s.unread)]); err != nil {
			return 0, err
		}
	}
	n, err := s.data.Read(p[:min(len(p), s.unread)])
	s.unread -= n
	return n, err
}

func (s *Stream) Write(p []byte) (written int, err error) {
	record := recordBuffers.Get().(*[maxRecord]byte)
	defer recordBuffers.Put(record)
	for data := range slices.Chunk(p, maxRecord-recordHeader) {
		start := recordHeader + padding(len(data))
		binary.BigEndian.PutUint16(record[:], uint16(len(data)))
		clear(record[recordHeader:start])
		copy(record[start:], data)
		if _, err := s.data.Write(record[:start+len(data)]); err != nil {
			return written, err
		}
		written += len(data)
	}
	return written, nil
}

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
