package build

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"time"

	"github.com/distribution/reference"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"dockgate/authz/host"
	"dockgate/authz/policy"
	"dockgate/engine"
	"dockgate/proxy/images"
)

// Namespace is the [Scope] of a namespace's user.
type Namespace struct {
	// Images is the namespace's own. Which of the host's a build may read is asked each time.
	Images images.View
	// Defaults are the limits for a step that sets none.
	Defaults policy.Defaults
	// CgroupParent readies the namespace's cgroup for a BuildKit step, and returns its path.
	CgroupParent  func(context.Context) (string, error)
	TemporaryTags *TemporaryTags
}

// Parse implements [Scope]. It refuses a stored name.
func (n *Namespace) Parse(text string) (reference.Named, error) {
	if _, err := images.Parse(text); err != nil {
		return nil, err
	}
	return parseName(text)
}

// StoredName implements [Scope].
func (n *Namespace) StoredName(named reference.Named) (string, error) {
	if _, digested := named.(reference.Digested); digested {
		return "", Invalid("build tag cannot contain a digest")
	}
	return n.Images.Stored(named.String())
}

// Text implements [Scope].
func (n *Namespace) Text(message string) string { return n.Images.LongText(message) }

// UnnamedTag implements [Scope]. It has the form of a hidden tag, so the namespace sees a dangling image.
func (n *Namespace) UnnamedTag() string {
	return n.Images.Hidden(digest.FromString(rand.Text()).String())
}

// BeginResult implements [Scope].
func (n *Namespace) BeginResult(ctx context.Context, tags, temporary []string) (Result, error) {
	creation, err := n.Images.BeginCreation(ctx, slices.Concat(tags, temporary)...)
	if err != nil {
		return nil, err
	}
	result := &namespaceResult{Creation: creation}
	for _, tag := range temporary {
		remove, err := n.TemporaryTags.begin(tag)
		if err != nil {
			return nil, errors.Join(err, result.Close(ctx))
		}
		result.removals = append(result.removals, remove)
	}
	return result, nil
}

type namespaceResult struct {
	*images.Creation
	removals []func(context.Context) error
}

func (r *namespaceResult) Close(ctx context.Context) (err error) {
	for _, remove := range r.removals {
		err = errors.Join(err, remove(context.WithoutCancel(ctx)))
	}
	return err
}

func hostImageNeed(tag string) host.Need {
	return host.Need{Flag: "the host's image " + Quote(tag), Resource: "hostimages", Name: tag}
}

func (n *Namespace) find(ctx context.Context, r *Requester, text string, platform *ocispec.Platform) (*Image, error) {
	view := n.Images
	view.ReadAfter = time.Now()
	view.MayBorrow = func(tag string) bool { return r.May(ctx, hostImageNeed(tag)) }
	match, err := view.Find(ctx, text)
	if engine.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	address := match.Address
	if address == match.ID { // BuildKit takes no ID
		address = match.SteadyName()
	}
	if images.Owner(address) == "" {
		if err := r.Require(ctx, hostImageNeed(address)); err != nil { // this puts it in the audit log
			return nil, err
		}
		if err := view.Use(ctx, address); err != nil {
			return nil, err
		}
	}
	image, err := r.Inspect(ctx, address, platform)
	if image != nil { // the daemon has a namespace's digests as tags
		image.Pulled = len(match.Digests) > 0
	}
	return image, err
}

func (n *Namespace) pull(ctx context.Context, name string, t images.Transfer) (string, error) {
	id, err := n.Images.Pull(ctx, name, t)
	if err != nil {
		return "", err
	}
	match, err := n.Images.Find(ctx, id)
	if err != nil {
		return "", err
	}
	return match.SteadyName(), nil
}

func (n *Namespace) hiddenTag(id string) string { return n.Images.Hidden(id) }
