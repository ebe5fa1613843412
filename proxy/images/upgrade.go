package images

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/distribution/reference"
	"github.com/docker/docker/api/types/image"
	"github.com/opencontainers/go-digest"
)

// Releases without a journal noted each pull and push as an empty image. This file undoes the work
// that such a release left unfinished.

const (
	pullNote Namespace = "pull.job"
	pushNote Namespace = "push.job"
	// gatewayLabel says whose note it is, as gateways may share a daemon.
	gatewayLabel = "dockgate.gateway"
	// bareLabel says that the host had no name for the pushed image in the tag's repository.
	bareLabel = "dockgate.bare"
	// abandoned is the age at which another gateway's note counts as left over.
	abandoned = time.Hour
)

// Upgrade undoes the work of every note that is left over. What it cannot do at once, it tries again
// in the background until ctx ends. gateway is this one's host name and listening address.
func (s *Store) Upgrade(ctx context.Context, gateway string) {
	const firstTry = 5 * time.Second // the start waits no longer for a daemon that does not answer
	signature := digest.FromString(gateway).Encoded()
	tried := make(chan struct{})
	go func() {
		err := s.undoNotes(ctx, signature)
		close(tried)
		for wait := time.Second; err != nil; wait = min(2*wait, 10*time.Minute) {
			select {
			case <-time.After(wait):
				err = s.undoNotes(ctx, signature)
			case <-ctx.Done():
				return
			}
		}
	}()
	select {
	case <-tried:
	case <-time.After(firstTry):
	}
}

func (s *Store) undoNotes(ctx context.Context, signature string) error {
	var rows []image.Summary
	err := eachImage(ctx, s, nil, func(row image.Summary) {
		if row.Labels[gatewayLabel] != "" && startWith(row.RepoTags, Registry+"/") {
			row.Labels = map[string]string{gatewayLabel: row.Labels[gatewayLabel], bareLabel: row.Labels[bareLabel]}
			rows = append(rows, row)
		}
	})
	for _, row := range rows {
		for _, tag := range row.RepoTags {
			switch owner := row.Labels[gatewayLabel]; {
			case Owner(tag) != "" || !strings.HasPrefix(tag, Registry+"/"):
			case owner != signature && time.Since(time.Unix(row.Created, 0)) < abandoned:
				err = errors.Join(err, errors.New("another gateway may still be at work"))
			default:
				err = errors.Join(err, s.undoNote(ctx, row, tag))
			}
		}
	}
	return err
}

// undoNote makes of a note what the journal would have held, and has that repaired.
func (s *Store) undoNote(ctx context.Context, row image.Summary, note string) error {
	if strings.HasPrefix(note, scratch.Prefix()) {
		return s.removeScratch(ctx, note)
	}
	named, isPull := pullNote.Plain(note)
	if !isPull {
		named, _ = pushNote.Plain(note)
	}
	if named == nil {
		return nil
	}
	before := &hostNames{Name: reference.FamiliarString(named), Tags: map[string]string{}}
	rows, err := s.listRepository(ctx, before.repository())
	if err != nil {
		return err
	}
	if !isPull {
		onPushed, onDisplaced := pushMarkers(before.Name)
		image, err := s.inspect(ctx, onPushed)
		if err != nil {
			return err
		}
		hosts, err := s.inspect(ctx, onDisplaced)
		if err != nil {
			return err
		}
		// Without the marker it stopped before it moved the tag. The note's own image has no plain name to lose.
		before.Pushed = cmp.Or(image.ID, row.ID)
		before.Tags[before.Name] = hosts.ID
	}
	for _, image := range rows {
		digests := image.digestsIn(before.repository())
		switch {
		case isPull && slices.Contains(digests, before.Name):
			before.Untagged = append(before.Untagged, image.ID) // nobody knows whether the host had it
			digests = slices.DeleteFunc(digests, func(name string) bool { return name == before.Name })
		case image.ID == before.Pushed && row.Labels[bareLabel] == "true":
			digests = nil
		}
		before.Digests = append(before.Digests, digests...)
	}
	if err := s.repairHostNames(ctx, before); err != nil {
		return err
	}
	return s.untag(ctx, note)
}
