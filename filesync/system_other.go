//go:build !linux

package filesync

import (
	"errors"
	"io/fs"
	"time"
)

const clockTick = 20 * time.Millisecond

// owner is needed only by the mirror end, which runs on Linux.
func owner(fs.FileInfo) (uid, gid int) { return -1, -1 }

func (*folder) renameAtomically(_, _ string, _ bool) error { return errors.ErrUnsupported }

func newNotifier(w *watcher) (notifier, error) { return newPortableNotifier(w) }
