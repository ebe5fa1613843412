package images

import (
	"context"
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/distribution/reference"
	"github.com/docker/docker/api/types/events"
	"github.com/docker/docker/api/types/image"

	"dockgate/engine"
)

// View is the images that one caller in a namespace sees.
type View struct {
	*Store
	Namespace
	// MayBorrow reports whether the caller may use the host's tag, such as "busybox:latest".
	// If it is nil, the view holds only the namespace's own images.
	MayBorrow func(tag string) bool
	// ReadAfter is a moment before the daemon's names were read. A tag of the host's that a pull or
	// push has moved since then is not seen on the wrong image.
	ReadAfter time.Time

	rows func() ([]image.Summary, error)
	// nearest says whose tag of each name counts, where a whole list is at hand.
	nearest map[string]Namespace
}

// Remembering returns a view that reads the daemon's list at most once, for resolving many names.
func (v View) Remembering(ctx context.Context) View {
	v.rows = sync.OnceValues(func() ([]image.Summary, error) { return v.readRows(ctx) })
	return v
}

// Image is an image as a namespace sees it.
type Image struct {
	ID string
	// Tags and Digests are short plain names, the borrowed ones included.
	Tags, Digests []string
	// Addresses maps each plain name to the daemon's, except a digest that the daemon only derives.
	Addresses map[string]string
	// Borrowed lists the tags on it that are the host's and that the caller may use.
	Borrowed []string
	// Labels come from the image's configuration.
	Labels map[string]string
	// Created and Size are set only by [View.List].
	Created time.Time
	Size    int64

	own    map[string]string // the namespace's part of Addresses
	lent   map[string]string // its lenders' part
	hidden []string
	// description is the daemon's, for an image that was found by an inspect and not in a list.
	description json.RawMessage
}

// Own reports whether the namespace holds the image itself, with or without a name.
func (i *Image) Own() bool { return len(i.own)+len(i.hidden) > 0 }

// SteadyName is the daemon's name for the image that is least likely to move to another.
func (i *Image) SteadyName() string {
	digests, tags := []string{}, []string{}
	for name, stored := range i.own {
		if isDigest(name) {
			digests = append(digests, stored)
		} else {
			tags = append(tags, stored)
		}
	}
	slices.Sort(digests)
	slices.Sort(tags)
	return slices.Concat(digests, i.hidden, tags, slices.Sorted(maps.Values(i.lent)), i.Borrowed)[0]
}

// see returns what the caller sees of an image with the daemon's names, or nil.
func (v View) see(found names) *Image {
	if v.MayBorrow == nil && !startWith(found.RepoTags, v.Prefix()) {
		return nil
	}
	i := &Image{ID: found.ID, Addresses: map[string]string{}, own: map[string]string{}, lent: map[string]string{}}
	markers := slices.DeleteFunc(slices.Clone(found.RepoTags), func(tag string) bool { return !strings.HasPrefix(tag, pushed.Prefix()) })
	borrowedRepositories := map[string]bool{}
	for _, stored := range found.RepoTags {
		if _, hidden := v.hides(stored); hidden {
			i.hidden = append(i.hidden, stored)
		} else if named, own := v.Plain(stored); own {
			i.own[reference.FamiliarString(named)] = stored
		} else if name := v.lentName(stored); name != "" {
			i.lent[name] = stored
		} else if v.mayBorrow(stored) && !v.isTemporary(stored, found.ID, markers) {
			i.Borrowed = append(i.Borrowed, stored)
			i.Addresses[stored] = stored
			borrowedRepositories[repositoryOf(stored)] = true
		}
	}
	if !i.Own() && len(i.Borrowed)+len(i.lent) == 0 {
		return nil
	}
	maps.Copy(i.Addresses, i.lent)
	maps.Copy(i.Addresses, i.own)
	for name := range i.Addresses {
		if isDigest(name) {
			i.Digests = append(i.Digests, name)
		} else {
			i.Tags = append(i.Tags, name)
		}
	}
	for _, name := range found.RepoDigests {
		repository, digest, _ := strings.Cut(name, "@")
		if named, own := v.Plain(repository); own {
			i.Digests = append(i.Digests, reference.FamiliarName(named)+"@"+digest)
		} else if borrowedRepositories[repository] {
			i.Digests = append(i.Digests, name)
		}
	}
	slices.Sort(i.Tags)
	slices.Sort(i.Digests)
	i.Digests = slices.Compact(i.Digests)
	return i
}

