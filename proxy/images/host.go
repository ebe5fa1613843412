package images

import (
	"context"
	"errors"
	"net/http"
	"net/url"

	"dockgate/engine"
	"dockgate/proxy/api"
	"dockgate/proxy/progress"
)

// UseNamed is [Store.Use] for the host's images that a request names: all of a host-wide user's, and
// those that a namespace borrows. The caller calls replied once the daemon's reply has begun. A read
// has found its images by then, so a save that its client stalls keeps no push waiting.
func (s *Store) UseNamed(ctx context.Context, r *engine.Request, hostWide bool) (replied func(), err error) {
	var names []string
	for _, ref := range r.Refs {
		if ref.Kind == engine.Image && ref.Intent != engine.Remote && (hostWide || ref.Borrowed) {
			names = append(names, engine.ImageName(ref.Typed, ref.AllTags))
		}
	}
	replied = func() {}
	if len(names) > 0 && r.Route.Reads() {
		ctx, replied = context.WithCancel(ctx)
	}
	for _, name := range names {
		if err := s.Use(ctx, name); err != nil {
			replied()
			return nil, err
		}
	}
	return replied, nil
}

// The handlers below are those of host-wide users. The daemon gets each request as it is.

// HostPull is the handler of a host-wide "docker pull".
func (s *Store) HostPull(c *api.Call) (*api.Plan, error) {
	plan, err := s.planTransfer(c, &s.downloads)
	if err == nil {
		plan.After = append(plan.After, s.limitNewImages)
	}
	return plan, err
}

// HostPush is the handler of a host-wide "docker push".
func (s *Store) HostPush(c *api.Call) (*api.Plan, error) { return s.planTransfer(c, &s.uploads) }

// HostUpload is the handler of a host-wide "docker load" or "docker import".
func (s *Store) HostUpload(c *api.Call) (*api.Plan, error) {
	plan, err := c.NewPlan()
	if err == nil {
		plan.After = append(plan.After, s.limitNewImages)
	}
	return plan, err
}

// HostCommit is the handler of a host-wide "docker commit".
func (s *Store) HostCommit(c *api.Call) (*api.Plan, error) {
	return newPlan(c, func(ctx context.Context, _ *engine.Request, send engine.Send) (*http.Response, error) {
		reply, id, err := sendCommit(ctx, send)
		if err == nil && id != "" {
			err = s.removeIfOversized(ctx, id)
		}
		return closedOn(err, reply)
	})
}

// limitNewImages applies the limit on metadata to each new image that the reply names.
func (s *Store) limitNewImages(ctx context.Context, reply *http.Response) error {
	if reply.StatusCode == http.StatusOK {
		onNewImages(reply, func(name string) error { return s.removeIfOversized(ctx, name) })
	}
	return nil
}

// removeIfOversized takes the name or ID of an image that a host-wide user has just made. An image
// that cannot be looked up passes, as that user's request has succeeded.
func (s *Store) removeIfOversized(ctx context.Context, name string) error {
	ctx = context.WithoutCancel(ctx)
	found, _ := s.inspect(ctx, name)
	err := s.checkMetadata(ctx, found)
	if err == nil || engine.AsError(err).Status != http.StatusBadRequest {
		return nil
	}
	return errors.Join(err, s.untag(ctx, name))
}

// planTransfer plans a pull or push that takes turns with other users'.
func (s *Store) planTransfer(c *api.Call, queue *slots) (*api.Plan, error) {
	var repository string
	if target := c.Target(); target != nil {
		repository = repositoryOf(engine.ImageName(target.Typed, false))
	}
	return newPlan(c, func(ctx context.Context, _ *engine.Request, send engine.Send) (*http.Response, error) {
		return s.relay(ctx, queue, c.User.Name, repository, send)
	})
}

// relay answers with the header of the daemon's first reply, and the progress of all of them.
func (s *Store) relay(ctx context.Context, queue *slots, user, repository string, send engine.Send) (*http.Response, error) {
	headers := make(chan http.Header, 1)
	first := func(ctx context.Context) (*http.Response, error) {
		reply, err := send(ctx)
		if err == nil && len(headers) == 0 {
			headers <- reply.Header
		}
		return reply, err
	}
	reply, err := stream(ctx, func(ctx context.Context, write func([]byte) error) error {
		out := newBacklog(write)
		defer out.flush()
		return s.follow(ctx, queue, user, repository, first, out, func(m *progress.Message) error { return out.add(m.Raw) })
	})
	if err != nil || len(headers) == 0 {
		return reply, err
	}
	for key, values := range <-headers {
		if reply.Header[key] == nil && key != "Content-Length" {
			reply.Header[key] = values
		}
	}
	return reply, nil
}

// stream answers with the lines that work writes. A failure before the first line that is the daemon's
// or a registry's answer, and no fault of the gateway's, becomes a reply.
func stream(ctx context.Context, work func(ctx context.Context, write func(line []byte) error) error) (*http.Response, error) {
	reply, err := progress.Stream(ctx, func(ctx context.Context, out *progress.Output) error { return work(ctx, out.WriteSoon) })
	if err == nil || engine.AsError(err).Cause != nil {
		return reply, err
	}
	failure := engine.AsError(err)
	return engine.NewReply(failure.Status, map[string]string{"message": failure.Message})
}

// PullForHost is a pull as the daemon does it, for a host-wide user's build.
func (s *Store) PullForHost(ctx context.Context, name string, t Transfer) error {
	out := newBacklog(t.Progress)
	defer out.flush()
	send := s.post("/images/create", t.query(url.Values{"fromImage": {name}}), t.header())
	return s.follow(ctx, &s.downloads, t.User, repositoryOf(engine.ImageName(name, false)), send, out, out.relay)
}
