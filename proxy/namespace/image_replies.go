package namespace

import (
	"bytes"
	"context"
	"encoding/json"
	"net/http"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/distribution/reference"
	"github.com/docker/docker/api/types/image"
	"github.com/docker/docker/api/types/versions"
	lru "github.com/hashicorp/golang-lru/v2"

	"dockgate/engine"
	"dockgate/proxy/images"
)

// narrowImages takes over the filters that concern names. The daemon applies the others.
func (s *Scope) narrowImages(ctx context.Context) error {
	args, err := s.Filters()
	if err != nil {
		return err
	}
	s.image.references = args.Get("reference")
	if legacy := s.Query.Get("filter"); legacy != "" && s.Before("1.41") {
		s.image.references = append(s.image.references, legacy)
	}
	for _, pattern := range s.image.references {
		if _, err := path.Match(pattern, ""); err != nil {
			return engine.Errorf(http.StatusBadRequest, "%v", err)
		}
	}
	if len(s.image.references) > 0 {
		newest, err := s.lookups.APIVersion(ctx)
		if err != nil {
			return err
		}
		s.image.fullNames = !versions.LessThan(newest, "1.55")
	}
	if args.Contains("dangling") {
		dangling, err := args.GetBoolOrDefault("dangling", false)
		if err != nil {
			return engine.Errorf(http.StatusBadRequest, "%v", err)
		}
		s.image.dangling = &dangling
	}
	engine.SetFilter(args, "reference")
	engine.SetFilter(args, "dangling")
	s.SetFilters(args)
	s.SetQuery("filter")
	return nil
}

// survey loads what it takes to describe the images in rows.
func (s *Scope) survey(ctx context.Context, rows []image.Summary, withUsers bool) (err error) {
	seen := s.Images(ctx).Among(rows)
	s.image.seen = map[string]*images.Image{}
	for _, i := range seen {
		s.image.seen[i.ID] = i
	}
	if withUsers {
		s.image.users, err = s.imageUsers(ctx)
	}
	return err
}

func (s *Scope) listImages(ctx context.Context, send engine.Send) (*http.Response, error) {
	s.images.AwaitPrune(ctx)
	s.image.began = time.Now()
	reply, err := images.Relist(ctx, send)
	if err != nil || reply.StatusCode != http.StatusOK {
		return reply, err
	}
	rows, err := s.Images(ctx).Narrow(ctx, reply)
	if err != nil {
		return nil, err
	}
	counted := slices.ContainsFunc(rows, func(row image.Summary) bool { return row.Containers > 0 })
	return reply, s.survey(ctx, rows, counted || s.Bool("manifests"))
}

func (s *Scope) describeImage(ctx context.Context, send engine.Send) (*http.Response, error) {
	if s.Bool("manifests") {
		if err := s.survey(ctx, nil, true); err != nil {
			return nil, err
		}
	}
	return send(ctx)
}

// visitImage is the [engine.Visit] for fields that hold images.
func (s *Scope) visitImage(ctx context.Context, field *engine.ReplyField, value []byte) ([]byte, error) {
	switch field.Form {
	case engine.Mention:
		return s.mentionImage(value), nil
	case engine.Whole:
		return anonymousAnnotations(value)
	}
	var row struct {
		ID                          string
		RepoTags, RepoDigests, Tags []string
	}
	if err := json.Unmarshal(value, &row); err != nil {
		return nil, err
	}
	seen := s.image.seen[row.ID]
	if s.Route.Verb == "get" && s.Route.Resource == "images" {
		seen = s.Images(ctx).See(row.ID, append(row.RepoTags, row.Tags...), row.RepoDigests)
	}
	d := &description{Scope: s, ctx: ctx, image: seen}
	if s.Route.Subresource == "history" {
		return engine.ImageStep.Edit(nil, value, d.step)
	}
	if !d.narrow() {
		return nil, engine.ErrOmit
	}
	return engine.ImageDescription.Edit(nil, value, d.visit)
}

func anonymousAnnotations(value []byte) ([]byte, error) {
	var annotations map[string]string
	err := json.Unmarshal(value, &annotations)
	return encode(images.Anonymous(annotations)), err
}

// mentionImage maps a JSON string that may be a stored image name.
func (s Space) mentionImage(value []byte) []byte {
	if images.Owner(string(bytes.TrimPrefix(value, []byte(`"`)))) != images.Namespace(s.name) {
		return value
	}
	plain, known := plainImages.Get(string(value))
	if !known {
		plain = []byte(s.imageText(string(value)))
		plainImages.Add(string(value), plain)
	}
	return plain
}

