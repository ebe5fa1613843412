package connect

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"net"
	"net/http"
	"strings"

	"dockgate/proxy/portforward/wire"
)

// exchange sends a request on a connection, and returns the reply and the reader of all that follows its header.
func exchange(conn net.Conn, r *http.Request) (*http.Response, *bufio.Reader, error) {
	if err := r.Write(conn); err != nil {
		return nil, nil, err
	}
	limited := &io.LimitedReader{R: conn, N: maxHeader}
	in := bufio.NewReader(limited)
	reply, err := http.ReadResponse(in, r)
	limited.N = math.MaxInt64
	return reply, in, err
}

// hijack relays a call that may take the connection over. If it does, and the server's output ends,
// atEnd may write more before the client sees that end.
func (p *proxy) hijack(w http.ResponseWriter, r *http.Request, atEnd func(output io.Writer, reply http.Header)) error {
	ctx, cancel := context.WithCancel(p.life)
	defer cancel()
	server, err := p.link.take(r.Context())
	if err != nil {
		return p.link.unreachable(err)
	}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	if r.Header.Get("User-Agent") == "" {
		r.Header.Set("User-Agent", "") // or Go sends its own
	}
	reply, output, err := exchange(server, r)
	if err != nil {
		return p.link.unreachable(err)
	}
	defer func() {
		cancel() // or the Close would wait for the rest of the body
		_ = reply.Body.Close()
	}()
	if !takesOver(reply) {
		maps.Copy(w.Header(), reply.Header)
		w.WriteHeader(reply.StatusCode)
		_, _ = io.Copy(w, reply.Body) // nobody is left to tell
		return nil
	}
	conn, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return err
	}
	defer conn.Close()
	fmt.Fprintf(buffered, "HTTP/1.1 %s\r\n", reply.Status)
	_ = reply.Header.Write(buffered) // Flush reports a failure
	_, _ = buffered.WriteString("\r\n")
	if buffered.Flush() != nil {
		return nil // the client has left
	}
	input := io.MultiReader(io.LimitReader(buffered, int64(buffered.Reader.Buffered())), conn)
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		send(server, input)
		// Closing a socket with unread input resets it, which the client would see in place of the end.
		_, _ = io.Copy(io.Discard, input)
	}()
	if _, err := io.Copy(struct{ io.Writer }{conn}, output); err != nil && !errors.Is(err, io.ErrUnexpectedEOF) {
		return nil // the stream has no way to report it
	}
	atEnd(conn, reply.Header)
	if conn.(wire.Conn).CloseWrite() == nil {
		<-sent
	}
	return nil
}

// takesOver reports whether raw bytes follow. The daemon answers 200 to an attach that asks for no upgrade.
func takesOver(reply *http.Response) bool {
	raw := strings.HasPrefix(reply.Header.Get("Content-Type"), "application/vnd.docker.") && reply.ContentLength < 0
	return reply.StatusCode == http.StatusSwitchingProtocols || reply.StatusCode == http.StatusOK && raw && reply.TransferEncoding == nil
}

// send copies one direction and passes on its end. If the source breaks, it closes the destination.
// If the destination takes no more, what it has answered can still be read.
func send(to wire.Conn, from io.Reader) {
	buffer := make([]byte, 64<<10)
	for {
		n, err := from.Read(buffer)
		if n > 0 {
			if _, err := to.Write(buffer[:n]); err != nil {
				return
			}
		}
		if errors.Is(err, io.EOF) {
			_ = to.CloseWrite() // if this fails, so does the other direction
			return
		}
		if err != nil {
			_ = to.Close()
			return
		}
	}
}
