package filesync

import (
	"crypto/sha256"
	"errors"
	"hash"
	"io/fs"
	"time"
)

type kind uint8

const (
	kindNone kind = iota
	kindFile
	kindDir
	kindLink
	// kindBlocked is a device, a socket, a pipe or something that cannot be read. Such a path, and
	// all below it, is left alone on both sides.
	kindBlocked
)

// entry is what one side holds at a path. The size, times and inode stand for a file's content:
// they are compared only with earlier ones of the same side, so the two clocks need not agree.
type entry struct {
	kind    kind
	mode    fs.FileMode // permission bits only
	size    int64
	modTime int64
	change  int64
	inode   uint64
	target  string // of a link; for kindBlocked, the reason
}

func entryOf(info fs.FileInfo) entry {
	switch {
	case info.IsDir():
		return entry{kind: kindDir, mode: info.Mode().Perm()}
	case info.Mode().IsRegular():
		e := entry{kind: kindFile, mode: info.Mode().Perm(), size: info.Size(), modTime: info.ModTime().UnixNano()}
		e.change, e.inode = identity(info)
		return e
	case info.Mode()&fs.ModeSymlink != 0:
		return entry{kind: kindLink}
	}
	return blocked(errors.New("it is a device, a socket or a pipe"))
}

func blocked(reason error) entry { return entry{kind: kindBlocked, target: reason.Error()} }

// same reports whether nothing that is synchronized differs between two entries of one side.
func (e entry) same(other entry) bool {
	return e == other || e.kind == kindDir && other.kind == kindDir
}

// sameData is like same, but overlooks what a rename, chmod or chown changes.
func (e entry) sameData(other entry) bool {
	e.change, e.mode = other.change, other.mode
	return e == other
}

// doubted returns an entry that no file has, so that the next comparison reads the content.
func (e entry) doubted() entry {
	e.change, e.modTime = -1, -1
	return e
}

func (e entry) executable() bool { return e.mode&0o100 != 0 }

// withExecutable lets everyone who may read also execute, or nobody.
func withExecutable(mode fs.FileMode, executable bool) fs.FileMode {
	if executable {
		return mode | mode&0o444>>2
	}
	return mode &^ 0o111
}

// unsettled returns how much longer a write could leave a file's time stamp as it is, because the
// file system's clock advances in ticks.
func unsettled(stamp int64) time.Duration {
	tick := clockTick
	if stamp%int64(time.Second) == 0 {
		tick = 2 * time.Second
	}
	age := time.Since(time.Unix(0, stamp))
	if age.Abs() >= tick {
		return 0
	}
	return tick - age
}

// digest identifies a file's content. The zero value stands for none.
type digest [16]byte

func digestOf(h hash.Hash) digest {
	var sum [sha256.Size]byte
	return digest(h.Sum(sum[:0]))
}
