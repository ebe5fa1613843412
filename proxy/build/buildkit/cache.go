package buildkit

import (
	"context"
	"strings"

	bridge "github.com/moby/buildkit/frontend/gateway/pb"

	"dockgate/authz/host"
	"dockgate/engine"
	"dockgate/proxy/build"
)

// admitCacheImports checks the caches that a step may be taken from. BuildKit believes what one
// says, and copies the result into the cache that everyone builds from, so a namespace needs a grant.
// Without it the build goes on, as it does when a cache cannot be read.
func (j *job) admitCacheImports(ctx context.Context, in *bridge.SolveRequest) error {
	if len(in.CacheImports) > 0 {
		if err := j.Require(ctx, j.scope.importNeeds("--cache-from")...); err != nil {
			in.CacheImports = nil
			j.warn(ctx, "--cache-from is ignored: "+strings.Join(strings.Fields(engine.AsError(err).Message), " "))
		}
	}
	for _, entry := range in.CacheImports {
		if err := j.admitCacheImport(ctx, entry); err != nil {
			return err
		}
	}
	return nil
}

// warn adds to the warnings that the client prints at the end. It shows those of a step that has run.
func (j *job) warn(ctx context.Context, text string) {
	if step := j.firstStep.Load(); step != nil {
		_, _ = j.bridge.Warn(ctx, &bridge.WarnRequest{Digest: *step, Level: 1, Short: []byte(text)}) // Engine 20.10 has none
	}
}

// requireCache judges a cache that is not in a registry.
func (t *Tunnel) requireCache(ctx context.Context, flag, kind string) error {
	flag += " type=" + build.Quote(kind)
	switch kind {
	case "inline", "local":
		return nil
	case "gha", "s3", "azblob": // the daemon calls a URL of the client's choice
		return t.Require(ctx, host.RemoteFetch.For(flag))
	}
	return t.Unchecked(ctx, flag)
}

func (j *job) admitCacheImport(ctx context.Context, entry *bridge.CacheOptionsEntry) error {
	if entry.Type != "registry" {
		return j.requireCache(ctx, "--cache-from", entry.Type)
	}
	named, err := j.Parse(entry.Attrs["ref"])
	if err != nil {
		return err
	}
	remoteOnly, err := j.containerdStore(ctx) // the classic store looks at its own images first
	if err != nil {
		return err
	}
	if !remoteOnly {
		image, err := j.Find(j.running, named.String(), nil)
		if image != nil {
			entry.Attrs["ref"] = image.Name
		}
		if image != nil || err != nil {
			return err
		}
	}
	return j.RequireRegistry(ctx, "--cache-from", named.String())
}