func (v View) mayBorrow(tag string) bool {
	return v.MayBorrow != nil && !strings.HasPrefix(tag, Registry+"/") && !strings.ContainsAny(tag, "@<") && v.MayBorrow(tag)
}

// isTemporary reports whether the image with that ID has a plain tag only for some namespace's pull
// or push. The image's markers tell of another gateway's push.
func (v View) isTemporary(tag, id string, markers []string) bool {
	marks := func(marker string) bool {
		wanted, _ := pushed.Stored(tag)
		return marker == wanted
	}
	return slices.ContainsFunc(markers, marks) || v.holds.isTemporary(tag, id, v.ReadAfter)
}

func namesOf(row image.Summary) names { return names{row.ID, row.RepoTags, row.RepoDigests} }

// repositoryOf takes the tag or the digest off a name that has one of them.
func repositoryOf(name string) string {
	if repository, _, digested := strings.Cut(name, "@"); digested {
		return repository
	}
	return name[:max(strings.LastIndexByte(name, ':'), 0)]
}

func inRepository(repository string) func(name string) bool {
	return func(name string) bool { return repositoryOf(name) == repository }
}

// among returns what the caller sees of the daemon's list, in its order. A tag of the namespace's
// own hides a lender's of the same name, and either hides the host's.
func (v View) among(rows []image.Summary) (seen []*Image) {
	if mayBorrow := v.MayBorrow; mayBorrow != nil {
		v.nearest = v.nearestHolders(rows)
		v.MayBorrow = func(tag string) bool { return v.nearest[tag] == "" && mayBorrow(tag) }
	}
	for _, row := range rows {
		if i := v.see(namesOf(row)); i != nil {
			i.Labels = row.Labels
			i.Created = time.Unix(row.Created, 0)
			i.Size = row.Size
			seen = append(seen, i)
		}
	}
	return seen
}

// List returns every image that the caller sees, newest first.
func (v View) List(ctx context.Context) ([]*Image, error) {
	if v.rows == nil {
		v = v.Remembering(ctx)
	}
	rows, err := v.rows()
	return v.among(rows), err
}

// Match is an image, and the name that it was found by.
type Match struct {
	*Image
	// Name is short and plain, with its tag or digest. It is empty for a match by ID.
	Name string
	// Address reaches the image on the daemon: a stored name, a tag of the host's, or the full ID.
	Address string
}

// BorrowedTag is the host's tag whose grant the match rests on, or "" if it rests on none.
func (m Match) BorrowedTag() string {
	byName := m.Addresses[m.Name] != ""
	switch {
	case m.isLent():
	case byName && m.own[m.Name] == "":
		return m.Name
	case !byName && !m.Own():
		return m.Borrowed[0]
	}
	return ""
}

// Find resolves a name, digest, ID or prefix as the daemon would if it held only what the caller
// sees. The namespace's own name comes before the host's. Anything else is the daemon's 404.
func (v View) Find(ctx context.Context, typed string) (Match, error) {
	prefix := strings.TrimPrefix(typed, "sha256:")
	if engine.IsFullID(prefix) {
		return v.first(ctx, "", "sha256:"+prefix)
	}
	named, err := reference.ParseNormalizedNamed(typed)
	if err != nil {
		return Match{}, engine.Errorf(http.StatusBadRequest, "%v", err)
	}
	missing := noSuchImage(reference.FamiliarString(reference.TagNameOnly(named)))
	named, err = Parse(typed)
	if err != nil {
		return Match{}, missing
	}
	named = reference.TagNameOnly(named)
	name := reference.FamiliarString(named)
	_, digested := named.(reference.Digested)
	var addresses []string
	for _, holder := range append([]Namespace{v.Namespace}, v.Lenders()...) {
		if stored, err := holder.store(named); err == nil {
			addresses = append(addresses, stored)
		}
	}
	if !digested && v.mayBorrow(name) {
		addresses = append(addresses, name)
	}
	if match, err := v.first(ctx, name, addresses...); !engine.IsNotFound(err) {
		return match, err
	}
	if !digested && !engine.MayBeID(prefix) {
		return Match{}, missing
	}
	if digested {
		if match, err := v.byDerivedDigest(ctx, name); !engine.IsNotFound(err) {
			return match, err
		}
	} else if match, found := v.ownByPrefix(ctx, prefix); found {
		return match, nil
	}
	all, err := v.List(ctx)
	all = slices.DeleteFunc(all, func(i *Image) bool {
		return !slices.Contains(i.Digests, name) && (digested || !strings.HasPrefix(i.ID, "sha256:"+prefix))
	})
	switch {
	case err != nil:
		return Match{}, err
	case len(all) == 0 || len(all) > 1 && !digested:
		return Match{}, missing
	case digested:
		return Match{all[0], name, all[0].ID}, nil
	}
	return Match{all[0], "", all[0].ID}, nil
}

