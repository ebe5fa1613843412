package buildkit

import (
	"context"
	"strings"

	"github.com/containerd/platforms"
	"github.com/distribution/reference"
	"github.com/docker/docker/api/types/container"
	"github.com/moby/buildkit/solver/pb"

	"dockgate/proxy/build"
	"dockgate/proxy/images"
)

// origin is where the daemon is to read an image.
type origin struct {
	// asked is the name in the Dockerfile.
	asked reference.Named
	// name and mode are the daemon's name for it, and BuildKit's resolve mode.
	name, mode string
	// local is nil for an image in a registry.
	local *build.Image
}

func localOrigin(asked reference.Named, image *build.Image) origin {
	return origin{asked: asked, name: image.Name, mode: pb.AttrImageResolveModePreferLocal, local: image}
}

// locate decides where an image comes from, and demands the grant for a registry.
func (j *job) locate(ctx context.Context, text, mode string, wanted *pb.Platform) (origin, error) {
	named, err := j.Parse(text)
	if err != nil {
		return origin{}, err
	}
	platform, err := j.platform(ctx, wanted)
	if err != nil {
		return origin{}, err
	}
	local, err := j.findBase(build.Base{
		Command: "FROM", Name: named.String(), Platform: &platform, Pull: mode == pb.AttrImageResolveModeForcePull,
	})
	if err != nil {
		return origin{}, err
	}
	if local != nil {
		return localOrigin(named, local), nil
	}
	mode, err = j.scope.askRegistry(ctx, j, mode)
	return origin{asked: named, name: named.String(), mode: mode}, err
}

// findBase is [build.Requester.FindBase] with a memory, as a frontend asks twice.
func (j *job) findBase(base build.Base) (*build.Image, error) {
	key := base.Name + " " + platforms.FormatAll(*base.Platform)
	if image, known := j.found.Load(key); known && !base.Pull {
		return image.(*build.Image), nil
	}
	image, err := j.FindBase(j.running, base)
	if image != nil {
		image.Config = container.Config{} // only the classic builder needs it, and it can be large
		j.found.Store(key, image)
	}
	return image, err
}

// admitImageSource points a step that reads an image at the one that the requester may use.
func (j *job) admitImageSource(ctx context.Context, source *pb.SourceOp, name string, platform *pb.Platform) error {
	from, err := j.locate(ctx, name, source.Attrs[pb.AttrImageResolveMode], platform)
	if err != nil {
		return err
	}
	from, err = j.scope.readBase(ctx, j, from, platform)
	if err != nil {
		return err
	}
	source.Identifier = imageScheme + from.name
	if from.mode != "" {
		source.Attrs[pb.AttrImageResolveMode] = from.mode
	}
	return j.hideStoredName(ctx, source, from)
}

// stored reports whether the image is read under a stored name.
func (o origin) stored() bool {
	return o.local != nil && strings.HasPrefix(o.name, images.Registry+"/")
}
