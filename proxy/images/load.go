package images

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"

	"github.com/docker/docker/api/types/events"
	"github.com/docker/docker/api/types/image"

	"dockgate/engine"
	"dockgate/proxy/progress"
)

// uploader sends the daemon the archive that it is to load.
type uploader func(archive io.Reader) (*http.Response, error)

// load gives the namespace the images in an archive. report gets each line of the daemon's reply.
func (v View) load(ctx context.Context, archive io.Reader, send uploader, report func(line []byte) error) error {
	creation, err := v.BeginCreation(ctx)
	if err != nil {
		return err
	}
	mapped, out := io.Pipe()
	defer mapped.Close()
	refused := make(chan error, 1)
	var steps sync.Mutex // the daemon's reply and the archive's end are handled by two goroutines
	go func() {
		err := repack(ctx, out, archive, v.Namespace, func(c *contents) error {
			steps.Lock()
			defer steps.Unlock()
			return v.prepare(ctx, c, creation)
		})
		if err != nil {
			refused <- err
		}
		_ = out.CloseWithError(err) // it cannot fail
	}()
	reply, err := accepted(send(mapped)) //nolint:bodyclose // Follow closes it.
	if err == nil {
		err = progress.Follow(reply, func(m *progress.Message) error {
			steps.Lock()
			line, err := v.loaded(ctx, m, creation)
			steps.Unlock()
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
func (v View) prepare(ctx context.Context, c *contents, creation *Creation) error {
	if err := v.refuseBorrowedParts(ctx, c.absent); err != nil {
		return err
	}
	for _, id := range c.ids {
		if !slices.Contains(creation.untagged, id) {
			continue
		}
		found, err := v.inspect(ctx, id)
		if err == nil {
			err = creation.markHostOwned(ctx, found, nil)
		}
		if err != nil {
			return err
		}
	}
	return creation.Reserve(ctx, c.tags...)
}

// refuseBorrowedParts: an index may list platforms that the archive lacks, and the containerd
// store would fill those in from anyone's images.
func (v View) refuseBorrowedParts(ctx context.Context, absent []string) error {
	if len(absent) == 0 {
		return nil
	}
	slices.Sort(absent)
	seen := map[string]bool{} // by the digests among absent that the daemon holds
	err := eachImage(ctx, v.Store, url.Values{"manifests": {"1"}}, func(row image.Summary) {
		held := []string{row.ID}
		for _, manifest := range row.Manifests {
			if manifest.Available {
				held = append(held, manifest.ID)
			}
		}
		for _, digest := range held {
			if _, listed := slices.BinarySearch(absent, digest); listed {
				seen[digest] = seen[digest] || v.see(namesOf(row)) != nil
			}
		}
	})
	for digest, visible := range seen {
		if !visible {
			return badArchive("it lists the manifest %s but does not hold it; save the image whole, or with --platform", digest)
		}
	}
	return err
}

// loaded acts on the daemon's word that it has loaded an image, and returns the line for the client.
func (v View) loaded(ctx context.Context, m *progress.Message, creation *Creation) (line []byte, err error) {
	name, ok := strings.CutPrefix(strings.TrimSpace(m.Stream), "Loaded image: ")
	if !ok {
		return m.Raw, nil
	}
	found, err := creation.adopt(ctx, name)
	if engine.IsNotFound(err) {
		return m.Raw, nil
	}
	if err != nil {
		return nil, err
	}
	// The containerd store makes up an ID for an archive without an index, so the hidden tag may be for another.
	id, hidden := v.hides(name)
	if hidden && id != found.ID {
		err = v.untag(context.WithoutCancel(ctx), name)
	}
	if hidden {
		m.Stream = "Loaded image ID: " + found.ID + "\n"
	}
	v.PublishEvent(events.ActionLoad, found.ID, found.ID, found.Config.Labels)
	return m.Line(), err
}
