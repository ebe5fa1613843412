package build

import (
	"context"

	"github.com/distribution/reference"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"dockgate/proxy/images"
)

// Scope is the images that a build reads and writes: the [Host]'s, or a [Namespace]'s.
type Scope interface {
	// Parse reads an image's name, and gives it the tag "latest" if it has neither tag nor digest.
	Parse(text string) (reference.Named, error)
	// StoredName returns the daemon's name for a tag that a build is to write.
	StoredName(named reference.Named) (string, error)
	// Text gives a message of BuildKit's plain names.
	Text(message string) string

	// UnnamedTag returns the tag under which the daemon must store a result that has no name, so
	// that it is never without an owner. It is new each time, and empty if none is needed.
	UnnamedTag() string
	// BeginResult is called before the daemon may write the tags, with a context that lasts until
	// the build is over. The temporary ones last until [Result.Close].
	BeginResult(ctx context.Context, tags, temporary []string) (Result, error)

	// find is [Requester.Inspect] for a name or ID as the scope sees it. If the name is the host's, no
	// push can take it until ctx ends.
	find(ctx context.Context, r *Requester, text string, platform *ocispec.Platform) (*Image, error)
	// pull returns the daemon's name or ID for what it has pulled.
	pull(ctx context.Context, name string, t images.Transfer) (string, error)
	// hiddenTag keeps an image without a name in the scope. It is empty if none is needed.
	hiddenTag(id string) string
}

// Result is the steps that follow a build.
type Result interface {
	// Adopt makes the image with that full ID the scope's.
	Adopt(ctx context.Context, id string) error
	// Close removes the temporary tags, and with them an image that was not adopted.
	Close(ctx context.Context) error
}

func parseName(text string) (reference.Named, error) {
	named, err := reference.ParseNormalizedNamed(text)
	if err != nil {
		return nil, Invalid("%s: %v", Quote(text), err)
	}
	return reference.TagNameOnly(named), nil
}
