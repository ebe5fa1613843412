package filesync

import (
	"io/fs"
	"syscall"
)

func identity(info fs.FileInfo) (change int64, inode uint64) {
	stat := info.Sys().(*syscall.Stat_t)
	return stat.Ctimespec.Nano(), stat.Ino
}
