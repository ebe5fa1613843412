package integration

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"dockgate/integration/testbed"
)

// smallDisk is the folder of a file system of the test's own.
type smallDisk string

const smallDiskSize = "size=2g"

func newSmallDisk(t *testing.T) smallDisk {
	t.Helper()
	dir := testbed.Files(t, nil)
	testbed.Check(t, unix.Mount("soak", dir, "tmpfs", 0, "mode=0755,"+smallDiskSize))
	t.Cleanup(func() { _ = unix.Unmount(dir, unix.MNT_DETACH) }) // or it goes with the test binary
	return smallDisk(dir)
}

// fill shrinks the disk to what it holds, which costs no memory.
func (d smallDisk) fill(t *testing.T) (free func()) {
	t.Helper()
	testbed.Eventually(t, "the disk to shrink", func() bool {
		var stat unix.Statfs_t
		testbed.Check(t, unix.Statfs(string(d), &stat))
		return unix.Mount("", string(d), "", unix.MS_REMOUNT, fmt.Sprint("nr_blocks=", stat.Blocks-stat.Bfree)) == nil
	})
	return func() { testbed.Check(t, unix.Mount("", string(d), "", unix.MS_REMOUNT, smallDiskSize)) }
}

// bindEnd is one end of a bind. On the server it is the folder that the container has mounted.
type bindEnd struct {
	dir, drafts string
	// written has the last version that this side has given each file.
	written map[string]string
}

// save replaces a file in one step, as an editor does, so that a full disk does not cut it short.
func (s *bindEnd) save(name, version string) {
	draft := filepath.Join(s.drafts, "draft of "+version)
	defer os.Remove(draft)
	if os.WriteFile(draft, []byte(textOfVersion(version)), 0o644) != nil || os.Rename(draft, filepath.Join(s.dir, name)) != nil {
		return
	}
	if s.written == nil {
		s.written = map[string]string{}
	}
	s.written[name] = version
}

func textOfVersion(version string) string { return strings.Repeat(version+"\n", 400) }

func textsBelow(dir string) map[string]string {
	texts := map[string]string{}
	for _, path := range filesBelow(dir) {
		texts[path] = textOf(filepath.Join(dir, path))
	}
	return texts
}

// boundFiles writes on both sides of one bind, and knows which versions must be kept.
type boundFiles struct {
	*testing.T
	owner, trash   string
	laptop, server bindEnd
	round          int
}

// write takes each file one step on. The laptop makes and then edits it, and the server overwrites
// it, whether or not it has arrived. The server also makes files of its own.
func (f *boundFiles) write() bool {
	f.round++
	version := func(what string) string { return fmt.Sprint(f.owner, " ", what, " ", f.round) }
	f.laptop.save(fmt.Sprint("file-", f.round), version("made"))
	f.laptop.save(fmt.Sprint("file-", f.round-1), version("edited"))
	f.server.save(fmt.Sprint("file-", f.round-2), version("overwritten"))
	f.server.save(fmt.Sprint("output-", f.round), version("output"))
	return true
}

// awaitEqual waits, with no command that would prompt it, until both sides hold the same and no
// temporary file. It checks that every version is kept, and then deletes them all.
func (f *boundFiles) awaitEqual() {
	f.Helper()
	var here map[string]string
	differences := func() (paths []string) {
		here = textsBelow(f.laptop.dir)
		there := textsBelow(f.server.dir)
		for _, path := range slices.Concat(slices.Collect(maps.Keys(here)), slices.Collect(maps.Keys(there))) {
			if here[path] != there[path] || here[path] == "" || strings.HasPrefix(path, ".") {
				paths = append(paths, fmt.Sprintf("%s: %.24q here, %.24q there", path, here[path], there[path]))
			}
		}
		return paths
	}
	awaitNone(f.T, "differences in the files of "+f.owner, differences)

	kept := map[string]bool{}
	for path, text := range here {
		version, _, _ := strings.Cut(text, "\n")
		if path != "index.html" && (text != textOfVersion(version) || !strings.HasPrefix(version, f.owner)) {
			f.Errorf("%s of %s is cut short or foreign: %d bytes of %q", path, f.owner, len(text), version)
		}
		kept[text] = true
	}
	wantKept := func(s *bindEnd) {
		for name, version := range s.written {
			if !kept[textOfVersion(version)] {
				f.Errorf("%q is lost, which was written to %s", version, filepath.Join(s.dir, name))
			}
		}
		clear(s.written)
	}
	wantKept(&f.server)
	for _, trash := range filesOf(f.T, f.trash, "*/files/trash/*/*") {
		for _, text := range textsBelow(trash) {
			kept[text] = true
		}
		testbed.Check(f.T, os.RemoveAll(trash))
	}
	wantKept(&f.laptop)

	for path := range here {
		if path != "index.html" {
			testbed.Check(f.T, os.Remove(filepath.Join(f.laptop.dir, path)))
		}
	}
	awaitNone(f.T, "deleted files of "+f.owner+" on the server", differences)
}
