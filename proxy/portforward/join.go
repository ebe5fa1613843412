package portforward

import (
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	"dockgate/internal/budget"
	"dockgate/proxy/api"
	"dockgate/proxy/helper"
	"dockgate/proxy/portforward/wire"
)

const (
	// linger is how long a client has to read the end of the data. Closing a socket with unread input
	// resets it, which could lose that end.
	linger = 10 * time.Second
	// orphanTime is how long a container has to read what a client sent before it left.
	orphanTime = time.Minute
)

// Stream is the way to the far end: a helper's stream, or a [directStream].
type Stream interface {
	io.ReadWriteCloser
	CloseWrite() error
	// Wait, after the end of the reading, blocks until the far end has got all the data or takes no more.
	Wait(result any) error
}

// streamMemory is what one stream counts against its user: the most that it holds when both ends stall.
const streamMemory = helper.StreamMemory + 2*copySize

// Carry makes plan switch protocols, and join its client to the stream that open returns. The
// context that open gets ends with the request, or when end is called. purpose names the stream in a refusal.
func Carry(plan *api.Plan, purpose string, open func(ctx context.Context, end func()) (Stream, error)) {
	var stream Stream
	plan.Serve = func(client api.Client) error { return join(client, stream) }
	plan.Call = func(ctx context.Context) (*http.Response, error) {
		_, err := budget.Reserve(ctx, budget.Memory, streamMemory, purpose) // the end of the request releases it
		if err != nil {
			return nil, err
		}
		ctx, end := context.WithCancel(ctx)
		stream, err = open(ctx, end)
		if err != nil {
			end()
			return nil, err
		}
		return &http.Response{
			Proto: "HTTP/1.1", Status: "101 Switching Protocols", StatusCode: http.StatusSwitchingProtocols,
			Header: wire.UpgradeHeader(), Body: endingBody(end),
		}, nil
	}
}

// join copies both ways until both have ended. Unlike with an attach, the end of the container's
// data leaves the client free to go on sending.
func join(client api.Client, stream Stream) error {
	defer client.Close()
	go func() {
		<-client.Closed()
		_ = stream.Close()
	}()
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		send(stream, client)
	}()
	whole := copyAll(client, stream) == nil && client.CloseWrite() == nil && stream.Wait(nil) == nil
	if whole {
		_ = client.SetReadDeadline(time.Now().Add(linger)) // it fails only if the reading has ended
	} else {
		_ = client.Close()
	}
	<-sent
	return nil // the stream has no way to report an error
}

// send carries the client's data, and ends the stream if the client's connection breaks.
func send(stream Stream, client api.Client) {
	err := copyAll(lenientWriter{stream}, client)
	// Some clients half-close the socket under TLS without telling TLS.
	if err != nil && !errors.Is(err, io.ErrUnexpectedEOF) {
		_ = stream.Close()
		return
	}
	_ = stream.CloseWrite() // if this fails, so does the other direction
	go func() {             // it ends with the client's connection
		client.AwaitHangUp()
		select {
		case <-time.After(orphanTime):
			_ = client.Close()
		case <-client.Closed():
		}
	}()
}

// lenientWriter drops what cannot be written: a program that has stopped reading may have answered.
type lenientWriter struct{ io.Writer }

func (w lenientWriter) Write(p []byte) (int, error) {
	_, _ = w.Writer.Write(p)
	return len(p), nil
}

// endingBody is an empty body whose Close calls it.
type endingBody func()

func (endingBody) Read([]byte) (int, error) { return 0, io.EOF }

func (end endingBody) Close() error {
	end()
	return nil
}
