package integration

import (
	"fmt"
	"io/fs"
	"os"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"dockgate/integration/testbed"
)

func wantEmptyBut(t *testing.T, dir string, count int) {
	t.Helper()
	entries, err := os.ReadDir(dir)
	if err != nil || len(entries) != count {
		t.Errorf("%s holds %v, want %d entries: %v", dir, entries, count, err)
	}
}

func TestCoreAMissingPathIsCreatedOnlyInsideItsGrant(t *testing.T) {
	t.Parallel()
	if testbed.EngineVersion() == "20.10" {
		t.Skip("this engine mounts only the granted folder itself")
	}
	f := lendFolder(t, "hostpaths")
	testbed.Check(t, os.Symlink(f.dir+"/site", f.dir+"/absolute"))
	testbed.Check(t, os.Symlink(f.dir, f.dir+"/site/top"))
	testbed.Check(t, os.Symlink("../outside", f.dir+"/up"))
	testbed.Check(t, os.Symlink("loop", f.dir+"/loop"))

	f.Docker(t, runWith("-v "+f.dir+"/new/deep:/x -v "+f.dir+"/absolute/made:/y -v "+f.dir+"/seen:/z:ro", "touch /x/a /y/b")...)
	for _, made := range []string{"/new", "/new/deep", "/site/made", "/seen"} {
		if info, err := os.Lstat(f.dir + made); err != nil || info.Mode() != fs.ModeDir|0o755 {
			t.Errorf("%s: %v, %v", made, info, err)
		}
	}
	wantEmptyBut(t, f.dir+"/new/deep", 1)
	wantEmptyBut(t, f.dir+"/site/made", 1)
	f.reads(t, "-v "+f.dir+"/absolute/note:/note --mount type=bind,dst=/x,src="+f.dir+"/site/top", "/x/site/note")

	f.Refused(t, "bind source path does not exist: "+f.dir+"/absent", runWith("--mount type=bind,dst=/x,src="+f.dir+"/absent", "true")...)
	f.Refused(t, "a symlink leads out", runWith("-v "+f.dir+"/out/new:/x", "true")...)
	f.Refused(t, "a symlink leads out", runWith("-v "+f.dir+"/absent:/y -v "+f.dir+"/up/new:/x", "true")...)
	f.Refused(t, "loop of symlinks", runWith("-v "+f.dir+"/loop/new:/x", "true")...)
	wantEmptyBut(t, f.outside, 1)
	if _, err := os.Lstat(f.dir + "/absent"); err == nil {
		t.Error("a refused request made a folder")
	}
	if left := f.gate.Engine.Raw(t).Docker(t, "ps", "--all", "--quiet", "--filter", "volume="+f.dir); left != "" {
		t.Errorf("probes are left: %s", left)
	}
}

func TestAFolderThatWasRemovedComesBackAtTheNextStart(t *testing.T) {
	t.Parallel()
	f := lendFolder(t, "hostpaths")
	f.Client = newTenant(t, f.gate, "alice").Client
	f.gate.Run(t, "grant", f.Name, "use", "hostpaths", f.dir)
	flags := map[string]string{"short": "--volume=" + f.dir + "/data:/x", "long": "--mount=type=bind,dst=/x,src=" + f.dir + "/site"}
	for name, flag := range flags {
		f.Docker(t, "run", "--name", name, "--network", "none", flag, testbed.Image, "touch", "/x/made")
		defer f.Docker(t, "rm", name)
	}
	testbed.Check(t, os.RemoveAll(f.dir+"/data"))
	testbed.Check(t, os.RemoveAll(f.dir+"/site"))
	f.Docker(t, "start", "--attach", "short")
	wantEmptyBut(t, f.dir+"/data", 1)
	f.Refused(t, "site does not exist in the granted host folder", "start", "long")
}

func TestAReadOnlyGrantCreatesNoFolder(t *testing.T) {
	t.Parallel()
	f := lendFolder(t, "hostpaths/readonly")
	testbed.Check(t, os.Symlink(f.dir+"/site", f.dir+"/disk/absolute"))
	f.reads(t, "-v "+f.dir+"/disk/absolute:/x:ro", "/x/note")
	f.Refused(t, "bind source path does not exist", runWith("-v "+f.dir+"/site/new:/x:ro", "true")...)
	wantEmptyBut(t, f.dir+"/site", 1)
}

func TestARelativeSymlinkIsFollowedAtEachStart(t *testing.T) {
	t.Parallel()
	f := lendFolder(t, "hostpaths")
	testbed.Check(t, os.Symlink("disk", f.dir+"/current"))
	web := f.Docker(t, "create", "--network", "none", "-v", f.dir+"/current:/x", testbed.Image, "cat", "/x/note")
	defer f.Docker(t, "rm", web)
	testbed.Check(t, os.Remove(f.dir+"/current"))
	testbed.Check(t, os.Symlink("site", f.dir+"/current"))
	if got := f.Docker(t, "start", "--attach", web); got != "inside" {
		t.Errorf("the container read %q", got)
	}
}

func TestAFolderThatTurnsIntoASymlinkLeadsNoCreationOut(t *testing.T) {
	t.Parallel()
	f := lendFolder(t, "hostpaths")
	stop := make(chan struct{})
	var swapper sync.WaitGroup
	swapper.Go(func() {
		for {
			select {
			case <-stop:
				return
			default:
			}
			if err := unix.Renameat2(unix.AT_FDCWD, f.dir+"/disk", unix.AT_FDCWD, f.dir+"/out", unix.RENAME_EXCHANGE); err != nil {
				t.Error(err)
				return
			}
			time.Sleep(time.Millisecond)
		}
	})
	verdicts := map[int]int{}
	for i := range 15 {
		name := testbed.Name("racer")
		body := fmt.Sprintf(`{"Image":%q,"HostConfig":{"NetworkMode":"none","Binds":["%s/disk/%d:/x"]}}`, testbed.Image, f.dir, i)
		verdicts[f.Do(t, "POST", "/containers/create?name="+name, body).Status]++
		f.Do(t, "DELETE", "/containers/"+name, "")
	}
	close(stop)
	swapper.Wait()
	t.Log("statuses:", verdicts)
	wantEmptyBut(t, f.outside, 1)
}
