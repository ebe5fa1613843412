package filesync

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/gofrs/flock"

	"dockgate/internal/drafts"
)

// The limits on one bound folder, without what is ignored.
const (
	DefaultMaxBytes = 2 << 30
	DefaultMaxFiles = 200_000
)

// ErrClosed is the error of a [Local] after Close.
var ErrClosed = errors.New("file synchronization has stopped")

// Options are the settings of the local end. The zero value gives the defaults.
type Options struct {
	// MaxBytes and MaxFiles limit each bound folder, for uploads and downloads alike.
	MaxBytes, MaxFiles int64
	// Home is the user's home folder.
	Home string
	// Trash is the folder of the trash, if that is to outlast the state.
	Trash string
	// Log hears of conflicts and refusals.
	Log *slog.Logger
}

// Local is the end on the user's machine. It is safe for concurrent use.
type Local struct {
	dir         string
	options     Options
	lock        *flock.Flock
	store       *store
	trash       *trash
	temp        string
	newNotifier func(*watcher) (notifier, error)
	turn        turn
	closed      context.Context
	markClosed  context.CancelFunc
	// wake tells the session of a new barrier or a change to the binds.
	wake chan struct{}
	// abandonedAfter is that of each session's tree.
	abandonedAfter time.Duration

	mu       sync.Mutex
	binds    []Bind // sorted by Subpath, and replaced rather than changed
	barriers []*barrier
	report   report
}

// barrier is a caller that waits for the session.
type barrier struct {
	download bool
	done     chan error
}

// Open starts the local end with the binds that it had before. The folder dir holds its state and the
// trash. It belongs to one mirror, and to one process at a time.
func Open(dir string, options Options) (*Local, error) {
	options.MaxBytes = cmp.Or(options.MaxBytes, DefaultMaxBytes)
	options.MaxFiles = cmp.Or(options.MaxFiles, DefaultMaxFiles)
	options.Log = cmp.Or(options.Log, slog.New(slog.DiscardHandler))
	if options.Home == "" {
		home, err := os.UserHomeDir()
		if err != nil {
			return nil, err
		}
		options.Home = home
	}
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	tag := sha256.Sum256([]byte(dir))
	l := &Local{
		dir:         dir,
		options:     options,
		lock:        flock.New(filepath.Join(dir, "lock")),
		trash:       &trash{dir: cmp.Or(options.Trash, filepath.Join(dir, "trash")), limit: options.MaxBytes},
		temp:        fmt.Sprintf("%s%x-", tempPrefix, tag[:3]),
		newNotifier: newNotifier,
		wake:        make(chan struct{}, 1),

		abandonedAfter: time.Hour,
	}
	locked, err := l.lock.TryLock()
	if err != nil {
		return nil, err
	}
	if !locked {
		return nil, fmt.Errorf("another process is using %s", dir)
	}
	if err := l.load(); err != nil {
		return nil, errors.Join(err, l.lock.Close())
	}
	l.closed, l.markClosed = context.WithCancel(context.Background())
	l.trash.expire(time.Now())
	return l, nil
}

func (l *Local) bindsFile() string { return filepath.Join(l.dir, "binds.json") }

func (l *Local) load() error {
	storeFile := filepath.Join(l.dir, "agreed")
	drafts.ClearOf(storeFile)
	drafts.ClearOf(l.bindsFile())
	encoded, err := os.ReadFile(l.bindsFile())
	if err == nil {
		err = json.Unmarshal(encoded, &l.binds)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s: %w", l.bindsFile(), err)
	}
	l.store, err = openStore(storeFile)
	return err
}

// Close ends the session and the barriers, and gives up the state folder.
func (l *Local) Close() error {
	l.markClosed()
	l.turn.running.Lock()
	defer l.turn.running.Unlock()
	if !l.lock.Locked() {
		return nil
	}
	return errors.Join(l.store.close(), l.lock.Close())
}

// Run synchronizes with the mirror end at conn, until the link or ctx ends, and closes conn. It always
// returns the reason. After a lost link, call it again. It ends a Run that is still going.
func (l *Local) Run(ctx context.Context, conn io.ReadWriteCloser) error {
	ctx, release := l.turn.take(ctx, conn)
	defer release()
	if l.closed.Err() != nil {
		return ErrClosed
	}
	stop := context.AfterFunc(l.closed, func() { _ = conn.Close() })
	defer stop()
	err := runSession(l, conn)
	if l.closed.Err() != nil {
		return ErrClosed
	}
	return cmp.Or(ctx.Err(), err)
}

// Upload returns once the mirror has every local change made before the call. With no change, that
// takes no round trip. It waits for a session if there is none. If some bind cannot be mirrored, it
// finishes the others and returns an error, and [Local.Status] says which. A bind whose source is gone
// is no error.
func (l *Local) Upload(ctx context.Context) error { return l.wait(ctx, false) }

// Download is like Upload, but also waits for every change made in the mirror before the call. With no
// change, that takes one round trip.
func (l *Local) Download(ctx context.Context) error { return l.wait(ctx, true) }

func (l *Local) wait(ctx context.Context, download bool) error {
	if !slices.ContainsFunc(l.currentBinds(), func(b Bind) bool { return !download || !b.ReadOnly }) {
		return nil
	}
	b := &barrier{download: download, done: make(chan error, 1)}
	l.queue(b)
	select {
	case err := <-b.done:
		return err
	case <-l.closed.Done():
		return ErrClosed
	case <-ctx.Done():
		l.mu.Lock()
		defer l.mu.Unlock()
		l.barriers = slices.DeleteFunc(l.barriers, func(other *barrier) bool { return other == b })
		return ctx.Err()
	}
}

func (l *Local) queue(barriers ...*barrier) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.barriers = append(l.barriers, barriers...)
	signal(l.wake)
}

func (l *Local) takeBarriers() []*barrier {
	l.mu.Lock()
	defer l.mu.Unlock()
	barriers := l.barriers
	l.barriers = nil
	return barriers
}

func (l *Local) currentBinds() []Bind {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.binds
}
