package build

import (
	"slices"
	"strings"

	"github.com/containerd/platforms"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/image"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// Image is a local image that the requester may build on.
type Image struct {
	// Name is what the daemon calls it, in full.
	Name string `json:"-"`
	ID   string
	ocispec.Platform
	RepoDigests []string
	Config      container.Config
	// Descriptor is set on the containerd store only.
	Descriptor *ocispec.Descriptor
	// Manifests is set on the containerd store from Engine 28, if a platform was asked for.
	Manifests []image.ManifestSummary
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

// lacksLayers reports whether the daemon has only the description of the image's platform, which it
// gets whenever anyone's build asks a registry about that.
func (i *Image) lacksLayers() bool {
	return slices.ContainsFunc(i.Manifests, func(m image.ManifestSummary) bool {
		data := m.ImageData
		return data != nil && !m.Available && data.Size.Unpacked == 0 && platforms.OnlyStrict(i.Platform).Match(data.Platform)
	})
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
