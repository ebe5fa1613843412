package classic

import (
	"context"
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"sync"

	"dockgate/engine"
	"dockgate/proxy/build"
)

// maxRemembered is how many stages of a namespace's builds serve as its cache.
const maxRemembered = 128

// Cache remembers the stages that each namespace has built. Left alone, the daemon takes a step from
// any image that claims to be its result, and anyone can make one with docker commit. Given a list
// of images, it takes steps from those alone. The zero value is ready to use.
type Cache struct {
	mu sync.Mutex
	// stages holds the newest first. The daemon does not compare the platforms of listed images.
	stages map[string][]stageImage
}

type stageImage struct{ id, platform string }

func (c *Cache) add(namespace string, image stageImage) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.stages == nil {
		c.stages = map[string][]stageImage{}
	}
	older := slices.DeleteFunc(c.stages[namespace], func(other stageImage) bool { return other == image })
	c.stages[namespace] = slices.Insert(older[:min(len(older), maxRemembered-1)], 0, image)
}

func (c *Cache) list(namespace, platform string) (ids []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, image := range c.stages[namespace] {
		if image.platform == platform {
			ids = append(ids, image.id)
		}
	}
	return ids
}

// confineCache lists the images that steps may come from: those of --cache-from that the caller
// has, or else what the namespace has built. Host-wide users count as one namespace.
func (b *Build) confineCache(ctx context.Context) error {
	var asked, sources []string
	if err := build.DecodeParameter(b.Request, "cachefrom", &asked); err != nil {
		return err
	}
	for _, name := range asked[:min(len(asked), engine.MaxRefs)] {
		if image, _ := b.Find(ctx, name, nil); image != nil { // the daemon too skips what it cannot find
			sources = append(sources, image.ID)
		}
	}
	if len(sources) == 0 {
		sources = b.Cache.list(b.Namespace, b.Query.Get("platform"))
	}
	if len(sources) == 0 { // an empty list would stand for every image
		b.SetQuery("nocache", "1")
	}
	text, _ := json.Marshal(sources) // strings always encode
	b.SetQuery("cachefrom", string(text))
	return nil
}

// stepResult is how the daemon names the image that a step ended with.
var stepResult = regexp.MustCompile(`^ ---> ([0-9a-f]{12})\n$`)

// remember takes a full or short ID. A base is left out: it was not built here.
func (b *Build) remember(id string) {
	id = strings.TrimPrefix(id, "sha256:")
	for _, image := range b.bases {
		if image != nil && strings.HasPrefix(image.ID, "sha256:"+id) {
			return
		}
	}
	if id != "" {
		b.Cache.add(b.Namespace, stageImage{"sha256:" + id, b.Query.Get("platform")})
	}
}
