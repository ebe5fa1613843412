package build

import (
	"context"
	"net/http"
	"net/url"

	"dockgate/engine"
	"dockgate/engine/daemon"
	"dockgate/internal/journal"
	"dockgate/proxy/images"
)

// TemporaryTags keeps track of the stored tags under which the daemon holds a build's result until
// the gateway has dealt with it. After a crash, such an image becomes a dangling one of its namespace.
type TemporaryTags struct {
	daemon    *daemon.Client
	operation journal.Operation[temporaryTag]
}

type temporaryTag struct{ Name string }

// NewTemporaryTags registers the repair with the journal.
func NewTemporaryTags(client *daemon.Client, work *journal.Journal) *TemporaryTags {
	t := &TemporaryTags{daemon: client}
	t.operation = journal.Register(work, "build-result", t.repair)
	return t
}

// begin is called before the daemon may write the tag.
func (t *TemporaryTags) begin(name string) (remove func(context.Context) error, err error) {
	entry, err := t.operation.Begin(temporaryTag{Name: name})
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context) error {
		defer entry.Abandon()
		if err := t.untag(ctx, name); err != nil {
			return err
		}
		entry.Done()
		return nil
	}, nil
}

// repair keeps the image, as the shared cache may have yielded one that the host holds without a tag.
func (t *TemporaryTags) repair(ctx context.Context, tag temporaryTag) error {
	var image struct{ ID string }
	err := t.daemon.Get(ctx, "/images/"+tag.Name+"/json", nil, &image)
	if engine.IsNotFound(err) {
		return nil
	} else if err != nil {
		return err
	}
	hidden := images.Owner(tag.Name).Hidden(image.ID)
	if err := t.daemon.Call(ctx, http.MethodPost, "/images/"+image.ID+"/tag", url.Values{"repo": {hidden}}, nil, nil); err != nil {
		return err
	}
	return t.untag(ctx, tag.Name)
}

func (t *TemporaryTags) untag(ctx context.Context, name string) error {
	err := t.daemon.Call(ctx, http.MethodDelete, "/images/"+name, url.Values{"noprune": {"1"}}, nil, nil)
	if engine.IsNotFound(err) {
		return nil
	}
	return err
}
