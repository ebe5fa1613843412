//go:build !linux && !darwin

package filesync

import "io/fs"

// identity has only the time of the last write to go by.
func identity(info fs.FileInfo) (change int64, inode uint64) { return info.ModTime().UnixNano(), 0 }
