package build

import (
	"context"
	"encoding/json"
	"net/url"
	"slices"
	"strings"

	"github.com/containerd/platforms"
	"github.com/distribution/reference"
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
	Config      struct{ OnBuild []string }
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
// It returns nil if there is none, or none for the platform.
func (c *Caller) Find(ctx context.Context, text string, platform *ocispec.Platform) (*Image, error) {
	parsed, err := reference.ParseAnyReference(text)
	if err != nil {
		return nil, Invalid("%s: %v", Quote(text), err)
	}
	if tagged, ok := parsed.(reference.NamedTagged); ok && strings.Contains(text, "@") {
		// The containerd store knows an image that was built here by its tag alone.
		digest := text[strings.Index(text, "@"):]
		image, err := c.Find(ctx, tagged.Name()+":"+tagged.Tag(), platform)
		if err != nil || image != nil && slices.ContainsFunc(append(image.RepoDigests, "@"+image.ID), func(name string) bool { return strings.HasSuffix(name, digest) }) {
			return image, err
		}
		text = tagged.Name() + digest
	}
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
	return c.Inspect(ctx, match.Address, platform)
}

// Inspect describes the image that the daemon knows by name, whoever owns it. It returns nil if
// there is none, or none for the platform.
func (c *Caller) Inspect(ctx context.Context, name string, platform *ocispec.Platform) (*Image, error) {
	image, query := &Image{}, url.Values{}
	if named, err := reference.ParseNormalizedNamed(name); err == nil {
		image.Name = named.String()
	}
	if platform != nil { // picks one of a multi-platform image; engines before 28.1 ignore it
		text, _ := json.Marshal(platform) // strings always encode
		query.Set("platform", string(text))
	}
	err := c.Lookups.Get(ctx, "/images/"+name+"/json", query, image)
	switch {
	case engine.IsNotFound(err), err == nil && platform != nil && !platforms.Only(*platform).Match(image.Platform):
		return nil, nil
	case err != nil:
		return nil, err
	}
	return image, nil
}

// Adopt keeps an image that was built in the caller's namespace.
func (c *Caller) Adopt(ctx context.Context, id string) error {
	if c.Namespace == "" {
		return nil
	}
	return c.Images.Adopt(context.WithoutCancel(ctx), id)
}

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
