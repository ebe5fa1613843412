package yamlfile

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// excludeWriters takes a read lease, which makes writers wait until file is closed. It is false if
// one has the file open already. Where there are no leases, as on another account's file for all
// but root, writers go unnoticed.
func excludeWriters(file *os.File) bool {
	if _, err := unix.FcntlInt(file.Fd(), unix.F_SETLEASE, unix.F_RDLCK); !errors.Is(err, unix.EAGAIN) {
		return true
	}
	var system unix.Statfs_t
	if unix.Fstatfs(int(file.Fd()), &system) != nil {
		return false
	}
	switch uint32(system.Type) { //nolint:gosec // The magic numbers have 32 bits.
	case unix.NFS_SUPER_MAGIC, unix.CIFS_SUPER_MAGIC, unix.SMB2_SUPER_MAGIC:
		return true // these refuse a lease on any file that the server has not delegated
	}
	return false
}
