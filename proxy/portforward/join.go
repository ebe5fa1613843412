package portforward

import (
	"errors"
	"io"
	"time"

	"dockgate/proxy/api"
)

const (
	// linger is how long a client has to read the end of the data. Closing a socket with unread input
	// resets it, which could lose that end.
	linger = 10 * time.Second
	// orphanTime is how long a container has to read what a client sent before it left.
	orphanTime = time.Minute
)

// portStream is the way to the container's port: a helper's stream, or a [directStream].
type portStream interface {
	io.ReadWriteCloser
	CloseWrite() error
	// Wait, after the end of the reading, blocks until the port has got all the data or takes no more.
	Wait(result any) error
}

// join copies both ways until both have ended. Unlike with an attach, the end of the container's
// data leaves the client free to go on sending.
func join(client api.Client, stream portStream) error {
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
func send(stream portStream, client api.Client) {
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
