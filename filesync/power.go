package filesync

import (
	"crypto/sha256"
	"os"
)

// Waiting for the disk after each file would make a large transfer many times slower. So a power cut can
// undo the last writes on either side. This file keeps that from passing for somebody's change, which
// would damage the good copy too.

// currentBoot differs after each start of the mirror's machine.
func currentBoot() digest {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id") // the mirror end runs on Linux
	sum := sha256.New()
	sum.Write(id)
	return digestOf(sum)
}

// forgetLostUploads runs once the mirror has been listed after a start of its machine. It drops the record
// of each upload that is gone, or that differs without having been written since. The path is then
// new on both sides, so the local version is uploaded again and no other is lost.
func (s *session) forgetLostUploads() error {
	store := s.local.store
	if store.boot == s.boot {
		return nil
	}
	for _, p := range store.paths() {
		agreed, now := store.get(p), s.remote[p]
		if agreed.fromMirror || now.same(agreed.mirror) || s.tree.rootOf(p) == nil {
			continue
		}
		if now.kind != kindNone && (now.kind != kindFile || now.change > agreed.mirror.change) {
			continue // a container has changed it
		}
		var unknown record
		if now.size == 0 { // there is nothing to keep
			unknown.mirror = now
		}
		store.set(p, unknown)
		s.dirty[p] = struct{}{}
	}
	return store.useBoot(s.boot)
}

// isCutShort reports whether the file at p has lost its end since it was agreed, though nobody has written to it.
// The index alone cannot tell, as it may have seen the file in the middle of the write that was agreed.
func (t *tree) isCutShort(p string, agreed entry) bool {
	if !t.get(p).isCutShort(agreed) {
		return false
	}
	now, _, err := t.digest(p)
	return err != nil || now.isCutShort(agreed)
}

func (e entry) isCutShort(agreed entry) bool {
	sameFile := e.inode != 0 && e.inode == agreed.inode
	return sameFile && e.size < agreed.size && e.modTime == agreed.modTime && e.change <= agreed.change
}
