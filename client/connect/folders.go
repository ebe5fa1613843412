package connect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"dockgate/engine"
	"dockgate/filesync"
	"dockgate/proxy/connectwire"
	"dockgate/proxy/portforward/wire"
)

const (
	// linger is how long a folder that no container binds stays in step, so that the next run need not compare it again.
	linger = 10 * time.Minute
	// outageTime is how long a request waits for the mirror to be reached.
	outageTime = time.Minute
)

// folders keeps the user's bound files and the mirror in step.
type folders struct {
	local      *filesync.Local
	link       *link
	containers *containers
	log        *slog.Logger
	machine    string
	// socket is connect's own, and private is the folder of its state.
	socket, private string
	// key is the file of the user's private key, if they have one.
	key string
	// wanted prompts a session.
	wanted chan struct{}

	// sharing is held while a bind is added or dropped. It guards lastUsed.
	sharing  sync.Mutex
	lastUsed map[string]time.Time

	mu         sync.Mutex
	endSession context.CancelFunc
	failure    error // of the latest session
	failedAt   time.Time
}

// offer says where in the mirror each source would lie. withheld has the reason for each one that it leaves out.
func (f *folders) offer(sources map[string]source) (offers connectwire.Offers, withheld error) {
	offers = connectwire.Offers{}
	for _, path := range slices.Sorted(maps.Keys(sources)) {
		subpath, err := f.locate(path, sources[path])
		if err != nil {
			withheld = errors.Join(withheld, err)
			continue
		}
		offers[path] = subpath
	}
	return offers, withheld
}

func (f *folders) locate(path string, s source) (subpath string, err error) {
	if path == f.socket || isDockerSocket(path) {
		return connectwire.Socket, nil
	}
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) && !s.create {
		return "", fmt.Errorf("bind source path does not exist: %s", path)
	}
	located, err := f.local.Locate(path)
	if err != nil {
		return "", err
	}
	if within(f.private, located.Path) || within(located.Path, f.private) { // the server could then name any path or port
		return "", fmt.Errorf("%s would share connect's own state, %s; bind only the files that the container needs", path, f.private)
	}
	if f.sharesKey(located) {
		return "", fmt.Errorf("%s would share your private key, %s; move its folder out, or list it in %s", path, f.key, filesync.IgnoreFile)
	}
	return located.Subpath, nil
}

// sharesKey reports whether a bind would upload the key, with which its containers could act as the user.
func (f *folders) sharesKey(b filesync.Bind) bool {
	if f.key == "" {
		return false
	}
	key, err := f.local.Locate(f.key)
	return err == nil && within(key.Path, b.Path) && !key.Ignored()
}

// isDockerSocket also holds for a missing one, as this machine need have no Docker.
func isDockerSocket(path string) bool {
	info, err := os.Stat(path)
	return filepath.Base(path) == "docker.sock" && (err != nil || info.Mode().Type() == fs.ModeSocket)
}

// within reports whether path is dir or lies below it.
func within(path, dir string) bool {
	relative, err := filepath.Rel(dir, path)
	return err == nil && relative != ".." && !strings.HasPrefix(relative, ".."+string(filepath.Separator))
}

// share starts to synchronize the mirrored sources, adds them to the record, and saves it.
func (f *folders) share(ctx context.Context, r *record, sources map[string]source, offers connectwire.Offers, mirrored []string) error {
	f.sharing.Lock()
	defer f.sharing.Unlock()
	// An earlier container's right to write must not linger over what this one only reads.
	err := f.dropUnused(ctx, func(b filesync.BindStatus) bool {
		return !b.ReadOnly && slices.ContainsFunc(mirrored, func(path string) bool {
			return !sources[path].writable && strings.HasPrefix(offers[path]+"/", b.Subpath+"/")
		})
	})
	if err != nil {
		return err
	}
	for _, path := range mirrored {
		added, err := f.add(path, sources[path], offers[path])
		if err != nil {
			return err
		}
		r.Binds = append(r.Binds, added)
	}
	return f.containers.add(r)
}

// add needs sharing. The source must still be what was offered as subpath.
func (f *folders) add(path string, s source, subpath string) (bind, error) {
	located, err := f.local.Locate(path)
	if err != nil {
		return bind{}, err
	}
	if located.Subpath != subpath {
		return bind{}, fmt.Errorf("%s was moved while the container was created; try again", path)
	}
	if _, err := os.Lstat(located.Path); s.create && errors.Is(err, fs.ErrNotExist) {
		if err := os.MkdirAll(located.Path, 0o755); err != nil { // as Docker does
			return bind{}, err
		}
	}
	added, err := f.local.Add(located.Path, !s.writable)
	if err != nil {
		return bind{}, err
	}
	f.lastUsed[added.Path] = time.Now()
	prompt(f.wanted)
	return bind{Path: added.Path, ReadOnly: !s.writable, Create: s.create && !added.File}, nil
}

// restore treats a source that has been deleted since the create as Docker's start does: it makes an
// empty folder, or fails. The container would otherwise run on the mirror's old copy.
func (f *folders) restore(r *record) error {
	for _, b := range r.Binds {
		if _, err := os.Lstat(b.Path); !errors.Is(err, fs.ErrNotExist) {
			continue
		}
		located, err := f.local.Locate(b.Path)
		if err != nil || located.Path != b.Path || !b.Create {
			return engine.Errorf(http.StatusBadRequest, "bind source path does not exist: %s", b.Path)
		}
		if err := os.MkdirAll(b.Path, 0o755); err != nil {
			return err
		}
	}
	return nil
}

