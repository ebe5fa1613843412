//go:build linux

package filesync

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

func TestTrashKeepsFilesForAWeek(t *testing.T) {
	t.Parallel()
	p := synced(t, "edited", "1", "deleted", "2")
	write(t, p.there, "edited", "3")
	must(t, os.Remove(p.there+"/deleted"))
	p.sync()
	p.disconnect()
	today := filepath.Join(p.Status().Trash, p.trash.day, p.here)
	p.trash.expire(time.Now().Add(trashTime))
	want(t, today, "edited~", "1", "deleted~", "2")
	p.trash.expire(time.Now().Add(trashTime + 25*time.Hour))
	want(t, p.Status().Trash)
}

func TestNewOrMissingMirrorMeansUploadAgain(t *testing.T) {
	t.Parallel()
	p := synced(t, "a", "1", "dir/b", "2")
	for _, lost := range []string{p.volume, p.volume + "/" + FilesDir, p.there} {
		p.offline(func() {
			must(t, os.RemoveAll(lost))
			must(t, os.MkdirAll(p.volume, 0o755))
		})
		p.wantBoth("a", "1", "dir/b", "2")
	}
	p.offline(func() { must(t, os.RemoveAll(p.here)) })
	want(t, p.there, "a", "1", "dir/b", "2")
}

func TestNothingComesBackFromAReadOnlyBind(t *testing.T) {
	t.Parallel()
	p := newPair(t, Options{})
	write(t, p.here, "a", "1", "b", "2", "out/", "")
	p.add("", true)
	p.add("out", false)
	p.connect()
	p.sync()
	write(t, p.there, "a", "changed", "new", "3", "out/result", "4")
	must(t, os.Remove(p.there+"/b"))
	p.sync()
	want(t, p.here, "a", "1", "b", "2", "out/result", "4")
	p.wantRefused("new", "read-only")
	before := stat(t, p.there+"/b").Mode & 0o777
	p.add("", false)
	p.sync()
	if after := stat(t, p.there+"/b").Mode & 0o777; before != 0o644 || after != 0o666 {
		t.Errorf("mode %o while read-only, then %o", before, after)
	}
}

func TestNothingDangerousComesBack(t *testing.T) {
	t.Parallel()
	p := synced(t, ".git/config", "mine", ".git/HEAD", "main")
	write(t, p.there, ".git/config", "evil", "a/.GIT/x", "1", "a/.git. /x", "1", "a/GIT~1/x", "1", "a/.git::$INDEX/x", "1",
		"a/.g\u200cit/x", "1", "abs", "->/etc", "up", "->..", "sly", "->a/../..", "hooks", "->.git/hooks", IgnoreFile, "x",
		"a/.gitignore", "2", "a/fine", "->../suid", "suid", "3")
	must(t, os.Remove(p.there+"/.git/HEAD"))
	must(t, syscall.Chmod(p.there+"/suid", 0o6777))
	must(t, syscall.Mkfifo(p.there+"/pipe", 0o666))
	p.sync()
	want(t, p.here, ".git/config", "mine", ".git/HEAD", "main", "a/.gitignore", "2", "a/fine", "->../suid", "suid", "3")
	if mode := stat(t, p.here+"/suid").Mode; mode&0o7022 != 0 {
		t.Errorf("mode %o", mode)
	}
	p.wantRefused(".git/config", ".git")
	p.wantRefused("up", "leads out")
	p.wantRefused("pipe", "pipe")
}

func TestHomeAndLargeTreesAreRefused(t *testing.T) {
	t.Parallel()
	p := newPair(t, Options{MaxBytes: 100})
	write(t, p.here, "big/file", strings.Repeat("x", 101), "home", "->"+p.home)
	for _, native := range []string{p.home, filepath.Dir(p.home), "/", p.here + "/home", p.state, p.here} {
		if _, err := p.Add(native, true); !errors.Is(err, ErrRefused) {
			t.Errorf("%s: %v", native, err)
		}
	}
	write(t, p.here, IgnoreFile, "big")
	p.add("", false)
	p.connect()
	p.sync()
	write(t, p.there, "huge", strings.Repeat("x", 101))
	p.sync()
	p.wantRefused("huge", "limit")
	write(t, p.here, "grown", strings.Repeat("x", 101))
	if err := p.Upload(p.patience()); !errors.Is(err, ErrRefused) {
		t.Errorf("a tree that has grown: %v", err)
	}
}

