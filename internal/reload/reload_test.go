package reload

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
)

// watchedFile keeps the content of one file, as of its last reload.
type watchedFile struct {
	path    string
	dirs    []string
	content atomic.Value
	reloads atomic.Int32
	before  func() error // if set, it can hold up a reload or fail it
}

func (w *watchedFile) load(whole WholeFunc) error {
	if w.before != nil {
		if err := w.before(); err != nil {
			return err
		}
	}
	data, _ := os.ReadFile(w.path) // A missing file reads as empty.
	if err := whole(w.path); err != nil {
		return err
	}
	w.reloads.Add(1) // first, as tests wait for the content
	w.content.Store(string(data))
	return nil
}

func (w *watchedFile) open(t *testing.T) *Reloader {
	t.Helper()
	r := New("file", func() []string { return w.dirs }, w.load)
	if err := r.Load(); err != nil {
		t.Fatal(err)
	}
	return r
}

func (w *watchedFile) start(t *testing.T) *Reloader {
	t.Helper()
	r := w.open(t)
	if err := r.Watch(t.Context()); err != nil {
		t.Fatal(err)
	}
	return r
}

func (w *watchedFile) await(t *testing.T, want string) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); w.content.Load() != want; time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("loaded %q, want %q", w.content.Load(), want)
		}
	}
}

func runShell(t *testing.T, dir, script, value string) {
	t.Helper()
	cmd := exec.Command("sh", "-ec", script, "sh", value)
	cmd.Dir = dir
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
}

func TestReloadFollowsEveryWayOfSaving(t *testing.T) {
	for name, c := range map[string]struct{ watch, file, save string }{
		"in place":        {"p", "p/f", `mkdir -p p; printf $1 >p/f`},
		"editor's rename": {"p", "p/f", `mkdir -p p; printf $1 >p/.f.swp; mv p/.f.swp p/f`},
		"new sub-folders": {"p", "p/a/b/f", `rm -rf p/a; mkdir -p p/a/b; printf $1 >p/a/b/f`},
		"folder replaced": {"p", "p/f", `mkdir n; printf $1 >n/f; rm -rf p; mv n p`},
		"folder link":     {"p", "p/f", `mkdir $1; printf $1 >$1/f; ln -sfn $1 p`},
		"link's target":   {"p", "p/f", `mkdir -p p away; ln -sf ../away/f p/g; [ -L p/f ] || mv p/g p/f; printf $1 >away/f`},
		"link loop":       {"p", "p/f", `mkdir -p p; ln -sfn . p/self; printf $1 >p/f`},
		"single file":     {"p/f", "p/f", `mkdir -p p; printf $1 >p/new; mv p/new p/f`},
		"Kubernetes":      {"p", "p/f", `mkdir -p p/..$1; printf $1 >p/..$1/f; ln -sfn ..$1 p/..data; [ -L p/f ] || ln -s ..data/f p/f`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			w := &watchedFile{path: filepath.Join(dir, c.file), dirs: []string{filepath.Join(dir, c.watch)}}
			w.start(t)
			for _, value := range []string{"one", "two", "six"} {
				runShell(t, dir, c.save, value)
				w.await(t, value)
			}
		})
	}
}

func TestABusyNeighbourNeitherCausesNorDelaysAReload(t *testing.T) {
	dir := t.TempDir()
	w := &watchedFile{path: filepath.Join(dir, "cert"), dirs: []string{filepath.Join(dir, "cert")}}
	w.start(t)
	runShell(t, dir, `printf $1 >new; mv new cert`, "one")
	for begun := time.Now(); w.content.Load() != "one" || time.Since(begun) < 3*eventInterval; time.Sleep(settleTime / 4) {
		if err := os.WriteFile(filepath.Join(dir, "log"), []byte("line"), 0o600); err != nil || time.Since(begun) > time.Minute {
			t.Fatalf("no reload; %v", err)
		}
	}
	if got := w.reloads.Load(); got != 2 {
		t.Errorf("%d reloads, want the first and one more", got)
	}
}

// No watcher runs here, so nothing but Refresh can have seen the change.
func TestAChangeIsInForceWhenItsCommandReturns(t *testing.T) {
	dir := t.TempDir()
	w := &watchedFile{path: filepath.Join(dir, "p/a/f"), dirs: []string{filepath.Join(dir, "p")}}
	r := w.open(t)
	for _, value := range []string{"one", "two", "six"} {
		r.Refresh()
		runShell(t, dir, `mkdir -p p/a; printf $1 >p/a/.f; mv p/a/.f p/a/f`, value)
		AwaitRefresh()
		r.Refresh()
		if got := w.content.Load(); got != value {
			t.Errorf("loaded %q, want %q", got, value)
		}
	}
	if got := w.reloads.Load(); got != 4 {
		t.Errorf("%d loads, want the first and one for each change", got)
	}
}

func TestAFileThatChangesWhileItIsReadIsNotWhole(t *testing.T) {
	dir := t.TempDir()
	w := &watchedFile{path: filepath.Join(dir, "f"), dirs: []string{dir}}
	runShell(t, dir, `printf $1 >f`, "one")
	r := w.open(t)
	for script, want := range map[string]error{`printf $1 >>f`: ErrUnfinished, `printf $1 >.f; mv .f f`: nil} {
		w.before = func() error {
			runShell(t, dir, script, "more")
			return nil
		}
		if err := r.Load(); !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", script, err, want)
		}
	}
}

func TestAFailedReloadIsTriedAgain(t *testing.T) {
	dir := t.TempDir()
	var calls atomic.Int32
	w := &watchedFile{path: filepath.Join(dir, "f"), dirs: []string{dir}, before: func() error {
		if calls.Add(1) == 2 {
			return syscall.EMFILE
		}
		return nil
	}}
	w.start(t)
	runShell(t, dir, `printf $1 >.f; mv .f f`, "one")
	w.await(t, "one")
}

func TestASlowReloadDelaysNoOther(t *testing.T) {
	dir := t.TempDir()
	var calls atomic.Int32
	slow := &watchedFile{dirs: []string{dir}, before: func() error {
		if calls.Add(1) > 1 {
			<-t.Context().Done()
		}
		return nil
	}}
	quick := &watchedFile{path: filepath.Join(dir, "f"), dirs: []string{dir}}
	slow.start(t)
	quick.start(t)
	for _, value := range []string{"one", "two"} {
		runShell(t, dir, `printf $1 >f`, value)
		quick.await(t, value)
	}
}

func TestHangupReloadsWhatIsNotWatched(t *testing.T) {
	dir := t.TempDir()
	w := &watchedFile{path: filepath.Join(dir, "f")}
	w.start(t)
	runShell(t, dir, `printf $1 >f`, "one")
	if err := syscall.Kill(os.Getpid(), syscall.SIGHUP); err != nil {
		t.Fatal(err)
	}
	w.await(t, "one")
}
