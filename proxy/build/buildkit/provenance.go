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

// hideStoredName has BuildKit read one of the namespace's images by its digest from an OCI layout,
// where the name is only a label. The blobs are in the daemon already, so none is copied.
func (j *job) hideStoredName(ctx context.Context, source *pb.SourceOp, from origin) error {
	if !from.stored() {
		return nil
	}
	if able, err := j.canAttest(ctx); !able {
		return err
	}
	sessionID, err := j.contentSession()
	if err != nil {
		return err
	}
	name := from.asked.Name()
	if tagged, ok := from.asked.(reference.Tagged); ok {
		name += ":" + tagged.Tag()
	}
	attrs := map[string]string{pb.AttrOCILayoutSessionID: sessionID, pb.AttrOCILayoutStoreID: daemonLayout}
	if limit := source.Attrs[pb.AttrImageLayerLimit]; limit != "" {
		attrs[pb.AttrOCILayoutLayerLimit] = limit
	}
	if wanted := source.Attrs[pb.AttrImageChecksum]; wanted != "" && wanted != from.local.ID {
		return build.Invalid("image digest %s for %s does not match expected checksum %s", from.local.ID, name, build.Quote(wanted))
	}
	source.Identifier = "oci-layout://" + name + "@" + from.local.ID
	source.Attrs = attrs
	return nil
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
