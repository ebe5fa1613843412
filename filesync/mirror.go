package filesync

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
)

const (
	mirrorStateDir = "state"
	mirrorIDFile   = mirrorStateDir + "/id"
	mirrorUsedFile = mirrorStateDir + "/used"
	idLength       = 26 // of rand.Text
)

// turn lets one session at a time use something. A newcomer ends the session before it, whose link
// may be dead without either end knowing.
type turn struct {
	mu      sync.Mutex
	cancel  context.CancelFunc
	running sync.Mutex
}

// take waits for the turn. The context that it returns ends when a newcomer arrives, and that closes conn.
func (t *turn) take(ctx context.Context, conn io.Closer) (_ context.Context, release func()) {
	ctx, cancel := context.WithCancel(ctx)
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	t.mu.Lock()
	if t.cancel != nil {
		t.cancel()
	}
	t.cancel = cancel
	t.mu.Unlock()
	t.running.Lock()
	return ctx, func() {
		cancel()
		_ = conn.Close()
		t.running.Unlock()
	}
}

// mirrorTurns holds a turn for each mirror's folder.
var mirrorTurns sync.Map

// mirror is one session of the mirror end. It keeps nothing on disk but the files and its ID.
type mirror struct {
	dir  string
	top  *os.Root
	link *link
	tree *tree
	// woken is set from an opWake until the poll that follows it.
	woken atomic.Bool
}

// Serve is the mirror end. It serves one session on the mirror in dir, until conn or ctx ends, and
// closes conn. It ends an earlier session on the same dir. To work on files that containers have
// made their own, it needs the capabilities DAC_OVERRIDE, FOWNER and CHOWN.
func Serve(ctx context.Context, dir string, conn io.ReadWriteCloser) error {
	shared, _ := mirrorTurns.LoadOrStore(dir, &turn{})
	ctx, release := shared.(*turn).take(ctx, conn)
	defer release()
	top, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer top.Close()

	m := &mirror{dir: dir, top: top, link: newLink(conn, conn)}
	m.tree = &tree{side: m, watcher: newWatcher(newNotifier), temp: tempPrefix, scope: &scope{}}
	defer m.tree.close()
	defer m.markUsed()
	go m.announce(ctx)
	err = m.serve()
	if errors.Is(err, io.EOF) || ctx.Err() != nil {
		err = nil
	}
	return err
}

func (m *mirror) markUsed() {
	_ = m.top.WriteFile(mirrorUsedFile, nil, 0o600) // a full disk must not keep the user from deleting files
}

// announce tells the local end when there is something to poll for.
func (m *mirror) announce(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-m.tree.watcher.wake:
		}
		if !m.woken.Swap(true) {
			_ = m.link.send(message{op: opWake}) // serve notices a broken link
			_ = m.link.flush()
		}
	}
}

// receive returns the next message. Answers wait in the buffer only while more requests are at hand.
func (m *mirror) receive() (message, error) {
	if m.link.reader.Buffered() == 0 {
		if err := m.link.flush(); err != nil {
			return message{}, err
		}
	}
	return m.link.receive()
}

func (m *mirror) serve() error {
	for {
		if m.link.reader.Buffered() == 0 {
			m.tree.release(0)
		}
		request, err := m.receive()
		if err != nil {
			return err
		}
		answer, err := m.answer(&request)
		if err != nil {
			return err
		}
		if answer.outcome != succeeded && request.path != "" {
			m.tree.watcher.mark(request.path)
		}
		if err := m.link.send(answer); err != nil {
			return err
		}
	}
}

