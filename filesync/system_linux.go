package filesync

import (
	"errors"
	"io/fs"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const clockTick = 11 * time.Millisecond

func identity(info fs.FileInfo) (change int64, inode uint64) {
	stat := info.Sys().(*syscall.Stat_t)
	return stat.Ctim.Nano(), stat.Ino
}

func owner(info fs.FileInfo) (uid, gid int) {
	stat := info.Sys().(*syscall.Stat_t)
	return int(stat.Uid), int(stat.Gid)
}

// renameAtomically renames without replacing, or exchanges the two names. It returns
// errors.ErrUnsupported where the file system can do neither.
func (f *folder) renameAtomically(from, to string, exchange bool) error {
	if f.file == nil {
		file, err := f.Open(".")
		if err != nil {
			return err
		}
		f.file = file
	}
	flags := uint(unix.RENAME_NOREPLACE)
	if exchange {
		flags = unix.RENAME_EXCHANGE
	}
	fd := int(f.file.Fd())
	err := unix.Renameat2(fd, from, fd, to, flags)
	if errors.Is(err, unix.EINVAL) {
		return errors.ErrUnsupported
	}
	return os.NewSyscallError("rename", err)
}
