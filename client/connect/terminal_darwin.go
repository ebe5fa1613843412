package connect

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// terminalOfPeer returns the path of the peer's controlling terminal, or "".
func terminalOfPeer(socket int) string {
	pid, err := unix.GetsockoptInt(socket, unix.SOL_LOCAL, unix.LOCAL_PEERPID)
	if err != nil {
		return ""
	}
	process, err := unix.SysctlKinfoProc("kern.proc.pid", pid)
	if err != nil || process.Eproc.Tdev == -1 {
		return ""
	}
	return fmt.Sprintf("/dev/ttys%03d", unix.Minor(uint64(process.Eproc.Tdev)))
}
