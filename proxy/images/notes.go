package images

import (
	"context"
	"crypto/rand"
	"errors"
	"net/http"
	"net/url"
	"strings"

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

// begin makes an empty image with the note as its tag. Each label is KEY=VALUE.
func (s *Store) begin(ctx context.Context, note string, labels ...string) error {
	const endOfArchive = 1024
	labels = append(labels, gatewayLabel+"="+s.signature)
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
	defer s.alone(empty).Release() // keeps the sweep away
	err := s.begin(ctx, empty)
	if err != nil {
		return err
	}
	if err = s.tag(ctx, empty, name); err == nil {
		err = s.untag(ctx, name)
	}
	return errors.Join(err, s.untag(ctx, empty))
}
