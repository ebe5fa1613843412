package login

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"github.com/gofrs/flock"

	"dockgate/client"
	"dockgate/proxy/login/wire"
)

const (
	// lookEvery is how often the clock is compared with what is due. Timers stop while a machine sleeps.
	lookEvery = 10 * time.Second
	// After a failure the next try waits half as long as the renewal is overdue, within these.
	shortestRetry, longestRetry = time.Second, 10 * time.Minute
)

func (l *Login) nextTry() time.Time {
	return slices.MaxFunc([]time.Time{l.Due, l.Retry}, time.Time.Compare)
}

func (l *Login) isDue() bool { return time.Now().After(l.nextTry()) }

// isWanted is isDue for a command that cannot do without the login.
func (l *Login) isWanted() bool { return l.isDue() || time.Now().After(l.Expires) }

// Renew gets new certificates now, and with them the contexts of the user's present namespaces.
func (h Home) Renew(ctx context.Context, address string) (*Login, error) {
	return h.renewIf(ctx, address, nil)
}

// RenewIfDue is [Home.Renew] for a login that is due or has expired.
func (h Home) RenewIfDue(ctx context.Context, l *Login) (err error) {
	if l.isWanted() {
		_, err = h.renewIf(ctx, l.Address, (*Login).isWanted)
	}
	return err
}

// renewIf asks due under the lock, as another process may have been first. Without due, the user has asked.
func (h Home) renewIf(ctx context.Context, address string, due func(*Login) bool) (renewed *Login, err error) {
	err = h.locked(ctx, address, func(l *Login) error {
		renewed = l
		if l == nil {
			return ErrNotLoggedIn
		}
		if due != nil && !due(l) {
			return nil
		}
		err := h.renew(ctx, l, due == nil)
		if err == nil {
			return nil
		}
		l.Retry = time.Now().Add(min(max(time.Since(l.Due)/2, shortestRetry), longestRetry))
		if l.Source == nil && refusedWith(err, http.StatusUnauthorized) { // only a new invitation helps
			l.Background = false
			l.Retry = time.Now().Add(longestRetry)
		}
		return errors.Join(err, h.save(l))
	})
	return renewed, err
}

func (h Home) renew(ctx context.Context, l *Login, asked bool) error {
	pair, err := l.keyPair()
	if err != nil {
		return err
	}
	hello, err := l.greet(ctx)
	if err != nil {
		return err
	}
	var request wire.Request
	if l.Source != nil {
		request.Token, err = l.Source.freshToken(ctx, hello.Info)
		if err := errors.Join(err, h.save(l)); err != nil { // a provider may have replaced the refresh token
			return err
		}
	}
	var grant wire.Grant
	if err := l.call(ctx, http.MethodPost, pair, request, &grant); err != nil {
		return err
	}
	return h.install(l, hello, grant, asked)
}

// KeepRenewed renews each login when it is due, until ctx ends.
func (h Home) KeepRenewed(ctx context.Context, log *slog.Logger) {
	h.renewWhile(ctx, log, func([]*Login) bool { return true })
}

func (h Home) renewWhile(ctx context.Context, log *slog.Logger, needed func([]*Login) bool) {
	for ctx.Err() == nil {
		logins, _ := h.List() // the next command reports a damaged one
		if !needed(logins) {
			return
		}
		wait := lookEvery
		for _, l := range logins {
			wait = min(wait, max(time.Until(l.nextTry()), shortestRetry))
			if !l.isDue() {
				continue
			}
			if _, err := h.renewIf(ctx, l.Address, (*Login).isDue); err != nil {
				log.Warn("cannot renew a login", "gateway", l.Address, "error", err)
			}
		}
		pause(ctx, wait)
	}
}

func wantRenewer(logins []*Login) bool {
	return slices.ContainsFunc(logins, func(l *Login) bool { return l.Background })
}

func (h Home) renewerLock() *flock.Flock {
	return flock.New(filepath.Join(h.dir, "renewer"+lockSuffix))
}

// RunRenewer is [Home.KeepRenewed] for a process of its own. It returns once no login wants that
// process, and at once if another runs.
func (h Home) RunRenewer(ctx context.Context, log *slog.Logger) error {
	if logins, err := h.List(); !wantRenewer(logins) {
		return err
	}
	lock := h.renewerLock()
	waiting, cancel := context.WithTimeout(ctx, time.Second) // StartRenewer holds it for a moment
	defer cancel()
	if locked, _ := lock.TryLockContext(waiting, 50*time.Millisecond); locked {
		h.renewWhile(ctx, log, wantRenewer)
	}
	return lock.Close()
}

// StartRenewer runs this program in the background, with arguments that make it call
// [Home.RunRenewer], if a login wants that. The docker CLI runs nothing that could renew a certificate.
func (h Home) StartRenewer(args ...string) error {
	if logins, _ := h.List(); !wantRenewer(logins) {
		return nil
	}
	lock := h.renewerLock()
	free, err := lock.TryLock()
	if err := errors.Join(err, lock.Close()); err != nil || !free {
		return err
	}
	program, err := os.Executable()
	if err != nil {
		return err
	}
	child := exec.Command(program, args...)
	child.Dir = os.TempDir() // or the present folder could not be unmounted
	child.Env = append(os.Environ(), "DOCKER_CONFIG="+string(h.config))
	child.SysProcAttr = client.Detached()
	if err := child.Start(); err != nil {
		return err
	}
	return child.Process.Release()
}