// dropUnused stops synchronizing the chosen binds that no container has, once their last changes are here. It needs sharing.
func (f *folders) dropUnused(ctx context.Context, chosen func(filesync.BindStatus) bool) error {
	used := map[string]bool{}
	f.containers.each(func(r *record) {
		for _, b := range r.Binds {
			used[b.Path] = true
		}
	})
	var unused []string
	binds := f.local.Status().Binds
	for _, b := range binds {
		if used[b.Path] || f.lastUsed[b.Path].IsZero() {
			f.lastUsed[b.Path] = time.Now()
		}
		if !used[b.Path] && chosen(b) {
			unused = append(unused, b.Path)
		}
	}
	if unused == nil {
		return nil
	}
	if err := f.await(ctx, f.local.Download, nil); err != nil {
		return err
	}
	for _, b := range f.local.Status().Binds {
		if !slices.Contains(unused, b.Path) || awaitsDownload(b) {
			continue
		}
		if err := f.local.Drop(b.Path); err != nil {
			return err
		}
		delete(f.lastUsed, b.Path)
	}
	return nil
}

// awaitsDownload reports whether the mirror may hold the only copy of something. A deleted source awaits nothing.
func awaitsDownload(b filesync.BindStatus) bool {
	_, err := os.Lstat(b.Path)
	return b.Error != "" && !b.ReadOnly && !errors.Is(err, fs.ErrNotExist)
}

// tidy drops the binds that have lingered, and ends the session if none is left, which frees the server's helper.
func (f *folders) tidy(ctx context.Context) error {
	pause(ctx, time.Minute)
	if !f.local.Status().Connected {
		return nil
	}
	f.sharing.Lock()
	defer f.sharing.Unlock()
	err := f.dropUnused(ctx, func(b filesync.BindStatus) bool { return time.Since(f.lastUsed[b.Path]) > linger })
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.local.Status().Binds) == 0 && f.endSession != nil {
		f.endSession()
	}
	return err
}

// synchronize runs one session, once there is a bind.
func (f *folders) synchronize(ctx context.Context) error {
	if len(f.local.Status().Binds) == 0 {
		select {
		case <-f.wanted:
		case <-ctx.Done():
		}
		return nil
	}
	ctx, cancel := f.link.untilReset(ctx)
	defer cancel()
	f.mu.Lock()
	f.endSession = cancel
	f.mu.Unlock()
	stream, err := f.link.upgrade(ctx, func(conn wire.Conn) (wire.Conn, error) { return connectwire.OpenMirror(conn, f.machine) })
	if err == nil {
		err = f.local.Run(ctx, stream)
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	err = cmp.Or(err, io.EOF)
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.failure == nil || f.failure.Error() != err.Error() {
		f.log.Warn("files are not synchronized; trying again", "error", err)
	}
	f.failure = err
	f.failedAt = time.Now()
	return err
}

func (f *folders) lastFailure() (at time.Time, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.failedAt, f.failure
}

// upload returns once the container's files are as they are here.
func (f *folders) upload(ctx context.Context, r *record) error {
	if !r.hasBinds() {
		return nil
	}
	if err := f.await(ctx, f.local.Upload, r.Binds); err != nil {
		return engine.Errorf(http.StatusBadGateway, "dockgate connect cannot upload your files: %v", err)
	}
	return nil
}

// download returns once what the container wrote is here.
func (f *folders) download(ctx context.Context, r *record) error {
	if !r.writes() {
		return nil
	}
	if err := f.await(ctx, f.local.Download, r.Binds); err != nil {
		return engine.Errorf(http.StatusBadGateway,
			"dockgate connect cannot download the container's files, which stay on the server until it can: %v", err)
	}
	return nil
}

// await waits at a barrier for as long as files move, and shows the progress. It gives up if the mirror is
// refused or out of reach. A failure of any bind but the needed ones does not count.
func (f *folders) await(ctx context.Context, barrier func(context.Context) error, needed []bind) error {
	const tick = 500 * time.Millisecond
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	done := make(chan error, 1)
	go func() { done <- barrier(ctx) }()
	line := progressLine{request: ctx}
	defer line.clear()
	began := time.Now()
	for outage := time.Duration(0); ; {
		select {
		case err := <-done:
			if err != nil && ctx.Err() == nil && f.onlyOthersFail(needed) {
				return nil
			}
			return err
		case <-time.After(tick):
		}
		status := f.local.Status()
		if status.Connected {
			line.show(status.Progress)
			continue
		}
		outage += tick
		at, failure := f.lastFailure()
		refusal, refused := errors.AsType[*wire.Refusal](failure)
		if outage > outageTime || refused && refusal.Status < http.StatusInternalServerError && at.After(began) {
			return cmp.Or(failure, errors.New("the gateway does not answer"))
		}
	}
}

func (f *folders) onlyOthersFail(needed []bind) (others bool) {
	for _, b := range f.local.Status().Binds {
		if b.Error == "" {
			continue
		}
		if slices.ContainsFunc(needed, func(own bind) bool { return own.Path == b.Path }) {
			return false
		}
		others = true
	}
	return others
}
