package portforward

import (
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"syscall"
)

// ownNetwork identifies this process's network namespace among those of all machines. It is empty if that is not known.
var ownNetwork = sync.OnceValue(func() string {
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return ""
	}
	namespace, err := os.Readlink("/proc/self/ns/net")
	if err != nil {
		return ""
	}
	return strings.TrimSpace(string(boot)) + " " + namespace
})

// directStream is the gateway's own connection to a port. It spares the daemon the copying of the
// data, and ends as a helper's stream does.
type directStream struct {
	conn *net.TCPConn
	// finished is closed, by finish, once nothing more can be sent.
	finished chan struct{}
	finish   func()
}

func newDirectStream(conn *net.TCPConn) *directStream {
	finished := make(chan struct{})
	return &directStream{conn: conn, finished: finished, finish: sync.OnceFunc(func() { close(finished) })}
}

// Read takes a reset for the end of the data, so that what came before it is still delivered.
func (d *directStream) Read(p []byte) (int, error) {
	n, err := d.conn.Read(p)
	if errors.Is(err, syscall.ECONNRESET) {
		d.finish()
		return n, io.EOF
	}
	return n, err
}

func (d *directStream) Write(p []byte) (int, error) {
	n, err := d.conn.Write(p)
	if err != nil {
		d.finish()
	}
	return n, err
}

func (d *directStream) CloseWrite() error {
	defer d.finish()
	return d.conn.CloseWrite()
}

func (d *directStream) Close() error {
	defer d.finish()
	return d.conn.Close()
}

func (d *directStream) Wait(any) error {
	<-d.finished
	return nil
}
