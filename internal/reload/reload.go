// Package reload keeps what is built from files in step with them.
package reload

import (
	"context"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/fsnotify/fsnotify"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"dockgate/internal/span"
)

// A reload waits until files have been quiet for a moment, though not for ever.
const (
	quietTime = 40 * time.Millisecond
	maxDelay  = 400 * time.Millisecond
)

// A reload that failed is tried again, ever less often: the cause may pass with no change to a
// file, as a lack of descriptors does.
const (
	firstRetry = 500 * time.Millisecond
	lastRetry  = time.Minute
)

// Target is something built from files. Reload keeps the last good state when it fails.
type Target interface {
	Reload() error
	// Dirs lists files, and folders with all that is below them. They need not exist.
	// With none, only SIGHUP reloads.
	Dirs() []string
}

// reloader takes an event only as a reason to look, and reloads its target if the files differ
// from last time. So it does not matter how a change was made, or what else shares the folder.
type reloader struct {
	name    string
	target  Target
	seen    fileStates
	backoff time.Duration // the wait before retry
	retry   <-chan time.Time
	watcher *fsnotify.Watcher
	reloads metric.Int64Counter
}

// fileStates tells one version of each file from the next.
type fileStates map[string]fileState

type fileState struct {
	inode          uint64
	size, modified int64
	mode           fs.FileMode
}

// Start reloads each target when its files change and on SIGHUP, until ctx ends.
// The keys name the targets in the log and in metrics. No target waits for another, so a large
// or restless policy never delays a revocation.
func Start(ctx context.Context, targets map[string]Target) error {
	reloads, err := otel.Meter(span.Scope).Int64Counter("dockgate.reloads", metric.WithDescription("Reloads of files, by target and result."))
	if err != nil {
		return err
	}
	for name, target := range targets {
		watcher, err := fsnotify.NewWatcher()
		if err != nil {
			return fmt.Errorf("watch for changed files: %w", err)
		}
		hangup := make(chan os.Signal, 1)
		signal.Notify(hangup, syscall.SIGHUP)
		r := &reloader{name: name, target: target, watcher: watcher, reloads: reloads}
		// A file may have changed between the first load and the first watch.
		r.seen = r.survey()
		if err := r.load(false); err != nil {
			r.report(ctx, err)
		}
		go r.run(ctx, hangup)
	}
	return nil
}

func (r *reloader) run(ctx context.Context, hangup <-chan os.Signal) {
	var quiet, overdue <-chan time.Time
	stir := func() {
		if quiet = time.After(quietTime); overdue == nil {
			overdue = time.After(maxDelay)
		}
	}
	look := func(force bool) {
		quiet, overdue = nil, nil
		// A reload may change what Dirs lists, so look again until nothing is new.
		for now := r.survey(); ctx.Err() == nil && (force || !maps.Equal(now, r.seen)); now, force = r.survey(), false {
			r.seen, r.backoff = now, 0
			r.report(ctx, r.load(force))
		}
	}
	for {
		select {
		case <-ctx.Done():
			_ = r.watcher.Close() // Nothing is left to do about a failure.
			return
		case <-r.watcher.Events:
			stir()
		case err := <-r.watcher.Errors:
			slog.Warn("watching for changed files", "error", err)
			stir()
		case <-hangup:
			look(true)
		case <-quiet:
			look(false)
		case <-overdue:
			look(false)
		case <-r.retry:
			if r.load(false) == nil { // A failure was reported the first time.
				r.report(ctx, nil)
				stir()
			}
		}
	}
}

// load spares a target that knows its files to be as it last read them, unless forced.
func (r *reloader) load(force bool) (err error) {
	if t, knows := r.target.(interface{ UpToDate() bool }); force || !knows || !t.UpToDate() {
		err = r.target.Reload()
	}
	if r.retry = nil; err != nil {
		r.backoff = min(max(2*r.backoff, firstRetry), lastRetry)
		r.retry = time.After(r.backoff)
	}
	return err
}

func (r *reloader) report(ctx context.Context, err error) {
	result := "success"
	if err == nil {
		slog.Info("reloaded " + r.name)
	} else {
		result = "failure"
		message := "cannot reload " + r.name
		if len(r.target.Dirs()) > 0 {
			message += "; the last good state stays in force"
		}
		for problem := range strings.Lines(err.Error()) {
			slog.Error(message, "error", strings.TrimSpace(problem))
		}
	}
	r.reloads.Add(ctx, 1, metric.WithAttributes(attribute.String("target", r.name), attribute.String("result", result)))
}

// survey watches each folder before it reads it, so no change falls between the two.
func (r *reloader) survey() fileStates {
	states := fileStates{}
	for _, root := range r.target.Dirs() {
		r.watchParent(root)
		r.visit(root, states, map[string]bool{})
	}
	return states
}

func (r *reloader) visit(path string, states fileStates, visited map[string]bool) {
	resolved, err := filepath.EvalSymlinks(path)
	if err != nil {
		return
	}
	r.watchParent(resolved)
	info, err := os.Stat(resolved)
	if err != nil {
		return
	}
	if !info.IsDir() {
		states[path] = fileState{info.Sys().(*syscall.Stat_t).Ino, info.Size(), info.ModTime().UnixNano(), info.Mode()}
		return
	}
	if visited[resolved] {
		return
	}
	visited[resolved] = true
	r.watch(resolved)
	entries, _ := os.ReadDir(resolved) // Reload reports what cannot be read.
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), ".") { // editors' and Kubernetes' working files
			r.visit(filepath.Join(path, entry.Name()), states, visited)
		}
	}
}

// watchParent watches the nearest folder above path that exists, to see path come and go.
func (r *reloader) watchParent(path string) {
	for parent := filepath.Dir(path); parent != path; path, parent = parent, filepath.Dir(parent) {
		if resolved, err := filepath.EvalSymlinks(parent); err == nil {
			r.watch(resolved)
			return
		}
	}
}

func (r *reloader) watch(dir string) {
	if err := r.watcher.Add(dir); err != nil && !os.IsNotExist(err) && !os.IsPermission(err) {
		slog.Warn("cannot watch a folder; send SIGHUP after changing it", "folder", dir, "error", err)
	}
}
