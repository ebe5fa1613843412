package disk

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/docker/docker/api/types/image"

	"dockgate/engine/daemon"
)

// Layer is a part of an image that other images may have too.
type Layer struct {
	// Key is the same in all of them.
	Key [sha256.Size]byte
	// Share is its part of the image's size, from 0 to 1.
	Share float64
}

// LayersOf divides an image, so that a base counts once however many images are built on it. The
// daemon gives sizes only in the history, and does not say which of its steps made which layer. So a
// layer is known by the steps up to it, and by the digests that are sure to lie at or below it.
func LayersOf(ctx context.Context, lookups *daemon.Client, id string) ([]Layer, error) {
	var inspected struct{ RootFS struct{ Layers []string } }
	if err := lookups.Get(ctx, "/images/"+id+"/json", nil, &inspected); err != nil {
		return nil, err
	}
	var steps []image.HistoryResponseItem
	if err := lookups.Get(ctx, "/images/"+id+"/history", nil, &steps); err != nil {
		steps = nil // not every image has one, and it then counts whole
	}
	steps = slices.DeleteFunc(steps, func(step image.HistoryResponseItem) bool { return step.Size <= 0 })
	slices.Reverse(steps)
	digests := inspected.RootFS.Layers
	if len(steps) == 0 || len(steps) > len(digests) {
		return []Layer{{Key: sha256.Sum256([]byte(id)), Share: 1}}, ctx.Err()
	}
	var total int64
	for _, step := range steps {
		total += step.Size
	}
	var layers []Layer
	var key [sha256.Size]byte
	for i, step := range steps {
		key = sha256.Sum256(fmt.Appendf(key[:], "%s %d %d %s", digests[i], step.Created, step.Size, step.CreatedBy))
		layers = append(layers, Layer{Key: key, Share: float64(step.Size) / float64(total)})
	}
	return layers, nil
}
