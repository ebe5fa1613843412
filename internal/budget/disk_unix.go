//go:build unix

package budget

import "golang.org/x/sys/unix"

// freeSpace returns how many bytes are free on the file system of dir.
func freeSpace(dir string) (free int64, known bool) {
	var disk unix.Statfs_t
	err := unix.Statfs(dir, &disk)
	return int64(disk.Bavail) * int64(disk.Bsize), err == nil //nolint:unconvert // The types differ between platforms.
}
