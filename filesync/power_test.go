//go:build linux

package filesync

import (
	"io"
	"os"
	"testing"
)

// undo changes a file as a power cut would: its time stamps are no later than those on record.
func undo(t *testing.T, native, content string, agreed *entry) {
	t.Helper()
	must(t, os.WriteFile(native, []byte(content), 0o644))
	info, err := os.Lstat(native)
	must(t, err)
	now := entryOf(info)
	agreed.change, agreed.modTime = now.change, now.modTime
}

func TestUploadsThatTheServerLostAreSentAgain(t *testing.T) {
	t.Parallel()
	p := synced(t, "emptied", "whole", "older", "saved", "dir/gone", "new", "edited", "1", "deleted later", "2")
	write(t, p.there, "temporary", "3")
	p.sync()
	p.offline(func() {
		for name, left := range map[string]string{"/emptied": "", "/older": "before"} {
			path := FilesDir + p.here + name
			agreed := p.store.get(path)
			undo(t, p.there+name, left, &agreed.mirror)
			p.store.set(path, agreed)
		}
		must(t, os.RemoveAll(p.there+"/dir"))
		must(t, p.store.useBoot(digest{1}))

		// What containers do is followed as always.
		write(t, p.there, "edited", "by a container")
		must(t, os.Remove(p.there+"/temporary"))
	})
	must(t, os.Remove(p.there+"/deleted later"))
	p.sync()
	p.wantBoth("emptied", "whole", "older", "saved", "older.conflict", "before", "dir/gone", "new", "edited", "by a container")
}

func TestDownloadsThatThisMachineLostAreFetchedAgain(t *testing.T) {
	t.Parallel()
	p := synced(t, "shortened", "by its user")
	write(t, p.there, "result", "whole")
	p.sync()
	p.offline(func() {
		path := FilesDir + p.here + "/result"
		agreed := p.store.get(path)
		undo(t, p.here+"/result", "", &agreed.local)
		p.store.set(path, agreed)
		must(t, os.Truncate(p.here+"/shortened", 2))
	})
	p.wantBoth("result", "whole", "shortened", "by")
}

func TestAnOldLookAtAFileIsNoPowerCut(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	top, err := os.OpenRoot(dir)
	must(t, err)
	defer top.Close()
	files := &tree{watcher: newWatcher(newNotifier), temp: tempPrefix}
	files.side = &mirror{dir: dir, top: top, link: newLink(nil, io.Discard), tree: files}
	defer files.close()
	const path = FilesDir + "/result"
	write(t, dir, path, "half")
	files.setScope(&scope{Roots: []string{path}})
	files.refresh(true)

	agreed := files.get(path)
	agreed.size = int64(len("half and the rest"))
	if !files.isCutShort(path, agreed) {
		t.Error("a file that lost its end was taken for whole")
	}
	write(t, dir, path, "half and the rest")
	if files.isCutShort(path, agreed) {
		t.Error("a whole file was taken for cut short, as the index had seen only its first half")
	}
}
