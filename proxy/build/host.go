package build

import (
	"context"

	"github.com/distribution/reference"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"dockgate/engine"
	"dockgate/proxy/images"
)

// Host is the [Scope] of a host-wide user, whose names are the daemon's.
type Host struct{ Images *images.Store }

// Parse implements [Scope].
func (Host) Parse(text string) (reference.Named, error) { return parseName(text) }

// StoredName implements [Scope].
func (Host) StoredName(named reference.Named) (string, error) { return named.String(), nil }

// Text implements [Scope].
func (Host) Text(message string) string { return message }

// UnnamedTag implements [Scope].
func (Host) UnnamedTag() string { return "" }

// BeginResult implements [Scope].
func (h Host) BeginResult(ctx context.Context, tags, _ []string) (Result, error) {
	for _, tag := range tags {
		if err := h.Images.Use(ctx, tag); err != nil {
			return nil, err
		}
	}
	return NoResult{}, nil
}

func (h Host) find(ctx context.Context, r *Requester, text string, platform *ocispec.Platform) (*Image, error) {
	if err := h.Images.Use(ctx, engine.ImageName(text, false)); err != nil {
		return nil, err
	}
	return r.Inspect(ctx, text, platform)
}

func (h Host) pull(ctx context.Context, name string, t images.Transfer) (string, error) {
	return name, h.Images.PullForHost(ctx, name, t)
}

func (Host) hiddenTag(string) string { return "" }

// NoResult is the [Result] of a build after which there is nothing to do.
type NoResult struct{}

// Adopt implements [Result].
func (NoResult) Adopt(context.Context, string) error { return nil }

// Close implements [Result].
func (NoResult) Close(context.Context) error { return nil }
