package buildkit

// BuildKit writes attestations itself, and takes no provenance from a frontend. They hold the names
// under which it read the base images and exported the result, and they leave the host with the
// image. So in a namespace it reads no base under a stored name; see [stagedImage] for the result.

import (
	"context"
	"maps"
	"strings"

	contentapi "github.com/containerd/containerd/api/services/content/v1"
	"github.com/containerd/containerd/v2/core/content"
	contentproxy "github.com/containerd/containerd/v2/core/content/proxy"
	"github.com/distribution/reference"
	"github.com/docker/docker/api/types/versions"
	control "github.com/moby/buildkit/api/services/control"
	"github.com/moby/buildkit/client/llb/sourceresolver"
	bridge "github.com/moby/buildkit/frontend/gateway/pb"
	"github.com/moby/buildkit/session"
	sessioncontent "github.com/moby/buildkit/session/content"
	"github.com/moby/buildkit/session/grpchijack"
	"github.com/moby/buildkit/solver/pb"

	"dockgate/proxy/build"
)

// canAttest reports whether the daemon can attest to a namespace's build in plain names. That
// takes the containerd store, and the OCI layouts of Engine 26.
func (t *Tunnel) canAttest(ctx context.Context) (bool, error) {
	if known := t.attests.Load(); known != nil {
		return *known, nil
	}
	able, err := t.containerdStore(ctx)
	if able {
		var api string
		api, err = t.Lookups.APIVersion(ctx)
		able = versions.GreaterThanOrEqualTo(api, "1.45")
	}
	if err == nil {
		t.attests.Store(&able)
	}
	return able, err
}

// dropAttestation takes the request for one kind, such as "sbom", out of a job.
func dropAttestation(in *control.SolveRequest, kind string) {
	maps.DeleteFunc(in.FrontendAttrs, func(key, _ string) bool {
		return strings.EqualFold(key, "attest:"+kind) || strings.EqualFold(key, "build-arg:BUILDKIT_ATTEST_"+kind)
	})
}

// daemonLayout is the daemon's own content store, seen as an OCI layout.
const daemonLayout = "daemon"

// readsFromLayout reports whether an image has a stored name that provenance could record.
func (j *job) readsFromLayout(ctx context.Context, from origin) (bool, error) {
	if !from.stored() {
		return false, nil
	}
	return j.canAttest(ctx)
}

// hideStoredName has BuildKit read one of the namespace's images by its digest from an OCI layout,
// where the name is only a label. The blobs are in the daemon already, so none is copied.
func (j *job) hideStoredName(ctx context.Context, source *pb.SourceOp, from origin) error {
	if hidden, err := j.readsFromLayout(ctx, from); !hidden {
		return err
	}
	sessionID, err := j.contentSession()
	if err != nil {
		return err
	}
	attrs := map[string]string{pb.AttrOCILayoutSessionID: sessionID, pb.AttrOCILayoutStoreID: daemonLayout}
	if limit := source.Attrs[pb.AttrImageLayerLimit]; limit != "" {
		attrs[pb.AttrOCILayoutLayerLimit] = limit
	}
	if wanted := source.Attrs[pb.AttrImageChecksum]; wanted != "" && wanted != from.local.ID {
		return build.Invalid("image digest %s for %s does not match expected checksum %s", from.local.ID, from.asked, build.Quote(wanted))
	}
	source.Identifier = "oci-layout://" + from.pinnedName()
	source.Attrs = attrs
	return nil
}

// pinnedName is the plain name with the digest of the local image.
func (o origin) pinnedName() string {
	name := o.asked.Name()
	if tagged, ok := o.asked.(reference.Tagged); ok {
		name += ":" + tagged.Tag()
	}
	return name + "@" + o.local.ID
}

// describeFromLayout is [job.describeSource] for one of the namespace's images, as BuildKit also
// records the names that a job has asked about.
func (j *job) describeFromLayout(
	ctx context.Context, in *bridge.ResolveSourceMetaRequest, from origin,
) (*bridge.ResolveSourceMetaResponse, error) {
	sessionID, err := j.contentSession()
	if err != nil {
		return nil, err
	}
	// The newer call ignores the session of a layout on Engine 29.
	out, err := j.bridge.ResolveImageConfig(ctx, &bridge.ResolveImageConfigRequest{
		Ref: from.pinnedName(), Platform: in.Platform, LogName: in.LogName,
		ResolverType: int32(sourceresolver.ResolverTypeOCILayout), SessionID: sessionID, StoreID: daemonLayout,
	})
	if err != nil {
		return nil, err
	}
	image := &bridge.ResolveSourceImageResponse{Digest: out.Digest, Config: out.Config}
	return &bridge.ResolveSourceMetaResponse{Source: in.Source, Image: image}, nil
}

// content reads the daemon's blobs, whoever owns them.
func (t *Tunnel) content() content.Store {
	return contentproxy.NewContentStore(contentapi.NewContentClient(t.daemon))
}

// serveContent opens a session that serves the [daemonLayout] until the tunnel closes. Its ID has
// no owner's prefix, so no client can name it.
func (t *Tunnel) serveContent() (id string, err error) {
	s, err := session.NewSession(context.Background(), "")
	if err != nil {
		return "", err
	}
	s.Allow(sessioncontent.NewAttachable(map[string]content.Store{"oci:" + daemonLayout: t.content()}))
	go s.Run(context.Background(), grpchijack.Dialer(t.control)) //nolint:errcheck // A step reports a session that is missing.
	return s.ID(), nil
}
