package images

import (
	"context"
	"encoding/json"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/image"

	"dockgate/engine"
)

// collect loads what it takes to describe the images in rows.
func (s *Scope) collect(ctx context.Context, rows []image.Summary, withUsers bool) (err error) {
	s.seen = map[string]*Image{}
	for _, i := range s.View(ctx).among(rows) {
		s.seen[i.ID] = i
	}
	if withUsers {
		s.users, err = s.findUsers(ctx)
	}
	return err
}

// describers has the routes whose replies describe whole images.
var describers = engine.Table(map[string]func(*Scope, context.Context, []byte) ([]byte, error){
	"GET /images/json":        (*Scope).showRow,
	"GET /images/{*}/json":    (*Scope).showDetail,
	"GET /images/{*}/history": (*Scope).showStep,
})

// Visit is the [engine.Visit] for the fields of any reply that hold images.
func (s *Scope) Visit(ctx context.Context, field *engine.ReplyField, value []byte) ([]byte, error) {
	switch field.Form {
	case engine.Mention:
		return s.own.Mention(value), nil
	case engine.Whole:
		return anonymousAnnotations(value)
	}
	describe := describers[s.Route]
	if describe == nil {
		return nil, engine.ErrOmit
	}
	return describe(s, ctx, value)
}

// Summaries lists the images that the caller sees, in the user's view, as "docker system df" has them.
func (s *Scope) Summaries(ctx context.Context) (shown []image.Summary, err error) {
	rows, err := s.View(ctx).readRows(ctx)
	if err != nil {
		return nil, err
	}
	// An engine that does not count gives -1.
	used := slices.ContainsFunc(rows, func(row image.Summary) bool { return row.Containers != 0 })
	if err := s.collect(ctx, rows, used); err != nil {
		return nil, err
	}
	for i := range rows { // a figure that is not -1 is replaced by the namespace's
		rows[i].Containers, rows[i].SharedSize = 0, 0
	}
	mapped, err := engine.ImageList.Edit(nil, encode(rows), func(_ *engine.ReplyField, row []byte) ([]byte, error) {
		return s.showRow(ctx, row)
	})
	if err == nil {
		err = json.Unmarshal(mapped, &shown)
	}
	return shown, err
}

// showRow maps one row of a list.
func (s *Scope) showRow(_ context.Context, value []byte) ([]byte, error) {
	var row struct{ ID string }
	if err := json.Unmarshal(value, &row); err != nil {
		return nil, err
	}
	seen := s.seen[row.ID]
	if seen == nil {
		return nil, engine.ErrOmit
	}
	tags, digests, shown := s.filters.apply(seen)
	if !shown {
		return nil, engine.ErrOmit
	}
	if len(tags)+len(digests) == 0 && s.Route.Lists() && s.Before("1.43") {
		tags = []string{"<none>:<none>"}
		digests = []string{"<none>@<none>"}
	}
	d := description{namespace: s.own.Namespace, tags: tags, digests: digests, users: s.users[row.ID]}
	d.sees = func(id string) (bool, error) { return s.seen[id] != nil, nil }
	return engine.ImageDescription.Edit(nil, value, d.visit)
}

// showDetail maps the reply to an inspect.
func (s *Scope) showDetail(ctx context.Context, value []byte) ([]byte, error) {
	var found names
	if err := json.Unmarshal(value, &found); err != nil {
		return nil, err
	}
	view := s.View(ctx)
	seen := view.see(found)
	if seen == nil {
		return nil, engine.ErrOmit
	}
	d := description{namespace: s.own.Namespace, users: s.users[found.ID]}
	d.tags, d.digests, _ = listFilters{}.apply(seen)
	d.sees = func(id string) (bool, error) {
		_, err := view.Find(ctx, id)
		if engine.IsNotFound(err) {
			return false, nil
		}
		return err == nil, err
	}
	return engine.ImageDescription.Edit(nil, value, d.visit)
}

// showStep maps one step of an image's history.
func (s *Scope) showStep(ctx context.Context, value []byte) ([]byte, error) {
	var step struct {
		ID   string
		Tags []string
	}
	if err := json.Unmarshal(value, &step); err != nil {
		return nil, err
	}
	seen := s.View(ctx).see(names{ID: step.ID, RepoTags: step.Tags})
	return engine.ImageStep.Edit(nil, value, func(field *engine.ReplyField, value []byte) ([]byte, error) {
		switch {
		case field.Form == engine.ID && seen == nil:
			return encode("<missing>"), nil
		case field.Form == engine.ID:
			return value, nil
		case seen == nil:
			return []byte("null"), nil
		}
		return encode(seen.Tags), nil
	})
}

func anonymousAnnotations(value []byte) ([]byte, error) {
	var annotations map[string]string
	err := json.Unmarshal(value, &annotations)
	return encode(anonymous(annotations)), err
}

// description is what the caller may know of one image, in the fields that concern all who share it.
type description struct {
	namespace     Namespace
	tags, digests []string
	users         []User
	// sees reports whether the caller sees another image, such as this one's parent.
	sees func(id string) (bool, error)
}

func (d description) visit(field *engine.ReplyField, value []byte) ([]byte, error) {
	key := field.Path[strings.LastIndexByte(field.Path, '.')+1:]
	switch {
	case field.Form == engine.Mention:
		return d.namespace.Mention(value), nil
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
		return d.container(value)
	case field.Form == engine.ID:
		return d.parent(value)
	case value[0] == '-': // the daemon has not counted
		return value, nil
	case key == "Containers":
		return encode(len(d.users)), nil
	}
	return []byte("0"), nil // the shared size, which would tell what others have
}

// idIn reads a JSON string that holds an ID, and so has nothing to unescape. Anything else is "".
func idIn(value []byte) string {
	if value[0] != '"' {
		return ""
	}
	return strings.Trim(string(value), `"`)
}

// container leaves out the ID of one that is not the namespace's.
func (d description) container(value []byte) ([]byte, error) {
	if !slices.ContainsFunc(d.users, func(u User) bool { return u.ID == idIn(value) }) {
		return nil, engine.ErrOmit
	}
	return value, nil
}

// parent blanks the ID of an image that the caller does not see.
func (d description) parent(value []byte) ([]byte, error) {
	id := idIn(value)
	if id == "" {
		return value, nil
	}
	seen, err := d.sees(id)
	if seen {
		return value, nil
	}
	return []byte(`""`), err
}
