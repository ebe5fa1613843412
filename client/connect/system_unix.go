//go:build unix

package connect

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"syscall"

	"dockgate/internal/socket"
)

func defaultSocket(dir string) string { return filepath.Join(dir, "docker.sock") }

// privateSocket is not in the home, whose path can be too long for a socket.
func privateSocket(id string) string { return filepath.Join(os.TempDir(), "dockgate-"+id+".sock") }

// absoluteSocket reads the flag --socket.
func absoluteSocket(path string) (string, error) { return filepath.Abs(path) }

// hostOf returns the DOCKER_HOST of a socket.
func hostOf(path string) string { return "unix://" + path }

// listen makes a socket that only the user can open.
func listen(path string) (net.Listener, error) { return socket.Listen(path, 0o600) }

func dialSocket(ctx context.Context, path string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "unix", path)
}

// openTerminalOf returns the terminal of the program at the other end, or nil.
func openTerminalOf(conn *net.UnixConn) (terminal *os.File) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil
	}
	_ = raw.Control(func(fd uintptr) { // after a failure there is no terminal
		if path := terminalOfPeer(int(fd)); path != "" {
			terminal, _ = os.OpenFile(path, os.O_WRONLY|syscall.O_NOCTTY, 0)
		}
	})
	return terminal
}
