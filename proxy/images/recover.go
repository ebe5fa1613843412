package images

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"time"

	"github.com/distribution/reference"
	"github.com/docker/docker/api/types/image"
	"github.com/opencontainers/go-digest"

	"dockgate/engine/daemon"
	"dockgate/internal/keylock"
)

const (
	// abandoned is the age at which another gateway's note counts as left over.
	abandoned = time.Hour
	// betweenSweeps is the wait after a sweep that left nothing to try again.
	betweenSweeps = 10 * time.Minute
)

var errInUse = errors.New("the repository is in use")

// Recover starts to undo the work that notes show as left half-way, and goes on until ctx ends. Call it
// before any other method, with a name that is the same in each run and no other live gateway's.
func (s *Store) Recover(ctx context.Context, gateway string) {
	s.signature, s.swept, s.failed = digest.FromString(gateway).Encoded(), make(chan struct{}), make(chan struct{}, 1)
	go func() {
		err := s.sweep(ctx)
		close(s.swept)
		for backoff := time.Second; ; err = s.sweep(ctx) {
			wait := backoff
			switch {
			case err == nil:
				wait, backoff = betweenSweeps, time.Second
			case errors.Is(err, daemon.ErrUnreachable): // requests will come as soon as it is back
			case backoff == time.Second && !errors.Is(err, errInUse):
				slog.Warn("cannot check for image names that a pull or push left behind; trying again", "error", err)
				fallthrough
			default:
				backoff = min(2*backoff, time.Minute)
			}
			select {
			case <-time.After(wait):
			case <-s.failed:
			case <-ctx.Done():
				return
			}
		}
	}()
}

// orRecover passes on the outcome of the end of some work, and has one that failed tried again.
func (s *Store) orRecover(err error) error {
	if err != nil {
		select {
		case s.failed <- struct{}{}:
		default: // a sweep is due already
		}
	}
	return err
}

// sweep waits for no pull or push, so none holds up the recovery of another.
func (s *Store) sweep(ctx context.Context) error {
	rows, err := s.list(ctx, nil)
	for _, row := range rows {
		for _, tag := range row.RepoTags {
			err = errors.Join(err, s.settle(ctx, row, tag))
		}
	}
	return err
}

// settle acts on a tag if it is a note that is left over.
func (s *Store) settle(ctx context.Context, row image.Summary, tag string) error {
	if tag == spared.Hidden(row.ID) {
		// A new one may be that of a namespace that is about to name the image.
		found, err := s.inspect(ctx, row.ID)
		if err != nil || time.Since(found.Metadata.LastTagTime) < abandoned {
			return err
		}
		return s.giveBack(ctx, row.ID)
	}
	if row.Labels[gatewayLabel] != s.signature && time.Since(time.Unix(row.Created, 0)) < abandoned {
		return nil
	}
	if name, ok := pulling.Plain(tag); ok {
		return s.endPull(ctx, reference.FamiliarString(name))
	}
	if name, ok := pushing.Plain(tag); ok {
		lock, free := s.turns.TryAcquire(reference.FamiliarName(name), keylock.Exclusive)
		if !free {
			return errInUse
		}
		defer lock.Release()
		return s.endLoan(ctx, reference.FamiliarString(name))
	}
	if !strings.HasPrefix(tag, void.Prefix()) {
		return nil
	}
	defer s.alone(tag).Release()
	return s.untag(ctx, tag)
}
