package sockets

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/docker/docker/api/types/container"

	"dockgate/engine"
	"dockgate/internal/socket"
)

const (
	socketName = "docker.sock"
	idLength   = 16
	// maxPerUser bounds the listeners that one user can make the gateway keep.
	maxPerUser = 4096

	sweepEvery = time.Minute
	// grace is how long a socket outlives its container, for an updater that removes it first
	// and then creates another from its description.
	grace = 10 * time.Minute
)

// Workloads gives each container that asks for the daemon's socket one of the gateway's. The
// socket lies alone in a folder that the container mounts read-only. Whom it acts as is in a
// record in another place, which no container mounts.
type Workloads struct {
	// Dir is a folder that the gateway and the daemon see under the same path.
	Dir string
	// Replaces lists the host paths for which a container gets a socket of its own.
	Replaces []string

	// The rest is for serving. Without it, requests can only be judged.

	Records string
	Users   *Users
	// Lookups reads as the look-up user. Daemon does what an allowed create implies.
	Lookups, Daemon *engine.Client
	// Serve answers on a listener until that is closed.
	Serve func(net.Listener, Door) error

	mu     sync.Mutex
	byID   map[string]*workload
	byUser map[string]map[*workload]bool
}

// root holds a folder for each socket, and is closed to the host's other accounts.
func (w *Workloads) root() string { return filepath.Join(w.Dir, "workloads") }

func (w *Workloads) folder(id string) string { return filepath.Join(w.root(), id) }

// Start serves the sockets of earlier runs again, and removes unused ones until ctx ends.
func (w *Workloads) Start(ctx context.Context) error {
	if err := w.secureRoot(); err != nil {
		return err
	}
	if err := os.MkdirAll(w.Records, 0o700); err != nil {
		return err
	}
	entries, err := os.ReadDir(w.Records)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		id, ok := strings.CutSuffix(entry.Name(), recordSuffix)
		if !ok || len(id) != idLength {
			continue
		}
		r, err := w.readRecord(id)
		if err == nil {
			_, err = w.open(id, r, time.Time{})
		}
		if err != nil { // one container's loss must not keep the gateway down
			slog.Error("cannot serve a container's socket", "socket", id, "error", err)
		}
	}
	go func() {
		for tick := time.Tick(sweepEvery); ctx.Err() == nil; {
			w.recordRevocations()
			if err := w.sweep(ctx); err != nil && ctx.Err() == nil {
				slog.Warn("cannot look for unused sockets", "error", err)
			}
			select {
			case <-tick:
			case <-ctx.Done():
			}
		}
	}()
	return nil
}

// secureRoot refuses a place where another account could swap a folder, which the daemon would
// then mount for it.
func (w *Workloads) secureRoot() error {
	if room := socket.MaxPath - len(w.root()) + len(w.Dir) - idLength - len(socketName) - 2; len(w.Dir) > room {
		return fmt.Errorf("%s is too long to hold sockets: use at most %d bytes", w.Dir, room)
	}
	if err := os.MkdirAll(w.root(), 0o700); err != nil {
		return err
	}
	for _, dir := range []string{w.Dir, w.root()} {
		info, err := os.Stat(dir)
		if err != nil {
			return err
		}
		if owner := int(info.Sys().(*syscall.Stat_t).Uid); owner != 0 && owner != os.Geteuid() || info.Mode()&0o022 != 0 {
			return fmt.Errorf("other accounts can write to %s: choose a folder that only the gateway can change", dir)
		}
	}
	return os.Chmod(w.root(), 0o700) // after a boot, the daemon may have made it first
}

// open serves a socket. One that cannot listen is still known, so that its container is still guarded.
func (w *Workloads) open(id string, r *record, seen time.Time) (*workload, error) {
	s := &workload{id: id, user: r.User, seen: seen}
	if err := s.become(r, w.Users); err != nil {
		return nil, err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.byUser[s.user]) >= maxPerUser {
		return nil, engine.Errorf(http.StatusTooManyRequests, "too many requests: User %q is at the limit of %d containers with a socket, counting those removed in the last %v", s.user, maxPerUser, grace)
	}
	if w.byID == nil {
		w.byID, w.byUser = map[string]*workload{}, map[string]map[*workload]bool{}
	}
	if w.byUser[s.user] == nil {
		w.byUser[s.user] = map[*workload]bool{}
	}
	w.byID[id], w.byUser[s.user][s] = s, true
	return s, w.listen(s)
}

// listen makes a socket that any process which can reach it may use: the root keeps others out.
func (w *Workloads) listen(s *workload) (err error) {
	folder := w.folder(s.id)
	if err := errors.Join(os.MkdirAll(folder, 0o755), os.Chmod(folder, 0o755)); err != nil {
		return err
	}
	if s.listener, err = socket.Listen(filepath.Join(folder, socketName), 0o666); err != nil {
		return err
	}
	s.listener.SetUnlinkOnClose(false) // a container that mounts the file can start only while it exists
	go func() {
		if err := w.Serve(s.listener, s); err != nil {
			slog.Error("a container's socket failed", "socket", s.id, "error", err)
		}
	}()
	return nil
}

// find returns the socket that a cleaned host path is, or is the folder of.
func (w *Workloads) find(source string) *workload {
	root, id := path.Split(strings.TrimSuffix(source, "/"+socketName))
	if root != w.root()+"/" {
		return nil
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.byID[id]
}

// remove takes the record last, so that whatever a crash leaves is found again.
func (w *Workloads) remove(id string) {
	w.mu.Lock()
	if s := w.byID[id]; s != nil {
		delete(w.byID, id)
		delete(w.byUser[s.user], s)
		if s.listener != nil {
			_ = s.listener.Close() // the server may have been first
		}
	}
	w.mu.Unlock()
	err := os.RemoveAll(w.folder(id))
	if err == nil {
		err = os.Remove(w.recordPath(id))
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		slog.Warn("cannot remove an unused socket", "socket", id, "error", err)
	}
}

// sweep removes the sockets that no container has mounted for a while, or since the gateway started.
func (w *Workloads) sweep(ctx context.Context) error {
	if len(w.unseenSince(time.Now())) == 0 {
		return nil
	}
	asked := time.Now()
	var containers []struct{ Mounts []container.MountPoint }
	if err := w.Lookups.Get(ctx, "/containers/json", url.Values{"all": {"1"}}, &containers); err != nil {
		return err
	}
	for _, c := range containers {
		for _, m := range c.Mounts {
			if s := w.find(m.Source); s != nil {
				s.seen = asked
			}
		}
	}
	for _, id := range w.unseenSince(asked.Add(-grace)) {
		w.remove(id)
	}
	return nil
}

func (w *Workloads) unseenSince(moment time.Time) (ids []string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for id, s := range w.byID {
		if s.seen.Before(moment) {
			ids = append(ids, id)
		}
	}
	return ids
}
