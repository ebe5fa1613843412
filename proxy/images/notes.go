package images

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/distribution/reference"
	"github.com/docker/docker/api/types/image"
	"github.com/opencontainers/go-digest"

	"dockgate/engine"
	"dockgate/proxy/progress"
)

// The gateway's own notes. They are tags, so that a crash loses none.
const (
	// spared marks an image that the host held without a name before a namespace got it.
	spared Namespace = "host.own"
	// During a push, lent marks the image that has a plain tag, and displaced the one that had it.
	lent      Namespace = "push.new"
	displaced Namespace = "push.old"

	// The others are on empty images, which exist while their work is under way. void takes a tag
	// away from another image.
	pulling Namespace = "pull.job"
	pushing Namespace = "push.job"
	void    Namespace = "gate.void"
	// gatewayLabel says whose work it is, as gateways may share a daemon.
	gatewayLabel = "dockgate.gateway"
)

func (s *Store) signature() string { return digest.FromString(s.Gateway).Encoded() }

// begin makes an empty image with the note as its tag. Each label is KEY=VALUE.
func (s *Store) begin(ctx context.Context, note string, labels ...string) error {
	const endOfArchive = 1024
	labels = append(labels, gatewayLabel+"="+s.signature())
	// The message keeps the image from being equal to another.
	query := url.Values{"fromSrc": {"-"}, "repo": {note}, "message": {rand.Text()}, "changes": {"LABEL " + strings.Join(labels, " ")}}
	return s.post(context.WithoutCancel(ctx), "/images/create", query, http.Header{}, make([]byte, endOfArchive), func(*progress.Message) error { return nil })
}

// release removes a note, and leaves its image even if that was the last name.
func (s *Store) release(ctx context.Context, note string) error {
	holder, err := s.inspect(ctx, note)
	switch {
	case err != nil || holder.ID == "":
		return err
	case len(holder.RepoTags) > 1:
		return s.untag(ctx, note)
	}
	return s.vacate(ctx, note)
}

// vacate removes a tag and nothing else. The API has no call for that, so it moves the tag to an
// empty image and removes it from there.
func (s *Store) vacate(ctx context.Context, name string) error {
	empty := void.Hidden(rand.Text())
	defer s.alone(empty).Leave() // keeps the sweep away
	err := s.begin(ctx, empty)
	if err != nil {
		return err
	}
	if err = s.tag(ctx, empty, name); err == nil {
		err = s.untag(ctx, name)
	}
	return errors.Join(err, s.untag(ctx, empty))
}

// orRecover passes on the outcome of the end of some work, and has one that failed tried again.
func (s *Store) orRecover(ctx context.Context, err error) error {
	if err != nil && s.recovering.CompareAndSwap(false, true) {
		go func() {
			defer s.recovering.Store(false)
			s.Recover(ctx)
		}()
	}
	return err
}

// Recover undoes what this gateway left half-way when it was killed. It tries until the daemon answers.
func (s *Store) Recover(ctx context.Context) {
	for wait := time.Second; ; wait = min(2*wait, time.Minute) {
		rows, err := s.list(ctx, nil)
		for _, row := range rows {
			for _, tag := range row.RepoTags {
				err = errors.Join(err, s.sweep(ctx, row, tag))
			}
		}
		if err == nil {
			return
		} else if wait == time.Second && !errors.Is(err, engine.ErrUnreachable) {
			slog.Warn("cannot check for image names that a pull or push left behind; trying again", "error", err)
		}
		select {
		case <-time.After(wait):
		case <-ctx.Done():
			return
		}
	}
}

// sweep acts on a tag if it is a note that is left over.
func (s *Store) sweep(ctx context.Context, row image.Summary, tag string) error {
	if tag == spared.Hidden(row.ID) {
		// A new one may be another gateway's, whose namespace is about to name the image.
		found, err := s.inspect(ctx, row.ID)
		if err != nil || time.Since(found.Metadata.LastTagTime) < time.Hour {
			return err
		}
		return s.giveBack(ctx, row.ID)
	}
	if row.Labels[gatewayLabel] != s.signature() {
		return nil
	}
	if name, ok := pulling.Plain(tag); ok {
		return s.endPull(ctx, reference.FamiliarString(name))
	}
	if name, ok := pushing.Plain(tag); ok {
		return s.recallLoan(ctx, reference.FamiliarString(name))
	}
	if !strings.HasPrefix(tag, void.Prefix()) {
		return nil
	}
	defer s.alone(tag).Leave()
	return s.untag(ctx, tag)
}
