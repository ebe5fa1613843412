package buildkit

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/containerd/platforms"
	bridge "github.com/moby/buildkit/frontend/gateway/pb"
	"github.com/moby/buildkit/solver/pb"
	policy "github.com/moby/buildkit/sourcepolicy/pb"
	"google.golang.org/protobuf/proto"

	"dockgate/authz/host"
	"dockgate/engine"
	"dockgate/proxy/build"
)

const (
	imageScheme = "docker-image://"
	// uploadHost is where BuildKit fetches a context that the client streams through its session.
	uploadHost = "http://buildkit-session/"
	// ownerAttr makes a source differ from every other user's. Jobs that run at once share the steps
	// that are equal, and with them what one's credentials fetched. BuildKit reads no such
	// attribute, and it is no part of a cache key.
	ownerAttr = "dockgate.owner"
)

// admitSource checks where a step reads from, and points it at the requester's own image or session.
func (j *job) admitSource(ctx context.Context, source *pb.SourceOp, platform *pb.Platform) error {
	attrs := map[string]string{}
	maps.Copy(attrs, source.Attrs)
	attrs[ownerAttr] = string(j.sessions)
	source.Attrs = attrs
	claimSession := func(key string) error {
		id := cmp.Or(attrs[key], j.session)
		err := j.sessions.claim(&id)
		attrs[key] = id
		return err
	}
	scheme, rest, _ := strings.Cut(source.Identifier, "://")
	switch scheme {
	case "docker-image":
		return j.admitImageSource(ctx, source, rest, platform)
	case "local":
		source.Identifier += j.scope.mark() // the session's relay takes it off again
		return claimSession(pb.AttrLocalSessionID)
	case "oci-layout":
		// The daemon cannot pull it, so nobody checks its layers.
		if err := j.Require(ctx, j.scope.importNeeds("an image in an OCI layout")...); err != nil {
			return err
		}
		return claimSession(pb.AttrOCILayoutSessionID)
	case "http", "https", "git":
		if strings.HasPrefix(source.Identifier, uploadHost) {
			return nil
		}
		if attrs[pb.AttrGitBundle] != "" { // it may come from a session
			if err := claimSession(pb.AttrOCILayoutSessionID); err != nil {
				return err
			}
		}
		server := ""
		if address, err := url.Parse(source.Identifier); err == nil {
			server = address.Host // the rest may hold a token
		}
		return j.Require(ctx, host.RemoteFetch.For("fetching from "+build.Quote(server)))
	}
	return j.Unchecked(ctx, "a source of the kind "+build.Quote(scheme))
}

// platform is the daemon's own if none is wanted.
func (j *job) platform(ctx context.Context, wanted *pb.Platform) (platforms.Platform, error) {
	if wanted != nil {
		return wanted.Spec(), nil
	}
	worker, err := j.worker(ctx)
	if err != nil {
		return platforms.Platform{}, err
	}
	return worker.Platforms[0].Spec(), nil
}

// bridgeCall is a request on the bridge that leads to a source.
type bridgeCall interface {
	proto.Message
	GetSourcePolicies() []*policy.Policy
}

func (j *job) admitCall(ctx context.Context, in bridgeCall) error {
	if len(in.GetSourcePolicies()) > 0 {
		return j.Unchecked(ctx, ownPolicy)
	}
	return j.requireKnown(ctx, in)
}

// maxLookup is how long one user can keep the others from asking a registry about an image.
const maxLookup = time.Minute

// maxLookupWait is how long a build waits for all who are ahead of it.
const maxLookupWait = 2 * maxLookup

// lockSource waits until no other user asks about name. BuildKit gives one answer to all who ask at
// the same moment, and gets it with the credentials of the first.
func (j *job) lockSource(ctx context.Context, name string) (during context.Context, leave func(), err error) {
	waiting, stop := context.WithTimeout(ctx, maxLookupWait)
	defer stop()
	lock, err := j.service.lookups.Acquire(waiting, name, string(j.sessions))
	if err != nil && ctx.Err() == nil {
		err = engine.Errorf(http.StatusTooManyRequests,
			"other users' builds have been asking about %s for %v: try again", name, maxLookupWait)
	}
	if err != nil {
		return nil, nil, err
	}
	during, cancel := context.WithDeadline(ctx, lock.Began.Add(maxLookup))
	return during, func() { cancel(); lock.Release() }, nil
}