// byDerivedDigest finds a name that the containerd store derives from a tag and the image's ID. An inspect
// has one for each of the image's repositories, and the list for only one of them, which may be another's.
func (v View) byDerivedDigest(ctx context.Context, name string) (Match, error) {
	_, id, _ := strings.Cut(name, "@")
	match, err := v.first(ctx, "", id)
	if err != nil {
		return Match{}, err
	}
	if !slices.Contains(match.Digests, name) {
		return Match{}, noSuchImage(name)
	}
	match.Name = name
	return match, nil
}

// ownByPrefix spares the list in the usual case: only one image on the daemon has an ID that starts
// so, and it is the namespace's. The daemon does not tell an ambiguous prefix from an unknown one.
func (v View) ownByPrefix(ctx context.Context, prefix string) (_ Match, found bool) {
	var only struct{ ID string }
	err := v.Lookups.Get(ctx, "/images/sha256:"+prefix+"/json", nil, &only)
	if err != nil || !strings.HasPrefix(only.ID, "sha256:"+prefix) {
		return Match{}, false
	}
	match, err := v.first(ctx, "", only.ID)
	return match, err == nil && match.Own()
}

// first returns the first of addresses that leads to an image that the caller sees under name.
func (v View) first(ctx context.Context, name string, addresses ...string) (Match, error) {
	v.ReadAfter = time.Now()
	missing := name
	for _, address := range addresses {
		found, err := v.inspect(ctx, address)
		if err != nil {
			return Match{}, err
		}
		if i := v.see(found.names); i != nil && (name == "" || i.Addresses[name] != "") {
			i.Labels = found.Config.Labels
			i.description = found.description
			return Match{i, name, address}, nil
		} else if name == "" {
			missing = address
		}
	}
	return Match{}, noSuchImage(missing)
}

func noSuchImage(name string) error {
	return engine.Errorf(http.StatusNotFound, "No such image: %s", name)
}

// TagsOf returns a Match for each tag that the caller sees in a repository, in order of name.
func (v View) TagsOf(ctx context.Context, repository reference.Named) (matches []Match, err error) {
	all, err := v.List(ctx)
	wanted := inRepository(reference.FamiliarName(repository))
	for _, i := range all {
		for _, tag := range i.Tags {
			if wanted(tag) {
				matches = append(matches, Match{i, tag, i.Addresses[tag]})
			}
		}
	}
	slices.SortFunc(matches, func(a, b Match) int { return strings.Compare(a.Name, b.Name) })
	return matches, err
}

// LastTagged is when the image last got a name, in any namespace.
func (v View) LastTagged(ctx context.Context, i *Image) (time.Time, error) {
	found, err := v.inspect(ctx, i.ID)
	return found.Metadata.LastTagTime, err
}

// PublishEvent gives the namespace an event about one of its images, which carries that image's labels.
func (v View) PublishEvent(action events.Action, id, name string, labels map[string]string) {
	if v.Events == nil {
		return
	}
	attributes := map[string]string{}
	maps.Copy(attributes, labels)
	attributes["name"] = name
	v.Events.Publish(string(v.Namespace), events.ImageEventType, action, events.Actor{ID: id, Attributes: attributes})
}

// mayBeID reports whether text could be an image's ID or a prefix of one.
func mayBeID(text string) bool { return engine.MayBeID(strings.TrimPrefix(text, "sha256:")) }

func isDigest(name string) bool { return strings.Contains(name, "@") }
func isTag(name string) bool    { return !isDigest(name) }
