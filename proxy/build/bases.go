package build

import (
	"context"
	"encoding/json"
	"net/http"
	"net/url"

	"github.com/containerd/platforms"
	"github.com/distribution/reference"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"dockgate/engine"
	"dockgate/proxy/images"
)

// Base is an image as a Dockerfile asks for it.
type Base struct {
	// Command is the instruction or flag that names it, for a refusal.
	Command string
	// Name may also be an ID.
	Name string
	// Platform is nil if any will do.
	Platform *ocispec.Platform
	// Pull leaves out the local images, as --pull does.
	Pull bool
}

// FindBase returns the local image that a base stands for. If it returns nil and no error, the base
// must come from its registry, and the requester has the grant for that. ctx lasts as long as the build.
func (r *Requester) FindBase(ctx context.Context, base Base) (*Image, error) {
	parsed, err := reference.ParseAnyReference(base.Name)
	if err != nil {
		return nil, Invalid("%s: %v", Quote(base.Name), err)
	}
	_, byName := parsed.(reference.Named)
	if !byName || !base.Pull {
		image, err := r.Find(ctx, base.Name, base.Platform)
		if image != nil || err != nil {
			return image, err
		}
	}
	if !byName {
		return nil, engine.Errorf(http.StatusNotFound, "No such image: %s", base.Name)
	}
	named, err := r.Parse(base.Name)
	if err != nil {
		return nil, err
	}
	return nil, r.RequireRegistry(ctx, base.Command, named.String())
}

// PullBase has the daemon pull a base for which [Requester.FindBase] returned nil.
func (r *Requester) PullBase(ctx context.Context, base Base, t images.Transfer) (*Image, error) {
	named, err := r.Parse(base.Name)
	if err != nil {
		return nil, err
	}
	t.User = r.User
	if base.Platform != nil {
		t.Platform = platforms.Format(*base.Platform)
	}
	address, err := r.pull(ctx, named.String(), t)
	if err != nil {
		return nil, err
	}
	image, err := r.Inspect(ctx, address, base.Platform)
	if err != nil {
		return nil, err
	}
	if image == nil {
		return nil, engine.Errorf(http.StatusConflict, "%s was removed while it was pulled; build again", base.Name)
	}
	image.Pulled = true
	return image, nil
}

// Find returns the scope's image by name or ID, or else one of the host's that the requester may
// use. It returns nil if there is none for the platform, or if the registry may have a better one.
// ctx lasts as long as the build.
func (r *Requester) Find(ctx context.Context, text string, platform *ocispec.Platform) (*Image, error) {
	parsed, err := reference.ParseAnyReference(text)
	if err != nil {
		return nil, Invalid("%s: %v", Quote(text), err)
	}
	tagged, hasTag := parsed.(reference.NamedTagged)
	pinned, hasDigest := parsed.(reference.Digested)
	if hasTag && hasDigest { // the containerd store knows an image that was built here by its tag alone
		image, err := r.Find(ctx, tagged.Name()+":"+tagged.Tag(), platform)
		if err != nil || image != nil && image.hasDigest(pinned.Digest()) {
			return image, err
		}
		text = tagged.Name() + "@" + pinned.Digest().String()
	}
	image, err := r.find(ctx, r, text, platform)
	if image == nil || !image.RunsOn(platform) || image.lacksLayers() {
		return nil, err
	}
	_, byName := parsed.(reference.Named)
	if byName && !image.bestFor(platform) {
		return nil, nil
	}
	return image, nil
}

// Inspect describes the image that the daemon knows by name, whoever owns it, or returns nil.
// The platform picks one of a multi-platform image, from Engine 28.1.
func (r *Requester) Inspect(ctx context.Context, name string, platform *ocispec.Platform) (*Image, error) {
	image := &Image{}
	query := url.Values{}
	if platform != nil {
		query.Set("manifests", "1")
	}
	err := r.Lookups.Get(ctx, "/images/"+name+"/json", query, image)
	if engine.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	if named, err := reference.ParseNormalizedNamed(name); err == nil {
		image.Name = named.String()
	}
	image.Pulled = len(image.RepoDigests) > 0
	if platform == nil || image.Descriptor == nil || platforms.OnlyStrict(*platform).Match(image.Platform) {
		return image, nil
	}
	text, _ := json.Marshal(platform) // strings always encode
	part := &Image{}
	err = r.Lookups.Get(ctx, "/images/"+name+"/json", url.Values{"platform": {string(text)}}, part)
	if engine.IsNotFound(err) {
		return image, nil
	} else if err != nil {
		return nil, err
	}
	image.Platform = part.Platform
	image.Config = part.Config
	if part.ID != image.ID { // that ID leads to no image
		image.Part = part.Descriptor
	}
	return image, nil
}
