package images

import (
	"context"
	"net/http"
	"strings"

	"github.com/distribution/reference"

	"dockgate/engine"
)

// resolution is what a route needs to know of the images that it names.
type resolution int

const (
	// addressOnly looks an image up only if its stored name may not be the answer.
	addressOnly resolution = iota
	// inRegistry leaves the name as it is, for a handler that talks to a registry.
	inRegistry
	// withMatch always looks the image up, for a handler that works from [Scope.matches].
	withMatch
)

var resolutions = engine.Table(map[string]resolution{
	"POST /images/create?fromImage": inRegistry,
	"POST /images/{*}/push":         inRegistry,
	"GET /images/get":               withMatch,
	"GET /images/{*}/get":           withMatch,
	"DELETE /images/{*}":            withMatch,
})

// Resolve gives a name in the request an address that reaches only what the caller sees. invalid is
// the daemon's answer to a name that it would refuse. The client gets that once the request is admitted.
func (s *Scope) Resolve(ctx context.Context, ref *engine.Ref) (invalid, err error) {
	ref.Names = []string{engine.ImageName(ref.Typed, ref.AllTags)}
	switch {
	case ref.Intent == engine.Remote || resolutions[s.Route] == inRegistry:
		_, invalid = Parse(ref.Typed)
		return invalid, nil
	case ref.Intent == engine.New:
		ref.Address, invalid = s.newTag(ref.Typed)
		return invalid, nil
	}
	err = s.resolveExisting(ctx, ref)
	if err == nil {
		return nil, nil
	}
	switch status := engine.AsError(err).Status; {
	case status != http.StatusNotFound && status != http.StatusBadRequest:
		return nil, err
	case ref.Where == engine.AncestorFilter: // which matches nothing, as in the daemon
	case status == http.StatusNotFound:
		ref.Missing = err
	default:
		invalid = err
	}
	return invalid, nil
}

// newTag is the stored name for a tag that the request gives.
func (s *Scope) newTag(typed string) (string, error) {
	stored, err := s.own.Stored(typed)
	switch {
	case err != nil:
		return "", err
	case isDigest(typed):
		return "", engine.Errorf(http.StatusBadRequest, "refusing to create a tag with a digest reference")
	case strings.HasPrefix(engine.ImageName(typed, false), "sha256:"):
		return "", engine.Errorf(http.StatusBadRequest, "refusing to create an ambiguous tag using digest algorithm as name")
	}
	return stored, nil
}

func (s *Scope) resolveExisting(ctx context.Context, ref *engine.Ref) error {
	if s.resolver.Store == nil {
		s.resolver = s.View(ctx).Remembering(ctx)
	}
	// Whatever happens below, the daemon is not sent what was typed.
	stored, unstorable := s.own.Stored(ref.Typed)
	ref.Address = stored
	if unstorable != nil {
		ref.Address = s.own.Hidden("none")
	}
	named, invalid := Parse(ref.Typed)
	if invalid == nil && ref.AllTags && reference.IsNameOnly(named) {
		found, err := s.resolveRepository(ctx, named)
		switch {
		case found || err != nil:
			return err
		case !mayBeID(ref.Typed):
			return noSuchImage(ref.Names[0] + ":latest")
		}
	}
	isPlainTag := unstorable == nil && !mayBeID(ref.Typed) && !isDigest(ref.Typed)
	if isPlainTag && resolutions[s.Route] == addressOnly && s.resolver.Lenders() == nil && !s.resolver.MayBorrow(ref.Names[0]) {
		return nil // the stored name is safe without a look-up
	}
	match, err := s.resolver.Find(ctx, ref.Typed)
	if err != nil {
		return err
	}
	s.addMatch(ctx, match)
	match.setOn(ref)
	return nil
}

// resolveRepository handles a name that stands for all its tags.
func (s *Scope) resolveRepository(ctx context.Context, repository reference.Named) (found bool, err error) {
	matches, err := s.resolver.TagsOf(ctx, repository)
	for _, match := range matches {
		s.addMatch(ctx, match)
	}
	return len(matches) > 0, err
}

// addMatch keeps a match for the handler, and records the grant that it rests on.
func (s *Scope) addMatch(ctx context.Context, match Match) {
	s.matches = append(s.matches, match)
	if tag := match.BorrowedTag(); tag != "" {
		s.Record(s.askToBorrow(ctx, tag))
	}
}

func (m Match) setOn(ref *engine.Ref) {
	switch {
	case m.Name != "":
		ref.Names = []string{m.Name}
	case len(m.Tags) > 0:
		ref.Names = m.Tags
	default:
		ref.Names = []string{m.ID}
	}
	ref.Borrowed = m.BorrowedTag() != ""
	ref.Address = m.Address
	// A container keeps its image's name as it was typed, so ":latest" is not added.
	untagged := strings.TrimSuffix(m.Address, ":latest")
	if !strings.HasSuffix(ref.Typed, ":latest") && !engine.MayBeID(untagged) && !ref.AllTags {
		ref.Address = untagged
	}
	// This spares a create the same look-up, which takes the daemon time for each of everyone's names for the image.
	if ref.Where == engine.ImageField && m.description != nil {
		ref.Object = &engine.Object{ID: m.ID, Names: ref.Names, Address: ref.Address, JSON: m.description}
	}
}