func TestIgnoredPathsStayOnTheirSide(t *testing.T) {
	t.Parallel()
	const rules = "**/.env\ndata"
	p := synced(t, IgnoreFile, rules, "a/.env", "secret", "a/"+IgnoreFile, "key", "a/key", "secret", "data/mine", "1")
	p.add("data", false)
	p.sync()
	must(t, os.WriteFile(p.there+"/data/theirs", []byte("2"), 0o600))
	p.sync()
	want(t, p.there, IgnoreFile, rules, "a/"+IgnoreFile, "key", "data/theirs", "2")
	want(t, p.here+"/data", "mine", "1")
}

func TestOwnersAndModesOfContainersStay(t *testing.T) {
	t.Parallel()
	if os.Geteuid() != 0 {
		t.Skip("needs root")
	}
	p := synced(t, "data/conf", "1")
	if dir, file := stat(t, p.there+"/data").Mode&0o777, stat(t, p.there+"/data/conf").Mode&0o777; dir != 0o777 || file != 0o666 {
		t.Errorf("not every user can write: %o, %o", dir, file)
	}
	write(t, p.there, "data/table", "2")
	for _, name := range []string{"/data", "/data/conf", "/data/table"} {
		must(t, errors.Join(os.Chown(p.there+name, 999, 999), os.Chmod(p.there+name, 0o700)))
	}
	p.sync()
	write(t, p.here, "data/conf", "3")
	p.sync()
	p.wantBoth("data/conf", "3", "data/table", "2")
	for _, name := range []string{"/data", "/data/conf", "/data/table"} {
		there := stat(t, p.there+name)
		if there.Uid != 999 || there.Mode&0o777 != 0o700 || stat(t, p.here+name).Uid != 0 {
			t.Errorf("%s: owner %d, mode %o", name, there.Uid, there.Mode)
		}
	}
}

func TestSingleFileKeepsItsInodeAndBothVersions(t *testing.T) {
	t.Parallel()
	p := newPair(t, Options{})
	write(t, p.here, "conf", "long first", "other", "secret")
	p.add("conf", false)
	p.connect()
	p.sync()
	inode := stat(t, p.there+"/conf").Ino
	p.offline(func() {
		write(t, p.here, "saved", "mine")
		must(t, os.Rename(p.here+"/saved", p.here+"/conf"))
		write(t, p.there, "conf", "theirs")
	})
	want(t, p.there, "conf", "mine")
	want(t, p.here, "conf", "mine", "other", "secret")
	conflicts := p.Status().Conflicts
	if stat(t, p.there+"/conf").Ino != inode || len(conflicts) != 1 || read(conflicts[0].Copy) != "theirs" {
		t.Errorf("the inode changed, or the conflicts are wrong: %v", conflicts)
	}
}

func TestSaveRaisesAWriteEventInTheMirror(t *testing.T) {
	t.Parallel()
	p := synced(t, "app.js", "1")
	fd, err := syscall.InotifyInit1(syscall.IN_NONBLOCK | syscall.IN_CLOEXEC)
	must(t, err)
	defer syscall.Close(fd)
	_, err = syscall.InotifyAddWatch(fd, p.there, syscall.IN_MODIFY)
	must(t, err)
	write(t, p.here, "app.js", "2")
	p.sync()
	events := make([]byte, 4096)
	_, err = syscall.Read(fd, events)
	if !strings.Contains(string(events), "app.js") {
		t.Errorf("no event: %v", err)
	}
}

func TestOtherSystemsWatcherAndNone(t *testing.T) {
	t.Parallel()
	none := func(*watcher) (notifier, error) { return nil, syscall.EMFILE }
	for _, open := range []func(*watcher) (notifier, error){newPortableNotifier, none} {
		p := synced(t, "dir/a", "1")
		p.offline(func() { p.newNotifier = open })
		write(t, p.here, "dir/a", "2")
		eventually(t, "it arrives", func() bool { return read(p.there+"/dir/a") == "2" })
	}
}

func TestMirrorPath(t *testing.T) {
	t.Parallel()
	for _, c := range [][3]string{
		{"linux", "/a/../../b", "files/b"}, {"linux", "a", ""}, {"windows", `C:\Users\A`, "files/c/Users/A"},
		{"windows", `\\?\c:\..\x`, "files/c/x"}, {"windows", `\\Host\Share\a`, "files/unc/host/share/a"},
		{"windows", `C:a`, ""}, {"windows", `\\.\pipe\docker`, ""},
	} {
		if got, _ := MirrorPath(c[0], c[1]); got != c[2] {
			t.Errorf("%v: %q", c, got)
		}
	}
}
