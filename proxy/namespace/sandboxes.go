package namespace

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"

	"dockgate/authz"
	"dockgate/authz/policy"
	"dockgate/engine"
	"dockgate/proxy/images"
)

// A sandbox is a [Space] like any other, named after the namespace that it lies in.

const (
	// maxCacheSize bounds the images that are kept for a namespace's next sandbox. They also take no
	// more than one part in cacheShare of its quota.disk.
	maxCacheSize = 10 << 30
	cacheShare   = 4
	// parallelRemovals is for the objects of one kind in one sandbox.
	parallelRemovals = 8
)

// ClearSandbox removes a sandbox's objects, and its build data if it has built. What it has pulled
// stays in its parent's cache, within the parent's quota. It calls vacated when only the bridge and the
// build data are left, which are slow to remove.
func (s Space) ClearSandbox(ctx context.Context, quota policy.Quota, built bool, vacated func()) (err error) {
	room := int64(maxCacheSize)
	if quota.Disk != nil {
		room = min(room, *quota.Disk/cacheShare)
	}
	var bridges []Item
	for _, kind := range Kinds {
		items, failure := kind.list(s.Manager, ctx, selection{owner: s.name})
		if kind.Name == engine.Image && len(items) > 0 {
			if err := s.imageStore.Own(images.Namespace(s.name)).KeepPulled(ctx, room); err != nil {
				slog.Warn("cannot keep a sandbox's images for the next one", "sandbox", s.name, "error", err)
			}
		}
		if i := slices.IndexFunc(items, func(item Item) bool { return item.builtIn }); i >= 0 {
			bridges = append(bridges, items[i])
			items = slices.Delete(items, i, i+1)
		}
		err = errors.Join(err, failure, s.removeForGood(ctx, kind, items))
	}
	if err != nil {
		return err
	}
	vacated()
	s.bridgesUsed.Delete(s.DefaultNetwork())
	err = s.removeForGood(ctx, kindOf(engine.Network), bridges)
	if built {
		err = errors.Join(err, s.builds.Forget(ctx, s.name))
	}
	return err
}

// removeForGood removes items, and the records that would wait for their next use.
func (s Space) removeForGood(ctx context.Context, kind *Kind, items []Item) error {
	var removals errgroup.Group
	removals.SetLimit(parallelRemovals)
	for _, item := range items {
		removals.Go(func() error {
			switch err := s.Remove(ctx, item); {
			case err != nil:
				return err
			case kind.Name == engine.Container:
				return s.staleAliases.Remove(item.address)
			}
			return nil
		})
	}
	return removals.Wait()
}

// withSandboxes returns the names of the namespace and of those of its sandboxes that hold an object
// of one kind, its cache of images included.
func (s Space) withSandboxes(ctx context.Context, kind *Kind) ([]string, error) {
	all, err := kind.list(s.Manager, ctx, selection{everyOwner: true})
	names := map[string]bool{s.name: true}
	for _, item := range all {
		if authz.Inside(item.owner, s.name) {
			names[item.owner] = true
		}
	}
	return slices.Sorted(maps.Keys(names)), err
}

// emptyCache removes the images that are kept for the namespace's sandboxes. A sandbox cannot.
func (s Space) emptyCache(ctx context.Context) error {
	if authz.IsSandbox(s.name) {
		return nil
	}
	return s.imageStore.Own(images.Namespace(s.name).Cache()).Trim(ctx, 0)
}
