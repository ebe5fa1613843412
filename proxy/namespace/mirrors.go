package namespace

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/docker/docker/api/types/filters"
	"github.com/docker/docker/api/types/volume"

	"dockgate/authz"
	"dockgate/authz/host"
	"dockgate/engine"
	"dockgate/internal/keylock"
	"dockgate/proxy/api"
	"dockgate/proxy/mirror"
	"dockgate/proxy/ownfiles"
)

// A mirror is a volume of the namespace's that its users never see. Its plain name is mirrorPrefix,
// a digest of the user, and one of the machine.
const (
	// mirrorPrefix starts with a dot, as no name that a user chooses can.
	mirrorPrefix = ".mirror-"
	// maxMirrors is for each user, in all namespaces together. Each has at most one helper.
	maxMirrors = 8
	// maxSandboxMirrors is for each user's sandboxes together. Theirs go with them, and are counted apart.
	maxSandboxMirrors = 64
	// mirrorIdle is how long one stays after the last container or stream that used it.
	mirrorIdle = 14 * 24 * time.Hour
	// mirrorsTendEvery is also how exact the time of the last use is.
	mirrorsTendEvery = time.Hour
)

// mirrorUse is the record of one mirror.
type mirrorUse struct {
	Volume string    `json:"volume"`
	Used   time.Time `json:"used"`
}

// isMirror reports whether a volume's stored name is that of a mirror.
func isMirror(stored string) bool {
	owner := ownerOf(stored)
	return owner != "" && strings.HasPrefix(stored[len(storedPrefix+owner+"__"):], mirrorPrefix)
}

// userPart is how the plain names of one user's mirrors start.
func userPart(user string) string {
	return fmt.Sprintf("%s%.16x-", mirrorPrefix, sha256.Sum256([]byte(user)))
}

// Mirror implements [api.Scope].
func (s *Scope) Mirror(ctx context.Context) (*api.Mirror, error) {
	if err := ownfiles.RequireSubpaths(ctx, s.Call, "a bind of your own files through `dockgate connect`"); err != nil {
		return nil, err
	}
	stored := fmt.Sprintf("%s%s%.8x", s.prefix, userPart(s.User.Name), sha256.Sum256([]byte(s.Connect.Machine)))
	return &api.Mirror{Volume: stored, Use: func(ctx context.Context) error { return s.useMirror(ctx, stored) }}, nil
}

func (s *Scope) streamToMirror(ctx context.Context) (*api.Plan, error) {
	return mirror.Prepare(ctx, s.Call, s, s.helpers)
}

// lockMirrors holds off other changes to the mirrors of the user whose this one is.
func (m *Manager) lockMirrors(ctx context.Context, stored string) (*keylock.Lock, error) {
	plain, _ := m.Space(ownerOf(stored)).plain(stored)
	return m.locks.Acquire(ctx, plain[:strings.LastIndexByte(plain, '-')+1], keylock.Exclusive)
}

func (s *Scope) useMirror(ctx context.Context, stored string) error {
	lock, err := s.lockMirrors(ctx, stored)
	if err != nil {
		return err
	}
	defer lock.Release()
	found, err := s.peek(ctx, engine.Volume, stored)
	if err != nil {
		return err
	}
	if found.Name != "" {
		return s.noteUse(stored)
	}
	others, err := s.listMirrors(ctx, filters.Arg("name", userPart(s.User.Name)))
	if err != nil {
		return err
	}
	others = slices.DeleteFunc(others, func(other string) bool { return authz.IsSandbox(ownerOf(other)) != authz.IsSandbox(s.name) })
	if authz.IsSandbox(s.name) && len(others) >= maxSandboxMirrors {
		return engine.Errorf(http.StatusTooManyRequests,
			"too many requests: User %q is at the limit of %d sandboxes that bind files; wait for a job to end", s.User.Name, maxSandboxMirrors)
	}
	if !authz.IsSandbox(s.name) && len(others) >= maxMirrors {
		return engine.Errorf(http.StatusTooManyRequests, "too many requests: User %q is at the limit of %d mirrors, one for each machine. "+
			"A mirror goes when nothing has used it for %d days, and an administrator can remove them with: dockgate namespace clean %s",
			s.User.Name, maxMirrors, mirrorIdle/(24*time.Hour), s.name)
	}
	if err := s.noteUse(stored); err != nil { // first, so that a crash leaves none that would never go
		return err
	}
	return s.writer.Call(context.WithoutCancel(ctx), http.MethodPost, "/volumes/create", nil, volume.CreateOptions{Name: stored}, nil)
}

