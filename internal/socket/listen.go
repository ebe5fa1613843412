package socket

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"syscall"
)

// MaxPath is the longest path that a unix socket can have on every platform.
const MaxPath = 103

// Listen makes a unix socket with the given permissions. It replaces a socket that a crash left
// behind, and nothing else: not one that is in use, nor another kind of file. If the process
// has inherited that socket, it is used as it is.
func Listen(path string, mode fs.FileMode) (*net.UnixListener, error) {
	if len(path) > MaxPath {
		return nil, fmt.Errorf("%s: the path of a socket may have at most %d bytes", path, MaxPath)
	}
	if listener, ok := takeInherited("unix", path).(*net.UnixListener); ok {
		return listener, os.Chmod(path, mode)
	}
	if err := removeStale(path); err != nil {
		return nil, err
	}
	config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) error {
		// On Linux the file starts with this mode, so that no umask leaves it open for a moment.
		return raw.Control(func(fd uintptr) { _ = syscall.Fchmod(int(fd), 0o600) })
	}}
	listener, err := config.Listen(context.Background(), "unix", path)
	if err != nil {
		return nil, err
	}
	if err := os.Chmod(path, mode); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener.(*net.UnixListener), nil
}

func removeStale(path string) error {
	switch info, err := os.Lstat(path); {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case info.Mode().Type() != fs.ModeSocket:
		return fmt.Errorf("%s exists and is not a socket", path)
	}
	switch conn, err := net.Dial("unix", path); {
	case err == nil:
		return errors.Join(fmt.Errorf("another program is already serving at %s", path), conn.Close())
	case !errors.Is(err, syscall.ECONNREFUSED):
		return err
	}
	return os.Remove(path)
}
