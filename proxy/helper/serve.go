package helper

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"os"
	"time"

	"github.com/libp2p/go-yamux/v5"
)

// Serve is the helper's main function. It serves the gateway's requests for job on standard input
// and output, and returns when the gateway is gone.
func Serve(job *Job) error {
	growPipes()
	return serve(job, standardStreams{})
}

func serve(job *Job, gateway net.Conn) error {
	config := sessionConfig()
	config.AcceptBacklog *= 16 // streams that the gateway has given up on count here, and not there
	session, err := yamux.Server(gateway, config, nil)
	if err != nil {
		return err
	}
	for {
		stream, ok := accept(session)
		if !ok {
			return nil
		}
		if stream.data.StreamID() != stream.control.StreamID()+2 || stream.control.StreamID()%4 != 1 {
			return errors.New("half of a stream was lost, so one request could get another's data")
		}
		go stream.handle(job.Run)
	}
}

// accept reports false once the session has ended.
func accept(session *yamux.Session) (*Stream, bool) {
	control, err := session.AcceptStream()
	if err != nil {
		return nil, false
	}
	data, err := session.AcceptStream()
	return &Stream{control: control, data: data}, err == nil
}

// handle runs the handler for the stream's request. A write fails here only if the gateway has left.
func (s *Stream) handle(run Handler) {
	var ctx context.Context
	ctx, s.cancel = context.WithCancel(context.Background())
	defer s.Close()
	var request json.RawMessage
	if json.NewDecoder(s.control).Decode(&request) != nil {
		return
	}
	go func() {
		_, _ = io.Copy(io.Discard, s.control)
		s.cancel()
	}()

	var end outcome
	result, err := run(ctx, request, s)
	if err == nil {
		end.Result, err = json.Marshal(result)
	}
	if err == nil {
		_ = s.data.CloseWrite()
	} else {
		end.Error = err.Error()
	}
	_ = json.NewEncoder(s.control).Encode(end)
	_ = s.control.CloseWrite() // after which Close discards nothing that the gateway has yet to read
}

// standardStreams is standard input and output as a connection. It needs no deadlines, as the
// process exits when the session ends.
type standardStreams struct{}

func (standardStreams) Read(p []byte) (int, error)       { return os.Stdin.Read(p) }
func (standardStreams) Write(p []byte) (int, error)      { return os.Stdout.Write(p) }
func (standardStreams) Close() error                     { return os.Stdout.Close() }
func (standardStreams) LocalAddr() net.Addr              { return &net.UnixAddr{} }
func (standardStreams) RemoteAddr() net.Addr             { return &net.UnixAddr{} }
func (standardStreams) SetDeadline(time.Time) error      { return nil }
func (standardStreams) SetReadDeadline(time.Time) error  { return nil }
func (standardStreams) SetWriteDeadline(time.Time) error { return nil }
