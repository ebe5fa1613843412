package images

import (
	"cmp"
	"context"
	"net/http"
	"slices"

	"github.com/containerd/platforms"
	"github.com/distribution/reference"

	"dockgate/engine"
)

// chooseHold holds the name that the daemon is to pull.
func (p *pull) chooseHold(ctx context.Context) (*hold, error) {
	if reference.IsNameOnly(p.named) {
		return p.holdRepository(ctx)
	}
	if _, byTag := p.named.(reference.Tagged); !byTag {
		return p.holdName(ctx, p.named)
	}
	h := p.newHold(p.named)
	if p.holds.tryAcquire(h) != nil {
		return p.holdDigest(ctx) // which waits for no push
	}
	if err := p.readHostNames(ctx, h); err != nil {
		p.holds.release(h)
		return nil, err
	}
	hosts := p.holds.hostsImage(h)
	if hosts == "" {
		return h, nil
	}
	if !p.isPublished(ctx, h.before, hosts, p.facts.ContainerdStore(), p.transfer) {
		p.holds.release(h)
		return p.holdDigest(ctx)
	}
	if !p.wantsOtherPlatform(ctx, hosts) {
		return h, nil
	}
	pinned, err := p.locate(ctx, p.named, p.transfer)
	// The classic store lets a digest name one platform only.
	if err != nil || !p.facts.ContainerdStore() && slices.Contains(h.before.Digests, reference.FamiliarString(pinned)) {
		return h, nil //nolint:nilerr // The pull of the tag may find a way to the registry, or gives its refusal.
	}
	p.holds.release(h)
	return p.holdName(ctx, pinned)
}

// wantsOtherPlatform reports whether the pull names a platform that is not that of the image with that ID.
func (p *pull) wantsOtherPlatform(ctx context.Context, id string) bool {
	wanted, err := platforms.Parse(p.transfer.Platform)
	if err != nil {
		return false // there is none, or the daemon refuses it
	}
	var has platforms.Platform
	err = p.Lookups.Get(ctx, "/images/"+id+"/json", nil, &has)
	return err != nil || !platforms.OnlyStrict(wanted).Match(has)
}

// holdRepository refuses to pull every tag if the host has one. The daemon cannot leave a tag out,
// and the classic store reports that it has moved one only when the registry answers for the next.
func (p *pull) holdRepository(ctx context.Context) (*hold, error) {
	h, err := p.holdName(ctx, p.named)
	if err != nil || len(h.before.Tags) == 0 {
		return h, err
	}
	p.holds.release(h)
	// The registry's refusal, if any, comes first: only those who may pull learn anything about the host.
	if _, err := p.locate(ctx, reference.TagNameOnly(p.named), p.transfer); err != nil && !engine.IsNotFound(err) {
		return nil, err
	}
	return nil, engine.Errorf(http.StatusConflict,
		"conflict: pulling every tag of %s would move the host's own tags in that repository; pull each tag by its name",
		reference.FamiliarName(p.named))
}

func (p *pull) holdDigest(ctx context.Context) (*hold, error) {
	pinned, err := p.locate(ctx, p.named, p.transfer)
	if err != nil {
		return nil, err
	}
	return p.holdName(ctx, pinned)
}

func (p *pull) holdName(ctx context.Context, name reference.Named) (*hold, error) {
	h := p.newHold(name)
	if err := p.holds.acquire(ctx, h, p.out.announce); err != nil {
		return nil, err
	}
	if err := p.readHostNames(ctx, h); err != nil {
		p.holds.release(h)
		return nil, err
	}
	return h, nil
}

func (p *pull) newHold(name reference.Named) *hold {
	h := &hold{name: name, purpose: forPull}
	if reference.IsNameOnly(name) {
		h.purpose = forPullAll
	}
	if !p.facts.ContainerdStore() { // which has one ID for all platforms
		platform, _ := platforms.Parse(cmp.Or(p.transfer.Platform, "linux/"+p.facts.Architecture)) // the daemon refuses a bad one
		h.platform = platforms.Format(platforms.Normalize(platform))
	}
	return h
}
