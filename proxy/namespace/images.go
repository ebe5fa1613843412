package namespace

import (
	"context"
	"net/http"
	"slices"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/image"

	"dockgate/engine"
	"dockgate/proxy/api"
	"dockgate/proxy/images"
)

// The package images does all the work on images. This file fits it to the tables of handlers and kinds.

// ImageStore is the images of all namespaces.
func (m *Manager) ImageStore() *images.Store { return m.imageStore }

// Images is the caller's images: the namespace's own, and the host's that the caller may borrow.
func (s *Scope) Images(ctx context.Context) images.View { return s.imageScope.View(ctx) }

// Containers implements [images.Containers].
func (s *Scope) Containers(ctx context.Context) ([]container.Summary, error) {
	return s.containers(ctx)
}

// onImages makes a row of [handlers] from a handler of the package images.
func onImages(prepare func(*images.Scope, context.Context) (*api.Plan, error)) handler {
	return func(s *Scope, ctx context.Context) (*api.Plan, error) {
		plan, err := prepare(s.imageScope, ctx)
		if err != nil {
			return nil, err
		}
		plan.Show = append(plan.Show, s.show)
		return plan, nil
	}
}

func (s *Scope) resolveImage(ctx context.Context, ref *engine.Ref) error {
	invalid, err := s.imageScope.Resolve(ctx, ref)
	s.reject(invalid)
	return err
}

func (s *Scope) pruneImages(ctx context.Context) (*api.Plan, error) {
	p, err := readPruneFilters(s.Request, "until", "dangling")
	if err != nil {
		return nil, err
	}
	onlyDangling, err := p.GetBoolOrDefault("dangling", true)
	if err != nil {
		return nil, engine.Errorf(http.StatusBadRequest, "%v", err)
	}
	takes := func(i *images.Image) bool { return (!onlyDangling || len(i.Tags) == 0) && p.takes(i.Labels, i.Created) }
	return s.answer(ctx, func(ctx context.Context) (any, error) {
		if takesAll := !onlyDangling && p.Len() == 1; takesAll {
			if err := s.emptyCache(ctx); err != nil {
				return nil, err
			}
		}
		return s.imageScope.Prune(ctx, takes)
	})
}

// imageItems counts an image as created when it last got a name, as one that was pulled a minute ago
// may have been built last year.
func (m *Manager) imageItems(ctx context.Context, from selection) (items []Item, err error) {
	if from.everyOwner {
		err = m.imageStore.EachHolder(ctx, func(owner images.Namespace, id string) {
			items = append(items, Item{Kind: engine.Image, Name: id, owner: string(owner), address: id, stored: id})
		})
		return items, err
	}
	view := m.imageStore.Own(images.Namespace(from.owner))
	own, err := view.List(ctx)
	for _, i := range own {
		tagged, err := view.LastTagged(ctx, i)
		if err != nil {
			return nil, err
		}
		name := slices.Concat(i.Tags, i.Digests, []string{i.ID})[0]
		created := slices.MaxFunc([]time.Time{i.Created, tagged}, time.Time.Compare)
		items = append(items, Item{Kind: engine.Image, Name: name, Created: created, owner: from.owner, address: i.ID, stored: i.ID})
	}
	return items, err
}

func (s Space) removeImageItem(ctx context.Context, item Item) error {
	return s.imageStore.Own(images.Namespace(s.name)).RemoveAll(ctx, item.address)
}

// measureImages counts each image in full, as the daemon does not say which layers they share among themselves.
func (s *Scope) measureImages(ctx context.Context, usage *diskUsage) (err error) {
	usage.Images, err = s.imageScope.Summaries(ctx)
	usage.ImageUsage = total(usage.Images, func(i image.Summary) (int64, bool) { return i.Size, i.Containers > 0 })
	usage.LayersSize = usage.ImageUsage.TotalSize
	return err
}
