package images

import (
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/events"

	"dockgate/proxy/progress"
)

// Load gives the namespace the images in an archive. send uploads the archive that the daemon is
// to get, and report gets each line of its reply.
func (v View) Load(ctx context.Context, archive io.Reader, send func(io.Reader) (*http.Response, error), report func(line []byte) error) error {
	untagged, err := v.Untagged(ctx)
	if err != nil {
		return err
	}
	mapped, out := io.Pipe()
	defer mapped.Close()
	refused, prepared := make(chan error, 1), make(chan []string, 1)
	go func() {
		err := repack(out, archive, v.Namespace, func(c *contents) error {
			prepared <- c.tags
			return v.prepare(ctx, c, untagged)
		})
		if err != nil {
			refused <- err
		}
		_ = out.CloseWithError(err) // it cannot fail
	}()
	reply, err := accepted(send(mapped)) //nolint:bodyclose // Follow closes it.
	var tags []string
	if err == nil {
		err = progress.Follow(reply, func(m *progress.Message) error {
			if len(prepared) > 0 {
				tags = <-prepared
			}
			line, err := v.loaded(context.WithoutCancel(ctx), m, untagged, tags)
			if err != nil {
				return err
			}
			return report(line)
		})
	}
	if err != nil && len(refused) > 0 {
		if reason := <-refused; !errors.Is(reason, io.ErrClosedPipe) {
			return reason
		}
	}
	return err
}

// prepare runs when the archive has passed its checks, before the daemon learns any name from it.
func (v View) prepare(ctx context.Context, c *contents, untagged Untagged) error {
	if err := v.refuseBorrowedParts(ctx, c.absent); err != nil {
		return err
	}
	for _, id := range c.ids {
		if err := untagged.Spare(ctx, id); err != nil {
			return err
		}
	}
	for _, tag := range c.tags {
		if _, err := v.Keep(ctx, tag, c.ids...); err != nil {
			return err
		}
	}
	return nil
}

// refuseBorrowedParts: an index may list platforms that the archive lacks, and the containerd
// store would fill those in from anyone's images.
func (v View) refuseBorrowedParts(ctx context.Context, absent []string) error {
	if len(absent) == 0 {
		return nil
	}
	rows, err := v.list(ctx, map[string][]string{"manifests": {"1"}})
	held := map[string]bool{} // by digest: whether the caller sees it
	for _, row := range rows {
		seen := v.See(row.ID, row.RepoTags, row.RepoDigests) != nil
		held[row.ID] = held[row.ID] || seen
		for _, manifest := range row.Manifests {
			if manifest.Available {
				held[manifest.ID] = held[manifest.ID] || seen
			}
		}
	}
	if i := slices.IndexFunc(absent, func(digest string) bool { seen, there := held[digest]; return there && !seen }); i >= 0 {
		return badArchive("it lists the manifest %s but does not hold it; save the image whole, or with --platform", absent[i])
	}
	return err
}

// loaded acts on the daemon's word that it has loaded an image, and returns the line for the client.
func (v View) loaded(ctx context.Context, m *progress.Message, untagged Untagged, tags []string) (line []byte, err error) {
	name, ok := strings.CutPrefix(strings.TrimSpace(m.Stream), "Loaded image: ")
	if !ok {
		return m.Raw, nil
	}
	found, err := v.inspect(ctx, name)
	if err != nil || found.ID == "" {
		return m.Raw, err
	}
	// The containerd store makes up an ID for an archive without an index, so prepare cannot know it.
	if err := untagged.Spare(ctx, found.ID, tags...); err != nil {
		return nil, err
	}
	id, hidden := v.hides(name)
	if id != found.ID {
		if err = v.Adopt(ctx, found.ID); err == nil && hidden {
			err = v.untag(ctx, name)
		}
	}
	if v.Tell(events.ActionLoad, found.ID, found.ID, found.Config.Labels); hidden {
		m.Stream = "Loaded image ID: " + found.ID + "\n"
	}
	return m.Line(), err
}
