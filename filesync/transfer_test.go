//go:build linux

package filesync

import (
	"os"
	"strings"
	"testing"
)

func TestBarriersCarryEveryKindOfChange(t *testing.T) {
	t.Parallel()
	for _, direction := range []string{"up", "down"} {
		t.Run(direction, func(t *testing.T) {
			t.Parallel()
			big := strings.Repeat("0123456789", 3*chunkSize/10)
			p := synced(t, "edit", "1", "gone", "2", "dir/a/b", "3", "tofile/x", "4", "todir", "5", "link", "->edit", "empty/", "")
			from, barrier := p.here, p.Upload
			if direction == "down" {
				from, barrier = p.there, p.Download
			}
			for _, name := range []string{"gone", "tofile", "todir", "link", "empty"} {
				must(t, os.RemoveAll(from+"/"+name))
			}
			must(t, os.Rename(from+"/dir", from+"/moved"))
			after := []string{"edit", "6", "tofile", "7", "todir/y", "8", "link", "->moved/a", "big", big,
				"zero", "", "new/", "", "\xff\n", "9"}
			write(t, from, after...)
			must(t, barrier(p.patience()))
			p.wantBoth(append(after, "moved/a/b", "3")...)
			if status := p.Status(); len(status.Conflicts)+len(status.Refused) > 0 || !status.Connected || status.Binds[0].Files != 13 {
				t.Errorf("status: %+v", status)
			}
		})
	}
}

func TestChangesTravelWithoutABarrier(t *testing.T) {
	t.Parallel()
	p := synced(t, "src/a", "1")
	write(t, p.here, "src/deep/b", "2")
	write(t, p.there, "src/a", "3")
	eventually(t, "both arrive", func() bool { return read(p.there+"/src/deep/b") == "2" && read(p.here+"/src/a") == "3" })
	must(t, os.Rename(p.here+"/src", p.here+"/lib"))
	eventually(t, "the rename arrives", func() bool { return read(p.there+"/lib/deep/b") == "2" })
	write(t, p.here, "lib/deep/b", "4")
	eventually(t, "the renamed folder is watched", func() bool { return read(p.there+"/lib/deep/b") == "4" })
}

func TestConflictKeepsBothVersions(t *testing.T) {
	t.Parallel()
	p := synced(t, "both", "0", "same", "0", "edited/here", "0", "edited/there", "0")
	p.offline(func() {
		must(t, os.RemoveAll(p.here+"/edited/there"))
		must(t, os.RemoveAll(p.there+"/edited/here"))
		write(t, p.here, "both", "mine", "same", "1", "new", "mine", "kind", "file", "edited/here", "1")
		write(t, p.there, "both", "theirs", "same", "1", "new", "theirs", "kind/x", "in a folder", "edited/there", "2")
	})
	p.wantBoth("both", "mine", "both.conflict", "theirs", "same", "1", "new", "mine", "new.conflict", "theirs",
		"kind", "file", "kind.conflict/x", "in a folder", "edited/here", "1", "edited/there", "2")

	p.restart()
	p.connect()
	p.sync()
	conflicts := p.Status().Conflicts
	if len(conflicts) != 3 || conflicts[0].Path != p.here+"/both" || read(conflicts[0].Copy) != "theirs" {
		t.Fatalf("conflicts: %+v", conflicts)
	}
	must(t, os.Remove(conflicts[0].Copy))
	p.sync()
	if left := p.Status().Conflicts; len(left) != 2 {
		t.Errorf("after one copy was deleted: %+v", left)
	}
}
