package buildkit

import (
	"context"
	"strings"

	"github.com/containerd/platforms"
	"github.com/distribution/reference"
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
func (b *job) locate(ctx context.Context, text, mode string, wanted *pb.Platform) (origin, error) {
	named, err := b.Parse(text)
	if err != nil {
		return origin{}, err
	}
	var local *build.Image
	if mode != pb.AttrImageResolveModeForcePull {
		local, err = b.findLocal(ctx, named, wanted)
		if err != nil {
			return origin{}, err
		}
	}
	if local != nil {
		if images.Owner(local.Name) == "" { // BuildKit reads a name of the host's whenever it comes to the step
			err = b.Images.Use(b.running, local.Name)
		}
		return localOrigin(named, local), err
	}
	if err := b.RequireRegistry(ctx, "FROM", named.String()); err != nil {
		return origin{}, err
	}
	containerd, err := b.containerdStore(ctx)
	if err != nil {
		return origin{}, err
	}
	// The registry decides, even if the host has an image of that name. But before Engine 28.1 only
	// BuildKit can tell which platforms of a host-wide user's image the containerd store has.
	if b.Namespace != "" || !containerd {
		mode = pb.AttrImageResolveModeForcePull
	}
	if b.Namespace == "" {
		err = b.Images.Use(b.running, named.String())
	}
	return origin{asked: named, name: named.String(), mode: mode}, err
}

// findLocal is [build.Caller.Find] with a memory, as a frontend asks twice.
func (b *job) findLocal(ctx context.Context, named reference.Named, wanted *pb.Platform) (*build.Image, error) {
	platform, err := b.platform(ctx, wanted)
	if err != nil {
		return nil, err
	}
	key := named.String() + " " + platforms.FormatAll(platform)
	if image, known := b.found.Load(key); known {
		return image.(*build.Image), nil
	}
	image, err := b.Find(ctx, named.String(), &platform)
	if image != nil {
		image.Config = build.Image{}.Config // only the classic builder needs it, and it can be large
		b.found.Store(key, image)
	}
	return image, err
}

// admitImageSource points a step that reads an image at the one that the caller may use.
func (b *job) admitImageSource(ctx context.Context, source *pb.SourceOp, name string, platform *pb.Platform) error {
	from, err := b.locate(ctx, name, source.Attrs[pb.AttrImageResolveMode], platform)
	if err != nil {
		return err
	}
	if from.local == nil && b.Namespace != "" {
		image, err := b.pull(ctx, from.name, platform)
		if err != nil {
			return err
		}
		from = localOrigin(from.asked, image)
	}
	containerd, err := b.containerdStore(ctx)
	if err != nil {
		return err
	}
	// On the classic store a name holds one platform, and a pull for another could take it before
	// BuildKit comes to the step.
	if from.stored() && from.local.Pulled && !containerd {
		if err := b.Images.Adopt(ctx, from.local.ID); err != nil {
			return err
		}
		from.name = b.Images.Hidden(from.local.ID)
	}
	source.Identifier = imageScheme + from.name
	if from.mode != "" {
		source.Attrs[pb.AttrImageResolveMode] = from.mode
	}
	return b.hideStoredName(ctx, source, from)
}

// stored reports whether the image is read under a stored name.
func (o origin) stored() bool {
	return o.local != nil && strings.HasPrefix(o.name, images.Registry+"/")
}
