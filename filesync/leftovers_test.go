//go:build linux

package filesync

import (
	"os"
	"testing"
)

func TestWhatTheTrashCannotTakeStaysInSight(t *testing.T) {
	p := synced(t, "notes", "mine")
	write(t, p.state, "trash", "a file is in the way")
	write(t, p.there, "notes", "theirs")
	p.sync()
	p.sync()
	p.wantBoth("notes", "theirs", "notes.conflict", "mine")
}

func TestAnotherEndsTemporaryFileGoesOnceItIsOld(t *testing.T) {
	const name = tempPrefix + "000000-SANDBOX"
	p := synced(t, name, "half")
	want(t, p.here, name, "half")
	p.offline(func() { p.abandonedAfter = 0 })
	if _, err := os.Lstat(p.here + "/" + name); err == nil {
		t.Error("it is still there")
	}
}
