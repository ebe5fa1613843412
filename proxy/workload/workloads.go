// Package workload gives a container that mounts the Docker socket one of the gateway instead,
// which acts as the user who made the container, or with less if a label asks for that.
package workload

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/docker/docker/api/types/container"

	"dockgate/engine"
	"dockgate/engine/daemon"
	"dockgate/internal/journal"
	"dockgate/internal/socket"
	"dockgate/proxy/authn"
	"dockgate/proxy/sandbox"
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
	// Dir is the folder of the sockets, and HostDir its path for the daemon.
	Dir, HostDir string
	// Replaces lists the host paths for which a container gets a socket of its own.
	Replaces []string

	// The rest is for serving. Without it, requests can only be judged.

	Records string
	Users   *authn.Users
	// Lookups reads as the look-up user. Daemon does what an allowed create implies.
	Lookups, Daemon *daemon.Client
	Journal         *journal.Journal
	Sandboxes       *sandbox.Manager
	// Serve answers on a listener until that is closed.
	Serve func(net.Listener, authn.Authenticator) error

	creates      journal.Operation[unlinked]
	seenByDaemon atomic.Bool

	mu     sync.Mutex
	byID   map[string]*workload
	byUser map[string][]*workload
}

// root holds a folder for each socket, and is closed to the host's other accounts.
func (w *Workloads) root() string { return filepath.Join(w.Dir, "workloads") }

func (w *Workloads) folder(id string) string { return filepath.Join(w.root(), id) }

func (w *Workloads) hostFolder(id string) string { return filepath.Join(w.HostDir, "workloads", id) }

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
	w.byID, w.byUser = map[string]*workload{}, map[string][]*workload{}
	report := func(id string, err error) {
		if err != nil { // one container's loss must not keep the gateway down
			slog.Error("cannot serve a container's socket", "socket", id, "error", err)
		}
	}
	for _, entry := range entries {
		if id, ok := strings.CutSuffix(entry.Name(), recordSuffix); ok && len(id) == idLength {
			r, err := w.readRecord(id)
			if err == nil {
				_, err = w.add(id, r, time.Time{})
			}
			report(id, err)
		}
	}
	// No request comes before all are known. One that cannot listen stays known, and so guarded.
	for _, s := range w.list() {
		report(s.id, s.listen())
	}
	w.creates = journal.Register(w.Journal, "socket", w.repair)
	go w.tend(ctx)
	return nil
}

func (w *Workloads) tend(ctx context.Context) {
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

func (w *Workloads) add(id string, r record, seen time.Time) (*workload, error) {
	s := &workload{all: w, id: id, user: r.User, seen: seen}
	if err := s.become(r); err != nil {
		return nil, err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.byUser[s.user]) >= maxPerUser {
		return nil, engine.Errorf(http.StatusTooManyRequests,
			"too many requests: User %q is at the limit of %d containers with a socket, counting those removed in the last %v",
			s.user, maxPerUser, grace)
	}
	w.byID[id], w.byUser[s.user] = s, append(w.byUser[s.user], s)
	return s, nil
}

func (w *Workloads) list() []*workload {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Collect(maps.Values(w.byID))
}

func (w *Workloads) of(user string) []*workload {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.byUser[user])
}

// find returns the socket that a cleaned host path is, or is the folder of.
func (w *Workloads) find(source string) *workload {
	root, id := path.Split(strings.TrimSuffix(source, "/"+socketName))
	if root != w.hostFolder("")+"/" {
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
		if state := s.state.Load(); state.OwnsSandbox {
			w.Sandboxes.End(state.Sandbox, "its container's socket has been removed")
		}
		delete(w.byID, id)
		w.byUser[s.user] = slices.DeleteFunc(w.byUser[s.user], func(other *workload) bool { return other == s })
		s.close()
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
	known, asked := w.list(), time.Now()
	if len(known) == 0 {
		return nil
	}
	holders, err := w.holders(ctx)
	if err != nil {
		return err
	}
	for _, s := range known {
		if holders[s.id] != "" {
			s.seen = asked
		}
		if asked.Sub(s.seen) > grace {
			w.remove(s.id)
		}
	}
	return nil
}

// holders maps the ID of each socket that is mounted to that of a container which mounts it.
func (w *Workloads) holders(ctx context.Context) (map[string]string, error) {
	holders := map[string]string{}
	err := w.Lookups.EachRow(ctx, "/containers/json", url.Values{"all": {"1"}}, func(row []byte) error {
		var c struct {
			ID     string
			Mounts []container.MountPoint
		}
		if err := json.Unmarshal(row, &c); err != nil {
			return err
		}
		for _, m := range c.Mounts {
			if s := w.find(m.Source); s != nil {
				holders[s.id] = c.ID
			}
		}
		return nil
	})
	return holders, err
}
