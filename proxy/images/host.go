package images

import (
	"context"
	"errors"
	"net/http"
	"net/url"

	"dockgate/engine"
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

// hostHandlers has the routes that a host-wide user's request does not just take to the daemon.
var hostHandlers = map[engine.Right]func(hostCall, context.Context) (*http.Response, error){
	"create images/pull":   hostCall.pull,
	"create images/push":   hostCall.push,
	"create images/load":   hostCall.checkProgress,
	"create images/import": hostCall.checkProgress,
	"create images/commit": hostCall.commit,
}

// hostCall is one request of a host-wide user's.
type hostCall struct {
	*Store
	request *engine.Request
	user    string
	send    engine.Send
}

// ForHost returns what to call in place of send for a host-wide user's request.
func (s *Store) ForHost(r *engine.Request, user string, send engine.Send) engine.Send {
	handler := hostHandlers[r.Route.Right]
	if handler == nil {
		return send
	}
	return func(ctx context.Context) (*http.Response, error) { return handler(hostCall{s, r, user, send}, ctx) }
}

func (c hostCall) pull(ctx context.Context) (*http.Response, error) {
	relayed := c
	c.send = func(ctx context.Context) (*http.Response, error) { return relayed.relay(ctx, &c.downloads) }
	return c.checkProgress(ctx)
}

func (c hostCall) push(ctx context.Context) (*http.Response, error) { return c.relay(ctx, &c.uploads) }

// checkProgress applies the limit on metadata to each new image that the reply names.
func (c hostCall) checkProgress(ctx context.Context) (*http.Response, error) {
	reply, err := c.send(ctx)
	if err != nil || reply.StatusCode != http.StatusOK {
		return reply, err
	}
	engine.RewriteLines(reply, func(line []byte) ([]byte, error) {
		name := newImageIn(line)
		if name == "" {
			return line, nil
		}
		if err := c.removeIfOversized(ctx, name); err != nil {
			return failureLine(err), nil
		}
		return line, nil
	})
	return reply, nil
}

func (c hostCall) commit(ctx context.Context) (*http.Response, error) {
	reply, id, err := sendCommit(ctx, c.send)
	if err == nil && id != "" {
		err = c.removeIfOversized(ctx, id)
	}
	return closedOn(err, reply)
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

// relay sends a host-wide user's pull or push as it is, and has it take turns with other users'.
func (c hostCall) relay(ctx context.Context, queue *slots) (*http.Response, error) {
	var repository string
	if target := c.request.Target(); target != nil {
		repository = repositoryOf(engine.ImageName(target.Typed, false))
	}
	headers := make(chan http.Header, 1)
	first := func(ctx context.Context) (*http.Response, error) {
		reply, err := c.send(ctx)
		if err == nil && len(headers) == 0 {
			headers <- reply.Header
		}
		return reply, err
	}
	reply, err := Stream(ctx, func(ctx context.Context, write func([]byte) error) error {
		out := newBacklog(write)
		defer out.flush()
		return c.follow(ctx, queue, c.user, repository, first, out, func(m *progress.Message) error { return out.add(m.Raw) })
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

// Stream answers with the lines that work writes. A failure before the first line that is the daemon's
// or a registry's answer, and no fault of the gateway's, becomes a reply.
func Stream(ctx context.Context, work func(ctx context.Context, write func(line []byte) error) error) (*http.Response, error) {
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
