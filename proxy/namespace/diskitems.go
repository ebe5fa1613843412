package namespace

import (
	"cmp"
	"context"
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/distribution/reference"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/filters"
	"github.com/docker/docker/api/types/image"
	"github.com/docker/docker/api/types/versions"
	"github.com/docker/docker/api/types/volume"
	lru "github.com/hashicorp/golang-lru/v2"

	"dockgate/authz"
	"dockgate/engine"
	"dockgate/internal/records"
	"dockgate/proxy/build"
	"dockgate/proxy/build/buildkit"
	"dockgate/proxy/build/classic"
	"dockgate/proxy/disk"
	"dockgate/proxy/images"
	"dockgate/proxy/usage"
)

// diskHost implements [disk.Host].
type diskHost struct {
	*Manager
	files      disk.Files
	buildState *build.State
	// The daemon lists these only for the whole host.
	volumes     sharedList[Item]
	images      sharedList[heldImage]
	cacheMounts sharedList[buildkit.CacheMount]
	// layers is by image ID.
	layers *lru.Cache[string, []disk.Layer]
	// stops is by namespace. changingStops is held to write one.
	stops         records.Folder[diskStop]
	changingStops sync.Mutex
	// report is told of each stop.
	report func(namespace string, stop usage.Stop)
}

func newDiskHost(m *Manager, o Options) *diskHost {
	h := &diskHost{Manager: m, files: disk.Files{Lookups: o.Lookups, Helpers: o.Helpers}, buildState: build.NewState(o.StateDir)}
	h.layers, _ = lru.New[string, []disk.Layer](1 << 14) // fails only for a size below 1
	h.stops.Dir = filepath.Join(o.StateDir, "disk-stops")
	return h
}

// sharedList is one of the daemon's lists by quota owner, which measurements of the same moment read once.
type sharedList[T any] struct {
	mu     sync.Mutex
	readAt time.Time
	rows   map[string][]T
}

// of returns an owner's rows, which must not be changed, from a reading that began no earlier than since.
func (l *sharedList[T]) of(owner string, since time.Time, read func(add func(namespace string, row T)) error) ([]T, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.readAt.Before(since) {
		began, rows := time.Now(), map[string][]T{}
		err := read(func(namespace string, row T) {
			rows[authz.QuotaOwner(namespace)] = append(rows[authz.QuotaOwner(namespace)], row)
		})
		if err != nil {
			return nil, err
		}
		l.readAt, l.rows = began, rows
	}
	return l.rows[owner], nil
}

// eachCounted hands over the containers that count against an owner's quota, or against any if owner
// is empty. options are the list's flags, such as "all".
func (m *Manager) eachCounted(ctx context.Context, owner string, handle func(Item, container.Summary), options ...string) error {
	pattern := "^/?" + storedPrefix
	if owner != "" {
		pattern += owner + "[._]"
	}
	query := engine.FilterQuery(filters.NewArgs(filters.Arg("name", pattern)))
	for _, option := range options {
		query.Set(option, "1")
	}
	return eachRow(ctx, m, engine.Container, selection{everyOwner: true}, "/containers/json", query, func(item Item, c container.Summary) {
		if owner == "" || authz.QuotaOwner(item.owner) == owner {
			handle(item, c)
		}
	})
}

// countedName is what an object is called in a report on its quota's owner.
func countedName(namespace, name string) string {
	if namespace != authz.QuotaOwner(namespace) {
		return namespace + "/" + name
	}
	return name
}

// FileSystem implements [disk.Host].
func (h *diskHost) FileSystem(ctx context.Context) (disk.Space, error) { return h.files.Space(ctx) }

// Running implements [disk.Host].
func (h *diskHost) Running(ctx context.Context) (map[string][]string, error) {
	running := map[string][]string{}
	err := h.eachCounted(ctx, "", func(item Item, _ container.Summary) {
		owner := authz.QuotaOwner(item.owner)
		running[owner] = append(running[owner], item.address)
	})
	for _, ids := range running {
		slices.Sort(ids)
	}
	return running, err
}

// Items implements [disk.Host]. It never asks for the daemon's own report, which walks every volume of
// the host, and which old engines make for one caller at a time.
func (h *diskHost) Items(ctx context.Context, owner string, since time.Time) ([]usage.Item, error) {
	var all []usage.Item
	for _, measure := range []func(context.Context, string, time.Time) ([]usage.Item, error){h.fileSizes, h.imageSizes, h.cacheSizes} {
		items, err := measure(ctx, owner, since)
		if err != nil {
			return nil, err
		}
		all = append(all, items...)
	}
	return all, nil
}