// plainImages remembers mentionImage's results, as parsing a name costs more than the rest of a list's row.
var plainImages, _ = lru.New[string, []byte](4096) // fails only for a size below 1

// description maps what a reply says about one image, which is nil if the caller does not see it.
type description struct {
	*Scope
	ctx           context.Context
	image         *images.Image
	tags, digests []string
}

// match reports whether one of the list's patterns matches an image's name.
func (r *imageRequest) match(name string) bool {
	named, err := reference.ParseNormalizedNamed(name)
	if err != nil {
		return false
	}
	spellings := []string{reference.FamiliarString(named), reference.FamiliarName(named)}
	if r.fullNames {
		spellings = append(spellings, named.String(), named.Name())
	}
	for _, pattern := range r.references {
		for _, spelling := range spellings {
			if found, _ := path.Match(pattern, spelling); found { // narrowImages has refused a bad pattern
				return true
			}
		}
	}
	return false
}

// narrow applies a list's filters. As in the daemon, "reference" also leaves out the other names.
func (d *description) narrow() (passes bool) {
	if d.image == nil {
		return false
	}
	filters := d.Scope.image
	matching := func(names []string) []string {
		return slices.DeleteFunc(append([]string{}, names...), func(name string) bool { return len(filters.references) > 0 && !filters.match(name) })
	}
	d.tags, d.digests = matching(d.image.Tags), matching(d.image.Digests)
	if nameless := len(d.tags)+len(d.digests) == 0; nameless && len(filters.references) > 0 || filters.dangling != nil && !*filters.dangling && nameless {
		return false
	} else if nameless && d.Route.Verb == "list" && d.Before("1.43") {
		d.tags, d.digests = []string{"<none>:<none>"}, []string{"<none>@<none>"}
	}
	return filters.dangling == nil || !*filters.dangling || len(d.image.Tags) == 0
}

func (d *description) visit(field *engine.ReplyField, value []byte) ([]byte, error) {
	key := field.Path[strings.LastIndexByte(field.Path, '.')+1:]
	users := d.Scope.image.users[d.image.ID]
	switch {
	case field.Form == engine.Mention:
		return d.mentionImage(value), nil
	case field.Form == engine.Private && value[0] == '"':
		return []byte(`""`), nil
	case field.Form == engine.Private:
		return []byte("null"), nil
	case key == "RepoTags":
		return encode(d.tags), nil
	case key == "RepoDigests":
		return encode(d.digests), nil
	case key == "annotations":
		return anonymousAnnotations(value)
	case field.Form == engine.ID && field.Kind == engine.Container:
		return value, omitUnless(slices.ContainsFunc(users, func(u images.User) bool { return u.ID == text(value) }))
	case field.Form == engine.ID:
		return d.parent(value)
	case value[0] == '-': // not counted
		return value, nil
	case key == "Containers":
		return encode(len(users)), nil
	}
	return []byte("0"), nil // the shared size, which would tell what others have
}

// parent blanks the ID of an image that the caller does not see.
func (d *description) parent(value []byte) ([]byte, error) {
	id := text(value)
	if id == "" || d.Scope.image.seen[id] != nil {
		return value, nil
	}
	if d.Route.Right == "get images" {
		if _, err := d.Images(d.ctx).Find(d.ctx, id); !engine.IsNotFound(err) {
			return value, err
		}
	}
	return []byte(`""`), nil
}

// step is visit for a step of an image's history.
func (d *description) step(field *engine.ReplyField, value []byte) ([]byte, error) {
	switch {
	case field.Form == engine.ID && d.image == nil:
		return encode("<missing>"), nil
	case field.Form == engine.ID:
		return value, nil
	case d.image == nil:
		return []byte("null"), nil
	}
	return encode(d.image.Tags), nil
}

// countImages is the number of images that /info reports.
func (s *Scope) countImages(ctx context.Context) (int, error) {
	seen, err := s.Images(ctx).List(ctx)
	return len(seen), err
}

// ownImages turns the images of the daemon's disk usage report into the namespace's. Each counts
// in full, as the daemon does not say which layers they share among themselves.
func (s *Scope) ownImages(ctx context.Context, usage *diskUsage) error {
	rows := usage.Images
	if usage.LayersSize = 0; rows == nil {
		return nil
	}
	if err := s.survey(ctx, rows, true); err != nil {
		return err
	}
	mapped, err := engine.ImageList.Edit(nil, encode(rows), func(field *engine.ReplyField, value []byte) ([]byte, error) { return s.visitImage(ctx, field, value) })
	if usage.Images = nil; err == nil {
		err = json.Unmarshal(mapped, &usage.Images)
	}
	for _, row := range usage.Images {
		usage.LayersSize += row.Size
	}
	return err
}
