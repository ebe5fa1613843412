//go:build linux

package filesync

import (
	"context"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

// pair is a local end and a mirror, each in a temporary folder, with one project.
type pair struct {
	testing.TB
	*Local
	options             Options
	home, state, volume string
	// here is the project on the user's machine, and there is its copy in the mirror.
	here, there string
	// wrap, if set, goes around the local end of each connection.
	wrap     func(net.Conn) io.ReadWriteCloser
	cancel   context.CancelFunc
	sessions sync.WaitGroup
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newPair(t testing.TB, options Options) *pair {
	top, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	p := &pair{TB: t, options: options, home: top + "/home/user", state: top + "/state", volume: top + "/volume"}
	p.options.Home = p.home
	p.here = p.home + "/project"
	p.there = p.volume + "/" + FilesDir + p.here
	must(t, os.MkdirAll(p.here, 0o755))
	must(t, os.Mkdir(p.volume, 0o755))
	p.open()
	t.Cleanup(func() {
		p.disconnect()
		must(t, p.Close())
	})
	return p
}

// synced returns a connected pair whose project holds files, given as name and content by turns.
func synced(t testing.TB, files ...string) *pair {
	p := newPair(t, Options{})
	write(t, p.here, files...)
	p.add("", false)
	p.connect()
	p.sync()
	return p
}

func (p *pair) open() {
	local, err := Open(p.state, p.options)
	must(p, err)
	p.Local = local
}

func (p *pair) restart() {
	p.disconnect()
	must(p, p.Close())
	p.open()
}

func (p *pair) add(name string, readOnly bool) {
	p.Helper()
	_, err := p.Add(filepath.Join(p.here, name), readOnly)
	must(p, err)
}

func socketPair(t testing.TB) (near, far net.Conn) {
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	must(t, err)
	var conns [2]net.Conn
	for i, fd := range fds {
		file := os.NewFile(uintptr(fd), "socket")
		conns[i], err = net.FileConn(file)
		must(t, err)
		must(t, file.Close())
	}
	return conns[0], conns[1]
}

func (p *pair) connect() {
	p.connectTo(func(ctx context.Context, conn net.Conn) { _ = Serve(ctx, p.volume, conn) })
}

func (p *pair) connectTo(serve func(context.Context, net.Conn)) {
	p.disconnect()
	near, far := socketPair(p)
	var conn io.ReadWriteCloser = near
	if p.wrap != nil {
		conn = p.wrap(near)
	}
	ctx, cancel := context.WithCancel(context.Background())
	p.cancel = cancel
	p.sessions.Go(func() { serve(ctx, far) })
	p.sessions.Go(func() { _ = p.Run(ctx, conn) })
}

func (p *pair) disconnect() {
	if p.cancel != nil {
		p.cancel()
	}
	p.sessions.Wait()
}

func (p *pair) patience() context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	p.Cleanup(cancel)
	return ctx
}

func (p *pair) sync() {
	p.Helper()
	must(p, p.Download(p.patience()))
	must(p, p.Upload(p.patience()))
}

// offline makes changes that the two ends find only afterwards.
func (p *pair) offline(change func()) {
	p.Helper()
	p.disconnect()
	change()
	p.connect()
	p.sync()
}

func (p *pair) wantBoth(files ...string) {
	p.Helper()
	want(p, p.here, files...)
	want(p, p.there, files...)
}

func (p *pair) wantRefused(name, reason string) {
	p.Helper()
	refused := p.Status().Refused
	for _, r := range refused {
		if r.Path == filepath.Join(p.here, name) && strings.Contains(r.Reason, reason) {
			return
		}
	}
	p.Errorf("%s is not refused with %q: %v", name, reason, refused)
}

// write makes files. A name that ends in a slash is a folder, and content that starts with "->" is a link.
func write(t testing.TB, dir string, files ...string) {
	t.Helper()
	for i := 0; i < len(files); i += 2 {
		name := dir + "/" + files[i]
		must(t, os.MkdirAll(filepath.Dir(name), 0o755))
		target, isLink := strings.CutPrefix(files[i+1], "->")
		switch {
		case isLink:
			must(t, os.Symlink(target, name))
		case !strings.HasSuffix(name, "/"):
			must(t, os.WriteFile(name, []byte(files[i+1]), 0o644))
		}
	}
}

// contents reads a tree in the notation of write. Of the folders, it lists the empty ones.
func contents(t testing.TB, dir string) map[string]string {
	t.Helper()
	found := map[string]string{}
	_ = filepath.WalkDir(dir, func(native string, e fs.DirEntry, err error) error {
		if err != nil || native == dir {
			return err
		}
		name := native[len(dir)+1:]
		delete(found, filepath.Dir(name)+"/")
		switch e.Type() {
		case fs.ModeDir:
			found[name+"/"] = ""
		case fs.ModeSymlink:
			target, _ := os.Readlink(native)
			found[name] = "->" + target
		case 0:
			found[name] = read(native)
		default:
			found[name] = "special"
		}
		return nil
	})
	return found
}

func read(native string) string {
	data, _ := os.ReadFile(native)
	return string(data)
}

// want compares a tree with files. The copy of a conflict is NAME.conflict, and a file in the trash is NAME~.
func want(t testing.TB, dir string, files ...string) {
	t.Helper()
	wanted, got := map[string]string{}, map[string]string{}
	for i := 0; i < len(files); i += 2 {
		wanted[files[i]] = files[i+1]
	}
	for name, content := range contents(t, dir) {
		name = uniquePart.ReplaceAllString(name, "")
		for got[name] != "" {
			name += "+"
		}
		got[name] = content
	}
	if diff := cmp.Diff(wanted, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", dir, diff)
	}
}

var uniquePart = regexp.MustCompile(`-?[0-9]{8}-[0-9]{6}-[a-z2-7]{6}`)

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("never happened: %s", what)
		}
	}
}

func stat(t testing.TB, native string) *syscall.Stat_t {
	t.Helper()
	info, err := os.Lstat(native)
	must(t, err)
	return info.Sys().(*syscall.Stat_t)
}
