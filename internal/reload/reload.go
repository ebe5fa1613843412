// Package reload keeps what is built from files in step with them.
//
// A [Reloader] does one thing, whatever prompts it: it compares the files with those that it last
// loaded, and loads again if they differ. So it does not matter how a change was made.
package reload

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"dockgate/internal/span"
)

const (
	// refreshInterval spaces out the checks that requests make, as each wakes a thread of the runtime.
	refreshInterval = 20 * time.Millisecond
	// eventInterval spaces out the checks that events prompt. A busy file in the same folder, such
	// as a log, causes events all the time.
	eventInterval = 250 * time.Millisecond
	// A load that failed is tried again, ever less often. Its cause may pass with no change to a
	// file, as a lack of descriptors does.
	firstRetry = 500 * time.Millisecond
	lastRetry  = time.Minute
)

// ErrUnfinished is the error for a file that a program is in the middle of writing.
var ErrUnfinished = errors.New("the file is still being written; " +
	"close it, or write it under a name that starts with a dot and then rename it")

// WholeFunc returns [ErrUnfinished] unless a file that has just been read was whole. Half of a file
// can be valid and still grant too much, such as a rule without its resourceNames.
type WholeFunc func(path string) error

// started anchors the monotonic clock.
var started = time.Now()

// Reloader loads something again when its files change. It is safe for concurrent use.
type Reloader struct {
	name  string
	paths func() []string
	load  func(WholeFunc) error

	seen      atomic.Pointer[listing] // as of the last load, good or bad
	refreshed atomic.Int64            // when the last finished Refresh began, since started

	mu       sync.Mutex // held during a check, and guards the rest
	watcher  *watcher   // nil before Watch
	failure  error      // of the last load
	reported bool       // whether the log has the result of the last load
	backoff  time.Duration
	retry    *time.Timer
}

// New returns a Reloader that has loaded nothing yet. name is for the log and the metrics.
//
// paths lists files, and folders with all that is below them. They need not exist, and a load may
// change them. If paths is nil, only SIGHUP reloads. load must keep its last good state when it
// fails, and is never called twice at once.
func New(name string, paths func() []string, load func(WholeFunc) error) *Reloader {
	if paths == nil {
		paths = func() []string { return nil }
	}
	r := &Reloader{name: name, paths: paths, load: load, retry: time.NewTimer(lastRetry)}
	r.retry.Stop()
	r.seen.Store(&listing{})
	return r
}

// Load loads now, whether or not a file has changed, and leaves the error to the caller.
func (r *Reloader) Load() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.loadFrom(r.listSettled())
	r.reported = true
	return r.failure
}

// Refresh loads a file that was added, replaced or removed before the last [AwaitRefresh] began, in
// any process. Call it before each use of what was loaded. It costs a reading of the clock and, at
// most once in refreshInterval, one stat for each folder.
func (r *Reloader) Refresh() {
	now := int64(time.Since(started))
	if now-r.refreshed.Load() < int64(refreshInterval) {
		return
	}
	if r.seen.Load().foldersChanged() {
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.seen.Load().foldersChanged() { // or another request has done the work
			r.checkLocked()
		}
	}
	r.refreshed.Store(now)
}

// AwaitRefresh is for a command that has changed files. Once it returns, any [Reloader.Refresh]
// sees the change.
func AwaitRefresh() { time.Sleep(refreshInterval) }

// Watch reloads in the background, on a change and on SIGHUP, until ctx ends. No Reloader waits for
// another, so a large or restless policy never delays a revocation.
func (r *Reloader) Watch(ctx context.Context) error {
	w, err := newWatcher()
	if err != nil {
		return fmt.Errorf("watch for changed files: %w", err)
	}
	hangup := make(chan os.Signal, 1)
	signal.Notify(hangup, syscall.SIGHUP)
	r.mu.Lock()
	r.watcher = w
	r.mu.Unlock()
	r.check() // adds the watches, and finds what has changed since the first load
	go func() {
		defer w.close()
		defer signal.Stop(hangup)
		r.run(ctx, w.events, hangup)
	}()
	return nil
}

func (r *Reloader) run(ctx context.Context, events <-chan struct{}, hangup <-chan os.Signal) {
	listening := events
	var resume <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-listening:
			r.check()
			listening = nil
			resume = time.After(eventInterval)
		case <-resume:
			listening = events
		case <-hangup:
			r.force()
		case <-r.retry.C:
			r.tryAgain()
		}
	}
}

// check loads if the files differ from those of the last load.
func (r *Reloader) check() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.checkLocked()
}

func (r *Reloader) checkLocked() {
	files := r.listSettled()
	if files.sameFiles(r.seen.Load()) {
		r.seen.Store(files)
		return
	}
	r.backoff = 0
	r.reported = false
	r.loadFrom(files)
	// Most writers finish at once. The retry reports one that does not.
	if !errors.Is(r.failure, ErrUnfinished) {
		r.report()
	}
}

func (r *Reloader) force() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.backoff = 0
	r.loadFrom(r.listSettled())
	r.report()
}

func (r *Reloader) tryAgain() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.failure == nil {
		return
	}
	files := r.listSettled()
	changed := !files.sameFiles(r.seen.Load())
	r.loadFrom(files)
	if r.failure == nil || changed || !r.reported {
		r.report()
	}
}

// loadFrom loads the files of a listing that was made just now.
func (r *Reloader) loadFrom(files *listing) {
	r.failure = r.load(files.whole)
	// A file that the load has come to name was read before it was watched, so it is read again.
	for !slices.Equal(files.roots, r.paths()) {
		files = r.listSettled()
		r.failure = r.load(files.whole)
	}
	r.seen.Store(files) // last, so that whoever finds the folders unchanged also finds the result
	if r.failure != nil {
		r.backoff = min(max(2*r.backoff, firstRetry), lastRetry)
		r.retry.Reset(r.backoff)
	}
}

// listSettled gives a change of several steps, such as an editor's rename and write, a moment to end.
func (r *Reloader) listSettled() *listing {
	const maxWaits = 5 // files may never rest, as in a run of grants
	files := list(r.paths(), r.watcher)
	for waits := 0; files.unsettled > 0 && waits < maxWaits; waits++ {
		time.Sleep(files.unsettled)
		files = list(r.paths(), r.watcher)
	}
	return files
}

func (r *Reloader) report() {
	r.reported = true
	result := "success"
	if r.failure == nil {
		slog.Info("reloaded " + r.name)
	} else {
		result = "failure"
		message := "cannot reload " + r.name
		if len(r.paths()) > 0 {
			message += "; the last good state stays in force"
		}
		for problem := range strings.Lines(r.failure.Error()) {
			slog.Error(message, "error", strings.TrimSpace(problem))
		}
	}
	reloads, err := otel.Meter(span.Scope).Int64Counter("dockgate.reloads",
		metric.WithDescription("Reloads of files, by target and result."))
	if err == nil {
		reloads.Add(context.Background(), 1, metric.WithAttributes(attribute.String("target", r.name), attribute.String("result", result)))
	}
}