// fileSizes measures writable layers, logs and volumes.
func (h *diskHost) fileSizes(ctx context.Context, owner string, since time.Time) (items []usage.Item, err error) {
	var folders []string
	inFolder := map[string]usage.Item{}
	add := func(folder, kind, name string) {
		folders = append(folders, folder)
		inFolder[folder] = usage.Item{Kind: kind, Name: name}
	}
	err = h.eachCounted(ctx, owner, func(item Item, c container.Summary) {
		name := countedName(item.owner, item.Name)
		items = append(items, usage.Item{Kind: "container", Name: name, Bytes: max(c.SizeRw, 0)})
		add(disk.ContainerFolder(c.ID), "logs", name)
	}, "all", "size")
	if err != nil {
		return nil, err
	}
	volumes, err := h.volumes.of(owner, since, func(add func(string, Item)) error {
		return eachRow(ctx, h.Manager, engine.Volume, selection{everyOwner: true}, "/volumes", nil, func(item Item, v volume.Volume) {
			if v.Driver == "local" && v.Options["device"] == "" { // the files of any other are elsewhere
				add(item.owner, item)
			}
		})
	})
	if err != nil {
		return nil, err
	}
	for _, v := range volumes {
		if isMirror(v.stored) {
			add(disk.VolumeFolder(v.stored), "mirror", countedName(v.owner, "the files of dockgate connect"))
		} else {
			add(disk.VolumeFolder(v.stored), "volume", countedName(v.owner, v.Name))
		}
	}
	sizes, err := h.files.Sizes(ctx, folders)
	for folder, item := range inFolder {
		item.Bytes = sizes[folder]
		items = append(items, item)
	}
	return items, err
}

// heldImage is an image under one of a namespace's stored tags.
type heldImage struct {
	id, tag       string
	size, created int64
}

// imageSizes counts each layer once, for the oldest image that has it.
func (h *diskHost) imageSizes(ctx context.Context, owner string, since time.Time) (items []usage.Item, err error) {
	held, err := h.images.of(owner, since, func(add func(string, heldImage)) error {
		return h.imageStore.EachSummary(ctx, func(row image.Summary) {
			for _, tag := range row.RepoTags {
				if namespace := images.Owner(tag); namespace != "" {
					add(string(namespace), heldImage{id: row.ID, tag: tag, size: row.Size, created: row.Created})
				}
			}
		})
	})
	if err != nil {
		return nil, err
	}
	oldestFirst := func(a, b heldImage) int {
		return cmp.Or(cmp.Compare(a.created, b.created), cmp.Compare(a.size, b.size), cmp.Compare(a.tag, b.tag))
	}
	counted := map[[32]byte]bool{}
	for _, i := range slices.SortedFunc(slices.Values(held), oldestFirst) {
		layers, known := h.layers.Get(i.id)
		if !known {
			layers, err = disk.LayersOf(ctx, h.lookups, i.id)
			if engine.IsNotFound(err) {
				continue
			} else if err != nil {
				return nil, err
			}
			h.layers.Add(i.id, layers)
		}
		var share float64
		for _, layer := range layers {
			if !counted[layer.Key] {
				share += layer.Share
			}
			counted[layer.Key] = true
		}
		items = append(items, usage.Item{Kind: "image", Name: i.name(), Bytes: int64(share * float64(i.size))})
	}
	return items, nil
}

func (i heldImage) name() string {
	namespace := images.Owner(i.tag)
	if named, ok := namespace.Plain(i.tag); ok {
		return countedName(string(namespace), reference.FamiliarString(named))
	}
	id := strings.TrimPrefix(i.id, "sha256:")
	return countedName(string(namespace), id[:min(len(id), shortID)])
}

func (h *diskHost) cacheSizes(ctx context.Context, owner string, since time.Time) (items []usage.Item, err error) {
	mounts, err := h.cacheMounts.of(owner, since, func(add func(string, buildkit.CacheMount)) error {
		// Before Engine 24 a record does not name its mount's ID, and a user's command could pass for one.
		if newest, err := h.lookups.APIVersion(ctx); err != nil || versions.LessThan(newest, "1.43") {
			return err
		}
		all, err := buildkit.CacheMounts(ctx, h.writer)
		for _, mount := range all {
			add(string(mount.Tenant), mount)
		}
		return err
	})
	for _, mount := range mounts {
		items = append(items, usage.Item{Kind: "cache mount", Name: mount.Name, Bytes: mount.Size})
	}
	return items, err
}

// TrimCache implements [disk.Host]. Each way costs later builds more than the one before it.
func (h *diskHost) TrimCache(ctx context.Context, wanted int64, building func(namespace string) bool) (err error) {
	for _, free := range []func(lacking int64) error{
		func(lacking int64) error { return buildkit.Trim(ctx, h.writer, lacking) },
		func(int64) error { return buildkit.PruneAll(ctx, h.writer) },
		func(int64) error { return h.removeStages(ctx, building) },
	} {
		space, failure := h.FileSystem(ctx)
		if failure != nil || space.Free >= wanted {
			return errors.Join(err, failure)
		}
		err = errors.Join(err, free(wanted-space.Free))
	}
	return err
}

// removeStages empties the classic builder's cache. A running build may still copy from a stage.
func (h *diskHost) removeStages(ctx context.Context, building func(namespace string) bool) error {
	tenants, err := h.buildState.WithStages()
	for _, tenant := range tenants {
		if !building(authz.QuotaOwner(string(tenant))) {
			err = errors.Join(err, classic.RemoveStages(ctx, h.writer, h.buildState, tenant))
		}
	}
	return err
}
