package helper

import (
	"os"

	"golang.org/x/sys/unix"
)

// growPipes lets standard input and output hold a whole window, so that the helper does not wake
// for each 4 KiB that the container's runtime copies. With the usual size it is only slower.
func growPipes() {
	for _, pipe := range []*os.File{os.Stdin, os.Stdout} {
		_, _ = unix.FcntlInt(pipe.Fd(), unix.F_SETPIPE_SZ, 2*window)
	}
}
