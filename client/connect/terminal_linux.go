package connect

import (
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// terminalOfPeer returns the path of the peer's standard error if that is a terminal, or else "".
func terminalOfPeer(socket int) string {
	peer, err := unix.GetsockoptUcred(socket, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return ""
	}
	path := "/proc/" + strconv.Itoa(int(peer.Pid)) + "/fd/2"
	target, _ := os.Readlink(path) // empty after a failure
	if !strings.HasPrefix(target, "/dev/pts/") && !strings.HasPrefix(target, "/dev/tty") {
		return ""
	}
	return path
}
