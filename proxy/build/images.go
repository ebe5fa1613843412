package build

import (
	"context"
	"encoding/json"
	"net/url"
	"slices"
	"strings"

	"github.com/containerd/platforms"
	"github.com/distribution/reference"
	"github.com/docker/docker/api/types/container"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"dockgate/engine"
	"dockgate/proxy/images"
)

// Image is a local image that the caller may build on.
type Image struct {
	// Name is what the daemon calls it, in full.
	Name string `json:"-"`
	ID   string
	ocispec.Platform
	RepoDigests []string
	Config      container.Config
	// Descriptor is set on the containerd store only.
	Descriptor *ocispec.Descriptor
	// Part is the manifest for the platform that was asked for, if the daemon would pick another of the image's.
	Part *ocispec.Descriptor `json:"-"`
	// Pulled says that it has a digest, and so may be one of several platforms that a registry has under its name.
	Pulled bool `json:"-"`
}

// RunsOn reports whether the image is for the platform, or for an older one that it can run,
// as linux/386 is to linux/amd64. Every image runs on a nil platform.
func (i *Image) RunsOn(platform *ocispec.Platform) bool {
	return platform == nil || platforms.Only(*platform).Match(i.Platform)
}

// bestFor reports whether the image's name can stand for nothing better on the platform.
func (i *Image) bestFor(platform *ocispec.Platform) bool {
	if i.Pulled && platform != nil {
		return platforms.OnlyStrict(*platform).Match(i.Platform)
	}
	return i.RunsOn(platform)
}

// hasDigest takes the digest of the image's manifest or index.
func (i *Image) hasDigest(wanted digest.Digest) bool {
	return i.ID == wanted.String() || slices.ContainsFunc(i.RepoDigests, func(name string) bool {
		return strings.HasSuffix(name, "@"+wanted.String())
	})
}

// Parse reads an image's name, and gives it the tag "latest" if it has neither tag nor digest.
func (c *Caller) Parse(text string) (reference.Named, error) {
	if c.Namespace != "" {
		if _, err := images.Parse(text); err != nil {
			return nil, err
		}
	}
	named, err := reference.ParseNormalizedNamed(text)
	if err != nil {
		return nil, Invalid("%s: %v", Quote(text), err)
	}
	return reference.TagNameOnly(named), nil
}

// Find returns the caller's image by name or ID, or else one of the host's that they may use.
// It returns nil if there is none for the platform, or if the registry may have a better one.
func (c *Caller) Find(ctx context.Context, text string, platform *ocispec.Platform) (*Image, error) {
	parsed, err := reference.ParseAnyReference(text)
	if err != nil {
		return nil, Invalid("%s: %v", Quote(text), err)
	}
	tagged, hasTag := parsed.(reference.NamedTagged)
	pinned, hasDigest := parsed.(reference.Digested)
	if hasTag && hasDigest { // the containerd store knows an image that was built here by its tag alone
		image, err := c.Find(ctx, tagged.Name()+":"+tagged.Tag(), platform)
		if err != nil || image != nil && image.hasDigest(pinned.Digest()) {
			return image, err
		}
		text = tagged.Name() + "@" + pinned.Digest().String()
	}
	image, err := c.FindAny(ctx, text, platform)
	if image == nil || !image.RunsOn(platform) {
		return nil, err
	}
	_, byName := parsed.(reference.Named)
	if byName && !image.bestFor(platform) {
		return nil, nil
	}
	return image, nil
}

// FindAny is [Caller.Find] whatever the image's platform is. The platform only picks among several.
func (c *Caller) FindAny(ctx context.Context, text string, platform *ocispec.Platform) (*Image, error) {
	if c.Namespace == "" {
		return c.Inspect(ctx, text, platform)
	}
	match, err := c.Images.Find(ctx, text)
	if engine.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	if match.Address == match.ID { // BuildKit takes no ID
		match.Address = match.SteadyName()
	}
	image, err := c.Inspect(ctx, match.Address, platform)
	if image != nil {
		image.Pulled = len(match.Digests) > 0
	}
	return image, err
}

// Inspect describes the image that the daemon knows by name, whoever owns it, or returns nil.
// The platform picks one of a multi-platform image, from Engine 28.1.
func (c *Caller) Inspect(ctx context.Context, name string, platform *ocispec.Platform) (*Image, error) {
	image := &Image{}
	err := c.Lookups.Get(ctx, "/images/"+name+"/json", nil, image)
	if err == nil && platform != nil && image.Descriptor != nil && !platforms.OnlyStrict(*platform).Match(image.Platform) {
		text, _ := json.Marshal(platform) // strings always encode
		part := &Image{}
		err = c.Lookups.Get(ctx, "/images/"+name+"/json", url.Values{"platform": {string(text)}}, part)
		if err == nil { // the part's own ID leads to no image
			image.Platform, image.Config = part.Platform, part.Config
			if part.ID != image.ID {
				image.Part = part.Descriptor
			}
		} else if engine.IsNotFound(err) {
			err = nil
		}
	}
	if engine.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	if named, err := reference.ParseNormalizedNamed(name); err == nil {
		image.Name = named.String()
	}
	image.Pulled = len(image.RepoDigests) > 0
	return image, nil
}

// Result is the steps that follow a build.
type Result interface {
	// Adopt makes the image with that full ID the caller's.
	Adopt(ctx context.Context, id string) error
}

// BeginResult is called before the daemon may write the tags, with a context that lasts until the build is over.
func (c *Caller) BeginResult(ctx context.Context, tags []string) (Result, error) {
	if c.Namespace != "" {
		return c.Images.BeginCreation(ctx, tags...)
	}
	for _, tag := range tags {
		if err := c.Images.Use(ctx, tag); err != nil {
			return nil, err
		}
	}
	return hostResult{}, nil
}

// hostResult has nothing to do, as every image is the host's.
type hostResult struct{}

func (hostResult) Adopt(context.Context, string) error { return nil }

// Text gives a message of BuildKit's plain names.
func (c *Caller) Text(message string) string {
	if c.Namespace == "" {
		return message
	}
	return c.Images.LongText(message)
}

// Tag returns the daemon's name for a tag that a build is to write.
func (c *Caller) Tag(named reference.Named) (string, error) {
	if c.Namespace == "" {
		return named.String(), nil
	}
	if _, digested := named.(reference.Digested); digested {
		return "", Invalid("build tag cannot contain a digest")
	}
	return c.Images.Stored(named.String())
}
