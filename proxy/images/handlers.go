package images

import (
	"context"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"

	"github.com/docker/docker/api/types/events"
	"github.com/docker/docker/api/types/image"

	"dockgate/authz/host"
	"dockgate/engine"
	"dockgate/proxy/api"
)

// This file has the handlers of a namespace's routes on images. Each only reads, and returns the plan
// that does the work. The namespace's table names them, and adds the step that maps the reply.

// call is what a plan does in place of sending its request. bound is that request, and send sends it.
type call func(ctx context.Context, bound *engine.Request, send engine.Send) (*http.Response, error)

func newPlan(c *api.Call, work call) (*api.Plan, error) {
	plan, err := c.NewPlan()
	if err != nil {
		return nil, err
	}
	send := plan.Call
	plan.Call = func(ctx context.Context) (*http.Response, error) { return work(ctx, plan.Request, send) }
	return plan, nil
}

// List is the handler of "docker images".
func (s *Scope) List(ctx context.Context) (*api.Plan, error) {
	plan, err := newPlan(s.Call, func(ctx context.Context, _ *engine.Request, send engine.Send) (*http.Response, error) {
		view := s.View(ctx)
		reply, err := Relist(ctx, send)
		if err != nil || reply.StatusCode != http.StatusOK {
			return reply, err
		}
		rows, err := view.narrow(reply)
		if err == nil {
			counted := slices.ContainsFunc(rows, func(row image.Summary) bool { return row.Containers > 0 })
			err = s.collect(ctx, rows, counted || s.Bool("manifests"))
		}
		return closedOn(err, reply)
	})
	if err != nil {
		return nil, err
	}
	return plan, s.takeFilters(ctx, plan.Request)
}

// Inspect is the handler of "docker image inspect".
func (s *Scope) Inspect(context.Context) (*api.Plan, error) {
	plan, err := s.NewPlan()
	if err == nil && s.Bool("manifests") { // which name the containers that use them
		plan.Before = append(plan.Before, func(ctx context.Context) error { return s.collect(ctx, nil, true) })
	}
	return plan, err
}

// Pull is the handler of "docker pull".
func (s *Scope) Pull(context.Context) (*api.Plan, error) {
	named, err := Parse(s.Target().Typed)
	if err != nil {
		return nil, err
	}
	return newPlan(s.Call, func(ctx context.Context, _ *engine.Request, _ engine.Send) (*http.Response, error) {
		return s.stream(ctx, func(ctx context.Context, t Transfer) error {
			_, err := s.own.pull(ctx, named, t)
			return err
		})
	})
}

// Push is the handler of "docker push".
func (s *Scope) Push(ctx context.Context) (*api.Plan, error) {
	named, err := Parse(s.Target().Typed)
	if err != nil {
		return nil, err
	}
	if err := host.Require(ctx, &s.Call.Call, PushNeed("docker push", named)); err != nil {
		return nil, err
	}
	return newPlan(s.Call, func(ctx context.Context, bound *engine.Request, _ engine.Send) (*http.Response, error) {
		return s.stream(ctx, func(ctx context.Context, t Transfer) error {
			t.Header = bound.Header
			return s.own.Push(ctx, named.String(), t)
		})
	})
}

// Load is the handler of "docker load".
func (s *Scope) Load(context.Context) (*api.Plan, error) {
	return newPlan(s.Call, func(ctx context.Context, bound *engine.Request, send engine.Send) (*http.Response, error) {
		archive := bound.Upload
		if archive == nil {
			archive = http.NoBody
		}
		view := s.View(ctx)
		return s.stream(ctx, func(ctx context.Context, t Transfer) error {
			upload := func(repacked io.Reader) (*http.Response, error) {
				bound.Upload = repacked
				bound.UploadLength = -1
				return send(ctx)
			}
			return view.load(ctx, archive, upload, t.Progress)
		})
	})
}

// stream answers with the lines that work reports, under plain names.
func (s *Scope) stream(ctx context.Context, work func(context.Context, Transfer) error) (*http.Response, error) {
	return stream(ctx, func(ctx context.Context, write func([]byte) error) error {
		t := Transfer{User: s.User.Name, Header: s.Header, Version: s.Version, Platform: s.Query.Get("platform")}
		t.Progress = func(line []byte) error { return write([]byte(s.own.Text(string(line)))) }
		err := work(ctx, t)
		if err == nil {
			return nil
		}
		failure := *engine.AsError(err)
		failure.Message = s.own.Text(failure.Message)
		return &failure
	})
}

// Save is the handler of "docker save". It asks for each tag by name, as a repository on the daemon
// may hold more than the caller sees.
func (s *Scope) Save(context.Context) (*api.Plan, error) {
	query := url.Values{}
	maps.Copy(query, s.Query)
	query.Del("names")
	for _, match := range s.matches {
		query.Add("names", match.saveAddress())
	}
	return newPlan(s.Call, func(ctx context.Context, _ *engine.Request, _ engine.Send) (*http.Response, error) {
		reply, err := s.own.Daemon.Do(ctx, http.MethodGet, engine.Versioned(s.Version, "/images/get"), query, nil)
		if err != nil {
			return nil, err
		}
		mapSaved(ctx, reply, s.matches)
		published := map[string]bool{}
		for _, match := range s.matches {
			if !published[match.ID] {
				s.own.PublishEvent(events.ActionSave, match.ID, match.ID, match.Labels)
			}
			published[match.ID] = true
		}
		return reply, nil
	})
}

// Tag is the handler of "docker tag". The image that loses the tag stays in the namespace.
func (s *Scope) Tag(context.Context) (*api.Plan, error) {
	plan, err := s.NewPlan()
	if err != nil || s.Target() == nil {
		return plan, err
	}
	tag := engine.ImageName(s.Target().Address, false)
	var previous string
	plan.Before = append(plan.Before, func(ctx context.Context) (err error) {
		previous, err = s.own.Keep(ctx, tag)
		return err
	})
	plan.After = append(plan.After, func(ctx context.Context, _ *http.Response) error {
		holder, _ := s.own.inspect(ctx, tag) // the tag has been set, whether or not this can be read
		s.own.noteMove(tag, previous, holder.ID)
		return nil
	})
	return plan, nil
}

// Remove is the handler of "docker rmi".
func (s *Scope) Remove(context.Context) (*api.Plan, error) {
	if target := s.Target(); target.Borrowed {
		return nil, engine.Errorf(http.StatusForbidden,
			"%s %q belongs to the host: the namespace %q may use it, but not change or remove it",
			target.Kind, target.Typed, s.own.Namespace)
	}
	if s.matches[0].isLent() {
		return nil, engine.Errorf(http.StatusForbidden,
			"the image %q belongs to the namespace %q: a sandbox may use it, but not remove it", s.Target().Typed, s.Namespace)
	}
	if len(s.Query["platforms"]) > 0 {
		return nil, engine.Errorf(http.StatusForbidden, "the namespace %q cannot remove one platform of an image, "+
			"as the daemon would take it from everyone who has that image; remove the whole image", s.own.Namespace)
	}
	return newPlan(s.Call, func(ctx context.Context, _ *engine.Request, _ engine.Send) (*http.Response, error) {
		match := s.matches[0]
		var users []User
		if _, _, gone := match.going(); gone { // only then can a container stand in the way
			all, err := s.findUsers(ctx, match.Image)
			if err != nil {
				return nil, err
			}
			users = all[match.ID]
		}
		report, err := s.own.remove(ctx, match, users, s.Bool("force"))
		if err != nil {
			return nil, err
		}
		return engine.NewReply(http.StatusOK, report)
	})
}
