package buildkit

import (
	"context"
	"slices"
	"strings"

	bridge "github.com/moby/buildkit/frontend/gateway/pb"
	"github.com/moby/buildkit/solver/pb"
	policy "github.com/moby/buildkit/sourcepolicy/pb"
	"github.com/moby/buildkit/sourcepolicy/policysession"
	caps "github.com/moby/buildkit/util/apicaps/pb"

	"dockgate/proxy/build"
)

// maxPolicyRounds is how often a policy may ask for more about one source, or change it.
const maxPolicyRounds = 20

// askPolicy lets the client's build policy, such as a Dockerfile.rego, refuse or change a source.
// The daemon would ask it after the gateway's checks, and show it stored names. So the gateway
// asks, before them. As on the daemon's own socket, an engine too old for policies has none.
func (j *job) askPolicy(ctx context.Context, source *pb.SourceOp, platform *pb.Platform) error {
	if j.policySession == "" {
		return nil
	}
	pong, err := j.knownPong(ctx, &bridge.PingRequest{})
	if err != nil || !slices.ContainsFunc(pong.LLBCaps, func(c *caps.APICap) bool { return c.ID == string(pb.CapSourcePolicySession) }) {
		return err
	}
	client := j.service.awaitSession(ctx, j.policySession)
	if client == nil {
		return build.Invalid("the session with the build's policy is not open")
	}
	known := &bridge.ResolveSourceMetaResponse{Source: source}
	for range maxPolicyRounds {
		var raw opaque
		question := &policysession.CheckPolicyRequest{Platform: platform, Source: known}
		if err := client.Invoke(ctx, policysession.PolicyVerifier_CheckPolicy_FullMethodName, question, &raw); err != nil {
			return err
		}
		reply := &policysession.CheckPolicyResponse{}
		release, err := j.meter.decode(ctx, raw.ProtoReflect().GetUnknown(), reply)
		defer release()
		switch decision := reply.GetDecision(); {
		case err != nil:
			return err
		case reply.GetRequest() != nil:
			known, err = j.describeSource(ctx, reply.GetRequest())
			if err != nil {
				return err
			}
		case decision == nil:
			return build.Invalid("no decision in policy response")
		case decision.Action == policy.PolicyAction_ALLOW:
			return nil
		case decision.Action == policy.PolicyAction_CONVERT && decision.Update != nil:
			source.Identifier = decision.Update.Identifier
			source.Attrs = decision.Update.Attrs
			known = &bridge.ResolveSourceMetaResponse{Source: source}
		default:
			said := []string{"action " + decision.Action.String()}
			for _, reason := range decision.DenyMessages {
				said = append(said, reason.Message)
			}
			return build.Invalid("source %s not allowed by policy: %s", build.Quote(source.Identifier), strings.Join(said, ": "))
		}
	}
	return build.Invalid("too many policy requests")
}
