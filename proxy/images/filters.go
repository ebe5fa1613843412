package images

import (
	"context"
	"net/http"
	"path"
	"slices"

	"github.com/distribution/reference"
	"github.com/docker/docker/api/types/versions"

	"dockgate/engine"
)

// listFilters is the filters of a list that concern names. The daemon would apply them to stored ones.
type listFilters struct {
	references []string
	// fullNames says that the references match "docker.io/library/app" too, as in newer engines.
	fullNames bool
	dangling  *bool
}

// takeFilters moves those filters out of the request that the daemon gets.
func (s *Scope) takeFilters(ctx context.Context, bound *engine.Request) error {
	args, err := bound.Filters()
	if err != nil {
		return err
	}
	s.filters.references = args.Get("reference")
	if legacy := bound.Query.Get("filter"); legacy != "" && bound.Before("1.41") {
		s.filters.references = append(s.filters.references, legacy)
	}
	for _, pattern := range s.filters.references {
		if _, err := path.Match(pattern, ""); err != nil {
			return engine.Errorf(http.StatusBadRequest, "%v", err)
		}
	}
	if len(s.filters.references) > 0 {
		newest, err := s.own.Lookups.APIVersion(ctx)
		if err != nil {
			return err
		}
		s.filters.fullNames = !versions.LessThan(newest, "1.55")
	}
	if args.Contains("dangling") {
		dangling, err := args.GetBoolOrDefault("dangling", false)
		if err != nil {
			return engine.Errorf(http.StatusBadRequest, "%v", err)
		}
		s.filters.dangling = &dangling
	}
	engine.SetFilter(args, "reference")
	engine.SetFilter(args, "dangling")
	bound.SetFilters(args)
	bound.SetQuery("filter")
	return nil
}

// apply returns the names that a list shows of an image, and whether it shows the image. As in the
// daemon, "reference" also leaves out the names that it does not match.
func (f listFilters) apply(i *Image) (tags, digests []string, shown bool) {
	tags = f.matching(i.Tags)
	digests = f.matching(i.Digests)
	named := len(tags)+len(digests) > 0
	switch {
	case len(f.references) > 0 && !named:
		return nil, nil, false
	case f.dangling == nil:
		return tags, digests, true
	case *f.dangling:
		return tags, digests, len(i.Tags) == 0
	}
	return tags, digests, named
}

// matching never returns nil, which would be null in JSON.
func (f listFilters) matching(names []string) []string {
	return slices.DeleteFunc(append([]string{}, names...), func(name string) bool { return len(f.references) > 0 && !f.matches(name) })
}

func (f listFilters) matches(name string) bool {
	named, err := reference.ParseNormalizedNamed(name)
	if err != nil {
		return false
	}
	spellings := []string{reference.FamiliarString(named), reference.FamiliarName(named)}
	if f.fullNames {
		spellings = append(spellings, named.String(), named.Name())
	}
	for _, pattern := range f.references {
		for _, spelling := range spellings {
			if found, _ := path.Match(pattern, spelling); found { // takeFilters has refused a bad pattern
				return true
			}
		}
	}
	return false
}