// answer carries out a request. An error ends the session.
func (m *mirror) answer(request *message) (message, error) {
	switch request.op {
	case opHello:
		return m.hello(string(request.data)), nil
	case opDone:
		return done(nil), nil
	case opScope:
		return done(m.setScope(request.data)), nil
	case opPoll:
		m.woken.Store(false)
		m.tree.refresh(true)
		return done(nil), nil
	case opDigest, opGet:
		return m.get(request), nil
	case opAdjust:
		return m.adjust(request), nil
	case opPut:
		if request.entry.kind != kindFile {
			return m.put(request, nil), nil
		}
		body := &content{next: m.receive, left: request.entry.size}
		answer := m.put(request, body)
		return answer, body.finish()
	}
	return message{}, errProtocol
}

// hello answers with the mirror's ID. A mirror that has lost its files gets a new one.
func (m *mirror) hello(theirs string) message {
	if theirs != protocol {
		return done(fmt.Errorf("the server speaks %s: install the same version of dockgate", protocol))
	}
	id, _ := m.top.ReadFile(mirrorIDFile) // without one, the mirror is new
	_, err := m.top.Lstat(FilesDir)
	if err != nil || len(id) != idLength {
		id = []byte(rand.Text()[:idLength])
		err = errors.Join(m.top.MkdirAll(mirrorStateDir, 0o700), m.top.WriteFile(mirrorIDFile, id, 0o600))
	}
	if err == nil {
		err = m.top.MkdirAll(FilesDir, 0o755)
	}
	if err != nil {
		return done(err)
	}
	m.markUsed()
	return message{op: opDone, data: id, sum: currentBoot()}
}

func (m *mirror) setScope(encoded []byte) error {
	s := &scope{}
	if err := json.Unmarshal(encoded, s); err != nil {
		return err
	}
	for _, p := range slices.Concat(s.Roots, s.Hollow) {
		if !validPath(p) {
			return fmt.Errorf("%q is not a path below %s", p, FilesDir)
		}
	}
	if err := s.compile(); err != nil {
		return err
	}
	for _, p := range s.Hollow {
		dir, err := m.makeAll(p)
		if err != nil {
			return err
		}
		_ = dir.Close()
	}
	m.tree.setScope(s)
	return nil
}

// makeAll opens a folder, and makes it and those above it where they are missing.
func (m *mirror) makeAll(p string) (*os.Root, error) {
	dir, err := m.top.OpenRoot(".")
	if err != nil {
		return nil, err
	}
	f := &folder{Root: dir}
	for name := range strings.SplitSeq(p, "/") {
		err := m.makeParent(f, name)
		if err == nil {
			dir, err = openDir(f.Root, name)
		}
		f.close()
		if err != nil {
			return nil, err
		}
		f = &folder{Root: dir, path: strings.TrimPrefix(f.path+"/"+name, "/")}
	}
	return dir, nil
}

func (m *mirror) nativeParent(root string) string { return filepath.Join(m.dir, parent(root)) }

func (m *mirror) openParent(root string) (*os.Root, error) { return m.makeAll(parent(root)) }

// makeParent moves aside whatever else has the name: in a conflict, the local side keeps the path.
func (m *mirror) makeParent(f *folder, name string) error {
	switch f.look(name).kind {
	case kindDir:
		return nil
	case kindNone:
	default:
		if _, err := m.tree.keep(f, name, name); err != nil {
			return err
		}
	}
	temp, err := m.stageDir(f)
	if err != nil {
		return err
	}
	err = f.renameNew(temp, name)
	if err != nil {
		_ = f.Remove(temp)
	}
	return err
}

// stageDir makes a folder in which any user can write, whatever the umask.
func (m *mirror) stageDir(f *folder) (string, error) {
	temp, err := m.tree.stage(f, entry{kind: kindDir, mode: fs.ModePerm}, nil)
	if err != nil {
		return "", err
	}
	return temp, f.Chmod(temp, fs.ModePerm)
}

func (*mirror) discard(f *folder, temp, _ string) error { return f.Remove(temp) }

func (m *mirror) changed(p string, _, now entry) {
	_ = m.link.send(message{op: opEntry, path: p, entry: now}) // the answer that follows fails too
}
