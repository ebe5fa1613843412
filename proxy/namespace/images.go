package namespace

import (
	"context"
	"net/http"
	"strings"
	"time"

	"github.com/distribution/reference"

	"dockgate/authz/host"
	"dockgate/engine"
	"dockgate/proxy/images"
)

// ownImageView holds the namespace's own images only.
func (s Space) ownImageView() images.View {
	return images.View{Store: s.images, Namespace: images.Namespace(s.name)}
}

// Images is the caller's images: the namespace's own, and the host's that the caller may use.
func (s *Scope) Images(ctx context.Context) images.View {
	if s.image.began.IsZero() {
		s.image.began = time.Now()
	}
	view := s.ownImageView()
	view.ReadAfter = s.image.began
	view.MayBorrow = func(tag string) bool { return s.mayBorrow(ctx, engine.Image, tag).Allowed() }
	return view
}

// imageText maps the stored image names in text back to plain ones.
func (s Space) imageText(text string) string { return images.Namespace(s.name).Text(text) }

// ImageStore is the images of all namespaces.
func (m *Manager) ImageStore() *images.Store { return m.images }

func (s *Scope) resolveImage(ctx context.Context, ref *engine.Ref) error {
	ref.Names = []string{engine.ImageName(ref.Typed, ref.AllTags)}
	named, invalid := images.Parse(ref.Typed)
	switch {
	case ref.Intent == engine.Remote || s.Route.Subresource == "pull" || s.Route.Subresource == "push":
		s.reject(invalid) // and the registry's name stays as it is
		return nil
	case ref.Intent == engine.New:
		stored, err := s.newTag(ref.Typed)
		ref.Address = stored
		s.reject(err)
		return nil
	}
	if s.image.resolver.Store == nil {
		s.images.AwaitPrune(ctx)
		s.image.resolver = s.Images(ctx).Remembering(ctx)
	}
	// Whatever happens below, the daemon is not sent what was typed.
	stored, unstorable := s.ownImageView().Stored(ref.Typed)
	if ref.Address = stored; unstorable != nil {
		ref.Address = s.ownImageView().Hidden("none")
	}
	mayBeID := engine.MayBeID(strings.TrimPrefix(ref.Typed, "sha256:"))
	if invalid == nil && ref.AllTags && reference.IsNameOnly(named) {
		if found, err := s.resolveRepository(ctx, ref, named); found || err != nil || !mayBeID {
			return err
		}
	}
	if unstorable == nil && !mayBeID && !strings.Contains(ref.Typed, "@") && s.Route.Subresource != "save" && s.Route.Verb != "delete" &&
		!s.mayBorrow(ctx, ref.Kind, ref.Names[0]).Allowed() {
		return nil // the stored name is safe without a look-up
	}
	match, err := s.image.resolver.Find(ctx, ref.Typed)
	switch {
	case err == nil:
		s.useImage(ctx, ref, match)
	case engine.AsError(err).Status != http.StatusNotFound && engine.AsError(err).Status != http.StatusBadRequest:
		return err
	case ref.Where == engine.AncestorFilter: // which matches nothing, as in the daemon
	case engine.IsNotFound(err):
		ref.Missing = err
	default:
		s.reject(err)
	}
	return nil
}

// newTag is the stored name for a tag that the request gives.
func (s *Scope) newTag(typed string) (string, error) {
	stored, err := s.ownImageView().Stored(typed)
	switch {
	case err != nil:
		return "", err
	case strings.Contains(typed, "@"):
		return "", engine.Errorf(http.StatusBadRequest, "refusing to create a tag with a digest reference")
	case strings.HasPrefix(engine.ImageName(typed, false), "sha256:"):
		return "", engine.Errorf(http.StatusBadRequest, "refusing to create an ambiguous tag using digest algorithm as name")
	}
	return stored, nil
}

// resolveRepository handles a name that stands for all its tags.
func (s *Scope) resolveRepository(ctx context.Context, ref *engine.Ref, repository reference.Named) (found bool, err error) {
	matches, err := s.image.resolver.TagsOf(ctx, repository)
	for _, match := range matches {
		s.noteImage(ctx, match)
	}
	if len(matches) == 0 && !engine.MayBeID(ref.Typed) {
		ref.Missing = missing(ref.Kind, ref.Names[0]+":latest")
	}
	return len(matches) > 0, err
}

func (s *Scope) useImage(ctx context.Context, ref *engine.Ref, match images.Match) {
	switch {
	case match.Name != "":
		ref.Names = []string{match.Name}
	case len(match.Tags) > 0:
		ref.Names = match.Tags
	default:
		ref.Names = []string{match.ID}
	}
	// A container keeps its image's name as it was typed, so ":latest" is not added.
	if ref.Address = match.Address; !strings.HasSuffix(ref.Typed, ":latest") && !engine.MayBeID(strings.TrimSuffix(ref.Address, ":latest")) && !ref.AllTags {
		ref.Address = strings.TrimSuffix(ref.Address, ":latest")
	}
	ref.Borrowed = match.Lent()
	s.noteImage(ctx, match)
}

// noteImage keeps a match for the later stages, and records the grant that it rests on.
func (s *Scope) noteImage(ctx context.Context, match images.Match) {
	s.image.matches = append(s.image.matches, match)
	if match.Lent() {
		tag := match.Name
		if match.Addresses[tag] == "" {
			tag = match.Borrowed[0]
		}
		s.Record(s.mayBorrow(ctx, engine.Image, tag))
	}
}

// imageRequest is what a request's image stages hand on.
type imageRequest struct {
	began    time.Time
	resolver images.View
	matches  []images.Match

	references []string // the patterns of a list's filter
	fullNames  bool     // they match "docker.io/library/app" too, as in newer engines
	dangling   *bool
	// seen and users are loaded for a reply that describes images. Both are by image ID.
	seen  map[string]*images.Image
	users map[string][]images.User
}

func (s *Scope) admitPush(ctx context.Context) error {
	named, err := images.Parse(s.Target().Typed)
	if err != nil {
		return err
	}
	return host.Require(ctx, &s.Call.Call, images.PushNeed("docker push", named))
}

func (s *Scope) keepPlatforms(context.Context) error {
	if err := s.refuseBorrowed(); err != nil {
		return err
	}
	if len(s.Query["platforms"]) > 0 {
		return engine.Errorf(http.StatusForbidden, "the namespace %q cannot remove one platform of an image, as the daemon would take it from everyone who has that image; remove the whole image", s.name)
	}
	return nil
}
