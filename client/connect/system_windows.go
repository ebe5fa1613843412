package connect

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"

	"github.com/Microsoft/go-winio"
	"golang.org/x/sys/windows"
)

const pipePrefix = `\\.\pipe\`

// defaultSocket names a pipe after the folder, as all users of a machine share the names of pipes.
func defaultSocket(dir string) string {
	sum := sha256.Sum256([]byte(dir))
	return fmt.Sprintf("%sdockgate-%x", pipePrefix, sum[:6])
}

func privateSocket(id string) string { return pipePrefix + "dockgate-" + id }

// absoluteSocket reads the flag --socket.
func absoluteSocket(path string) (string, error) {
	path = filepath.FromSlash(path)
	if !strings.HasPrefix(path, pipePrefix) {
		return "", fmt.Errorf("%s is not a named pipe, such as %sdockgate", path, pipePrefix)
	}
	return path, nil
}

// hostOf returns the DOCKER_HOST of a pipe.
func hostOf(path string) string { return "npipe://" + filepath.ToSlash(path) }

// listen makes a pipe that only the user can open. Message mode lets it carry a half-close.
func listen(path string) (net.Listener, error) {
	user, err := windows.GetCurrentProcessToken().GetTokenUser()
	if err != nil {
		return nil, err
	}
	return winio.ListenPipe(path, &winio.PipeConfig{
		SecurityDescriptor: "D:P(A;;GA;;;" + user.User.Sid.String() + ")",
		MessageMode:        true, InputBufferSize: 64 << 10, OutputBufferSize: 64 << 10,
	})
}

func dialSocket(ctx context.Context, path string) (net.Conn, error) {
	return winio.DialPipeContext(ctx, path)
}

// openTerminalOf finds none: a process cannot write to another's console.
func openTerminalOf(*net.UnixConn) *os.File { return nil }
