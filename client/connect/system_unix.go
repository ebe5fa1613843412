//go:build unix

package connect

import (
	"context"
	"net"
	"path/filepath"
	"syscall"

	"dockgate/internal/socket"
)

func defaultSocket(dir string) string { return filepath.Join(dir, "docker.sock") }

// absoluteSocket reads the flag --socket.
func absoluteSocket(path string) (string, error) { return filepath.Abs(path) }

// hostOf returns the DOCKER_HOST of a socket.
func hostOf(path string) string { return "unix://" + path }

// listen makes a socket that only the user can open.
func listen(path string) (net.Listener, error) { return socket.Listen(path, 0o600) }

func dialSocket(ctx context.Context, path string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "unix", path)
}

// detached makes a process outlive the terminal that started it.
func detached() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setsid: true} }
