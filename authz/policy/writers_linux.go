package policy

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// openForWriting asks the kernel, which refuses a read lease on such a file. Where it gives no
// leases, as on another account's file or over NFS, the answer is no.
func openForWriting(path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false // reading it reports that
	}
	defer file.Close() // which ends the lease
	_, err = unix.FcntlInt(file.Fd(), unix.F_SETLEASE, unix.F_RDLCK)
	return errors.Is(err, unix.EAGAIN)
}