func (m *Manager) listMirrors(ctx context.Context, only ...filters.KeyValuePair) (stored []string, err error) {
	query := engine.FilterQuery(filters.NewArgs(only...))
	err = eachRow(ctx, m, engine.Volume, selection{everyOwner: true}, "/volumes", query, func(item Item, _ struct{}) {
		if isMirror(item.stored) {
			stored = append(stored, item.stored)
		}
	})
	return stored, err
}

// lastUse is the zero time if there is no record that can be read.
func (m *Manager) lastUse(stored string) time.Time {
	record, _ := m.mirrorUses.Get(stored) // the next use replaces a damaged one
	if record == nil {
		return time.Time{}
	}
	return record.Used
}

func (m *Manager) noteUse(stored string) error {
	if time.Since(m.lastUse(stored)) < time.Minute { // so that a project's creates share one write
		return nil
	}
	return m.mirrorUses.Put(stored, mirrorUse{Volume: stored, Used: time.Now()})
}

// TendMirrors removes the mirrors that nothing has used for long, from now until ctx ends.
func (m *Manager) TendMirrors(ctx context.Context) {
	for {
		wait := mirrorsTendEvery
		if err := m.tendMirrors(ctx); err != nil && ctx.Err() == nil {
			slog.Warn("cannot look for unused mirrors", "error", err)
			wait = tendEvery
		}
		select {
		case <-time.After(wait):
		case <-ctx.Done():
			return
		}
	}
}

func (m *Manager) tendMirrors(ctx context.Context) error {
	recorded, err := m.mirrorUses.All()
	if len(recorded) == 0 {
		return err
	}
	unused, failure := m.listMirrors(ctx, filters.Arg("name", mirrorPrefix), filters.Arg("dangling", "true"))
	if failure != nil {
		return errors.Join(err, failure)
	}
	for _, record := range recorded {
		if isMirror(record.Volume) {
			err = errors.Join(err, m.tendMirror(ctx, record.Volume, slices.Contains(unused, record.Volume)))
		}
	}
	return err
}

func (m *Manager) tendMirror(ctx context.Context, stored string, unused bool) error {
	lock, err := m.lockMirrors(ctx, stored)
	if err != nil {
		return err
	}
	defer lock.Release()
	found, err := m.peek(ctx, engine.Volume, stored)
	switch {
	case err != nil:
		return err
	case found.Name == "":
	case !unused:
		return m.noteUse(stored)
	case time.Since(m.lastUse(stored)) < mirrorIdle:
		return nil
	default:
		if err := m.Space(ownerOf(stored)).remove(ctx, engine.Volume, stored, nil); err != nil {
			return err
		}
	}
	return m.mirrorUses.Remove(stored)
}

// removeVolumeItem ends a mirror's helper first, unless a container uses the mirror too.
func (s Space) removeVolumeItem(ctx context.Context, item Item) error {
	const tries, pause = 20, 100 * time.Millisecond // the daemon removes a helper that has ended in its own time
	for try := 1; ; try++ {
		err := s.removeItem(ctx, item)
		if err == nil || !isMirror(item.stored) || engine.AsError(err).Status != http.StatusConflict || try == tries {
			return err
		}
		query := engine.FilterQuery(filters.NewArgs(filters.Arg("volume", item.stored)))
		query.Set("all", "1")
		var users []stub
		if err := s.lookups.Get(ctx, "/containers/json", query, &users); err != nil {
			return err
		}
		if slices.ContainsFunc(users, func(c stub) bool { return !strings.HasPrefix(c.storedName(), "/"+host.HelperPrefix) }) {
			return err
		}
		for _, helper := range users {
			_ = s.remove(ctx, engine.Container, helper.ID, url.Values{"force": {"1"}}) // the next try tells
		}
		time.Sleep(pause)
	}
}
