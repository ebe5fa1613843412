package proxy

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"dockgate/engine/daemon"
)

// linger is how long a client has to read the end of a stream. Closing a socket with unread
// input resets it, which could lose that output.
const linger = 10 * time.Second

// hijackedClient reads first what the HTTP parser had buffered.
type hijackedClient struct {
	daemon.Duplex
	input io.Reader
}

func (h hijackedClient) Read(p []byte) (int, error) { return h.input.Read(p) }

// servedClient is an [api.Client].
type servedClient struct {
	daemon.Duplex
	conn *conn
}

func (s servedClient) Closed() <-chan struct{} { return s.conn.closed }
func (s servedClient) AwaitHangUp()            { s.conn.AwaitHangUp() }

func (s servedClient) Write(p []byte) (int, error) {
	if err := s.conn.send(s.Duplex, p); err != nil {
		return 0, err
	}
	return len(p), nil
}

// hijack takes the client's connection over, and sends it reply's header as it is.
// The caller closes the connection.
func (x *exchange) hijack(reply *http.Response) (daemon.Duplex, error) {
	client, buffered, err := http.NewResponseController(x.w).Hijack()
	if err != nil {
		return nil, err
	}
	x.status = reply.StatusCode
	early, _ := buffered.Peek(buffered.Reader.Buffered()) // cannot fail for what is buffered
	head := bytes.NewBufferString(fmt.Sprintf("%s %s\r\n", reply.Proto, reply.Status))
	_ = reply.Header.Write(head) // a Buffer takes everything
	head.WriteString("\r\n")
	if _, err := head.WriteTo(client); err != nil {
		return nil, errors.Join(err, client.Close())
	}
	return hijackedClient{client.(daemon.Duplex), io.MultiReader(bytes.NewReader(bytes.Clone(early)), client)}, nil
}

// join copies bytes both ways between the client and a connection that the daemon has taken
// over. The end of either side's data is passed on as a half-close.
func (x *exchange) join(reply *http.Response, upstream daemon.Duplex) error {
	client, err := x.hijack(reply)
	if err != nil {
		return err
	}
	clientGone := make(chan struct{})
	go func() {
		defer close(clientGone)
		err := pump(&x.usage.ledger, client, func(data []byte, _ bool) error {
			_, _ = upstream.Write(data) // a command that stops reading its input may still have output
			return nil
		})
		// Some clients half-close the socket under TLS without telling TLS.
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			_ = upstream.CloseWrite() // if this fails, so does the reading below
			x.conn.AwaitHangUp()
		}
		_ = upstream.Close()
	}()
	_ = pump(&x.usage.ledger, upstream, func(data []byte, _ bool) error { // the stream has no way to report an error
		return x.conn.send(client, data)
	})
	_ = errors.Join(upstream.Close(), client.CloseWrite(), x.conn.CloseWrite(), client.SetReadDeadline(time.Now().Add(linger)))
	<-clientGone
	_ = x.conn.Close() // both sides are done
	return nil
}
