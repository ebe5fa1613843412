package images

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/distribution/reference"
	"github.com/docker/docker/api/types/image"

	"dockgate/authz"
)

// A sandbox reads the images of the namespace, and of any sandbox, that it lies in: its lenders.
// It writes only names of its own, so it cannot change what a name means to anyone else.

// lenders lists them, the nearest first.
func (n Namespace) lenders() (list []Namespace) {
	for outer, more := authz.Outer(string(n)); more; outer, more = authz.Outer(outer) {
		list = append(list, Namespace(outer))
	}
	return list
}

// reads reports whether owner is the namespace or one of its lenders.
func (n Namespace) reads(owner Namespace) bool {
	return owner != "" && authz.Inside(string(n), string(owner))
}

// Lenders are those whose named images the view holds. One of a namespace's own images has none.
func (v View) Lenders() []Namespace {
	if v.MayBorrow == nil {
		return nil
	}
	return v.lenders()
}

// lentName returns the short plain name of a lender's stored one, or "" for any other.
func (v View) lentName(stored string) string {
	owner := Owner(stored)
	if v.MayBorrow == nil || owner == v.Namespace || !v.reads(owner) {
		return ""
	}
	named, ok := owner.Plain(stored)
	if !ok {
		return ""
	}
	name := reference.FamiliarString(named)
	if isTag(name) && len(v.nearest[name]) > len(owner) {
		return ""
	}
	return name
}

// nearestHolders maps each name in rows to the nearest of the namespace and its lenders that has it.
func (v View) nearestHolders(rows []image.Summary) map[string]Namespace {
	nearest := map[string]Namespace{}
	for _, row := range rows {
		for _, stored := range row.RepoTags {
			owner := Owner(stored)
			if !v.reads(owner) {
				continue
			}
			if named, ok := owner.Plain(stored); ok && len(owner) > len(nearest[reference.FamiliarString(named)]) {
				nearest[reference.FamiliarString(named)] = owner
			}
		}
	}
	return nearest
}

// isLent reports whether the match rests on a lender's name.
func (m Match) isLent() bool {
	if m.Addresses[m.Name] != "" {
		return m.own[m.Name] == "" && m.lent[m.Name] != ""
	}
	return !m.Own() && len(m.lent) > 0
}

// maxCached is how many images one cache keeps.
const maxCached = 32

// Cache holds what the sandboxes of a namespace have pulled, under hidden tags that nobody sees. So
// the next pull still asks the registry, which checks the login and says what the tag means, and then
// finds every layer on the daemon. Its name has the form of a sandbox's, so that it counts against the quota.
func (n Namespace) Cache() Namespace { return Namespace(authz.QuotaOwner(string(n)) + ".imagecache") }

// KeepPulled puts the images that the sandbox has pulled into the cache, which then drops those that
// were pulled longest ago until it holds at most room bytes.
func (v View) KeepPulled(ctx context.Context, room int64) error {
	own, err := v.List(ctx)
	pulled := slices.DeleteFunc(own, func(i *Image) bool {
		for name := range i.own {
			if isDigest(name) { // only a pull or a push stores such a name
				return i.Size > room
			}
		}
		return true
	})
	if err != nil || len(pulled) == 0 {
		return err
	}
	cache := v.Own(v.Cache())
	unlock, err := v.lock(ctx, "the images of "+string(cache.Namespace))
	if err != nil {
		return err
	}
	defer unlock()
	for _, i := range pulled[:min(len(pulled), maxCached)] {
		err = errors.Join(err, cache.Adopt(ctx, i.ID))
	}
	return errors.Join(err, cache.Trim(ctx, room))
}

// Trim removes a cache's least recently named images until the rest fit in room bytes.
func (v View) Trim(ctx context.Context, room int64) error {
	held, err := v.List(ctx)
	if err != nil {
		return err
	}
	var size int64
	for _, i := range held {
		size += max(i.Size, 1)
	}
	if len(held) <= maxCached && size <= room {
		return nil
	}
	tagged := map[*Image]time.Time{}
	for _, i := range held {
		tagged[i], err = v.LastTagged(ctx, i)
		if err != nil {
			return err
		}
	}
	slices.SortFunc(held, func(a, b *Image) int { return tagged[a].Compare(tagged[b]) })
	for ; len(held) > maxCached || size > room; held = held[1:] {
		size -= max(held[0].Size, 1)
		err = errors.Join(err, v.RemoveAll(ctx, held[0].ID))
	}
	return err
}
