package namespace

import (
	"context"

	"dockgate/engine"
	"dockgate/proxy/events"
	"dockgate/proxy/images"
)

func newImageStore(lookups, daemon *engine.Client, _ *events.Hub) *images.Store {
	return &images.Store{Lookups: lookups, Daemon: daemon}
}

// ownImageView holds the namespace's own images only.
func (s Space) ownImageView() images.View {
	return images.View{Store: s.images, Namespace: images.Namespace(s.name)}
}

// Images is the caller's images: the namespace's own, and the host's that the caller may use.
func (s *Scope) Images(ctx context.Context) images.View {
	view := s.ownImageView()
	view.MayBorrow = func(tag string) bool { return s.mayBorrow(ctx, engine.Image, tag).Allowed() }
	return view
}

// A namespace runs the host's images that it is granted. No other image route is served.
var imageHandlers = map[string]handler{}

func (s *Scope) resolveImage(ctx context.Context, ref *engine.Ref) error {
	name := engine.ImageName(ref.Typed, false)
	ref.Names, ref.Address = []string{name}, name
	if answer := s.mayBorrow(ctx, ref.Kind, name); answer.Allowed() {
		ref.Borrowed = true
		s.Answers = append(s.Answers, answer)
	} else {
		ref.Missing = missing(ref.Kind, name)
	}
	return nil
}

// imageText maps the stored image names in text back to plain ones.
func (s Space) imageText(text string) string { return text }

// visitImage is the [engine.Visit] for spots that hold images.
func (s *Scope) visitImage(_ context.Context, _ *engine.Spot, value []byte) ([]byte, error) {
	return value, nil
}

// imageEvent is the [events.View] for image events.
func (s *Scope) imageEvent(context.Context, *events.Event) (*events.Event, error) { return nil, nil }

// countImages is the number of images that /info reports.
func (s *Scope) countImages(context.Context) (int, error) { return 0, nil }

// ownImages turns the images of the daemon's disk usage report into the namespace's.
func (s *Scope) ownImages(_ context.Context, usage *diskUsage) error {
	usage.Images, usage.LayersSize = nil, 0
	return nil
}