// resolveSourceMeta is describeSource for whatever the client's policy makes of the source.
func (j *job) resolveSourceMeta(ctx context.Context, in *bridge.ResolveSourceMetaRequest) (*bridge.ResolveSourceMetaResponse, error) {
	if in.Source != nil {
		if err := j.askPolicy(ctx, in.Source, in.Platform); err != nil {
			return nil, err
		}
	}
	return j.describeSource(ctx, in)
}

// describeSource reads an image's configuration, or the like. The reply keeps the name that was asked for.
func (j *job) describeSource(ctx context.Context, in *bridge.ResolveSourceMetaRequest) (*bridge.ResolveSourceMetaResponse, error) {
	if err := j.admitCall(ctx, in); err != nil {
		return nil, err
	}
	if in.Source == nil {
		return nil, build.Invalid("source is required")
	}
	if name, isImage := strings.CutPrefix(in.Source.Identifier, imageScheme); isImage {
		return j.describeImage(ctx, in, name)
	}
	checked := in.Source.CloneVT()
	if err := j.admitSource(ctx, checked, in.Platform); err != nil {
		return nil, err
	}
	return j.describeAs(ctx, in, checked)
}

func (j *job) describeImage(
	ctx context.Context, in *bridge.ResolveSourceMetaRequest, name string,
) (*bridge.ResolveSourceMetaResponse, error) {
	from, err := j.locate(ctx, name, in.ResolveMode, in.Platform)
	if err != nil {
		return nil, err
	}
	fromLayout, err := j.readsFromLayout(ctx, from)
	if err != nil {
		return nil, err
	}
	wantsAttestations := in.Image.GetAttestationChain() || len(in.Image.GetResolveAttestations()) > 0
	switch {
	case fromLayout && wantsAttestations: // BuildKit asks the image's registry for them, even if the image is local
		from.name = from.pinnedName()
		from.mode = pb.AttrImageResolveModeForcePull
		if err := j.RequireRegistry(ctx, "FROM", from.name); err != nil {
			return nil, err
		}
	case fromLayout:
		return j.describeFromLayout(ctx, in, from)
	}
	in.ResolveMode = from.mode
	return j.describeAs(ctx, in, &pb.SourceOp{Identifier: imageScheme + from.name})
}

// describeAs has the daemon describe checked in place of the request's source.
func (j *job) describeAs(
	ctx context.Context, in *bridge.ResolveSourceMetaRequest, checked *pb.SourceOp,
) (*bridge.ResolveSourceMetaResponse, error) {
	asked := in.Source
	in.Source = checked
	ctx, leave, err := j.lockSource(ctx, in.Source.Identifier)
	if err != nil {
		return nil, err
	}
	defer leave()
	out, err := j.bridge.ResolveSourceMeta(ctx, in)
	if err == nil {
		out.Source = asked
	}
	return out, err
}

// resolveImageConfig is resolveSourceMeta for engines before 26.
func (j *job) resolveImageConfig(ctx context.Context, in *bridge.ResolveImageConfigRequest) (*bridge.ResolveImageConfigResponse, error) {
	asked := in.Ref
	err := j.admitCall(ctx, in)
	if err == nil && in.SessionID != "" {
		err = j.sessions.claim(&in.SessionID)
	}
	// Also for an OCI layout, as the oldest engines take any request for one to a registry.
	if err == nil {
		var from origin
		from, err = j.locate(ctx, in.Ref, in.ResolveMode, in.Platform)
		in.Ref = from.name
		in.ResolveMode = from.mode
	}
	if err != nil {
		return nil, err
	}
	ctx, leave, err := j.lockSource(ctx, imageScheme+in.Ref)
	if err != nil {
		return nil, err
	}
	defer leave()
	out, err := j.bridge.ResolveImageConfig(ctx, in)
	if err == nil {
		out.Ref = asked
	}
	return out, err
}
