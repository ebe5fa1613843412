package classic

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"regexp"
	"strings"

	"dockgate/engine"
	"dockgate/proxy/build"
)

// confineCache lists the images that steps may come from: those of --cache-from that the caller
// has, or else what the namespace has built. Host-wide users count as one namespace. Left alone, the
// daemon takes a step from any image that claims to be its result, and anyone can make one with docker commit.
func (b *Build) confineCache(ctx context.Context) error {
	var sources []string
	for _, name := range b.cacheFrom[:min(len(b.cacheFrom), engine.MaxRefs)] {
		if image, _ := b.Find(ctx, name, nil); image != nil { // the daemon too skips what it cannot find
			sources = append(sources, image.ID)
		}
	}
	if len(sources) == 0 {
		stages, err := b.State.Stages(b.Tenant)
		if err != nil {
			return err
		}
		for _, stage := range stages {
			if stage.Platform == b.Query.Get("platform") {
				sources = append(sources, stage.ID)
			}
		}
	}
	if len(sources) == 0 { // an empty list would stand for every image
		b.SetQuery("nocache", "1")
	}
	text, _ := json.Marshal(sources) // strings always encode
	b.SetQuery("cachefrom", string(text))
	return nil
}

// Others' images can fail the daemon's search of its cache, and with it the build.
var (
	// errCacheChanged is a child of a step's image that was removed during the search.
	errCacheChanged = errors.New("an image was removed while the daemon searched its cache")
	// errCacheUnusable is lasting. If another's result of a step is the newest, the daemon makes the
	// user's anew from their stage, and the containerd store often cannot.
	errCacheUnusable = errors.New("the daemon cannot restore a step from its cache")
)

// cacheFailure returns which of those a message of the daemon's reports, or nil. The message itself may have the ID of another's image.
func cacheFailure(message string) error {
	switch {
	case strings.HasPrefix(message, `unable to find image "sha256:`):
		return errCacheChanged
	case strings.HasPrefix(message, "failed to restore cached image from "):
		return errCacheUnusable
	}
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
		stage := build.Stage{ID: "sha256:" + id, Platform: b.Query.Get("platform")}
		if err := b.State.AddStage(b.Tenant, stage); err != nil {
			slog.Warn("a stage of a classic build is not kept for the cache", "error", err)
		}
	}
}
