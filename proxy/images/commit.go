package images

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/events"

	"dockgate/engine"
	"dockgate/proxy/api"
	"dockgate/proxy/progress"
)

// Commit is the handler of "docker commit".
func (s *Scope) Commit(ctx context.Context) (*api.Plan, error) {
	changes, err := s.restoreLabels(ctx)
	if err != nil {
		return nil, err
	}
	plan, err := s.planSingle(func(ctx context.Context, send engine.Send, adopt adopter) (*http.Response, error) {
		reply, id, err := sendCommit(ctx, send)
		if err == nil && id != "" {
			err = adopt(events.ActionCreate, id)
		}
		return closedOn(err, reply)
	})
	if err == nil && len(changes) > 0 {
		plan.Request.SetQuery("changes", append(changes, s.Query["changes"]...)...) // the user's own come last, and win
	}
	return plan, err
}

// restoreLabels returns the changes that give a commit's image the container's labels as the user sees
// them. The daemon would copy the stored ones.
func (s *Scope) restoreLabels(ctx context.Context) (changes []string, err error) {
	type labelled struct {
		Config struct{ Labels map[string]string }
	}
	i := slices.IndexFunc(s.Refs, func(ref *engine.Ref) bool { return ref.Kind == engine.Container })
	if i < 0 {
		return nil, nil
	}
	stored, err := api.Decode[labelled](ctx, s.Call, s.Refs[i])
	if stored == nil || err != nil {
		return nil, err
	}
	var shown labelled
	description, err := s.Objects.Describe(ctx, s.Refs[i])
	if err == nil {
		err = json.Unmarshal(description, &shown)
	}
	var sent map[string]string
	if body, ok := s.Body.(*container.Config); ok {
		sent = body.Labels
	}
	for _, key := range slices.Sorted(maps.Keys(stored.Config.Labels)) {
		_, overridden := sent[key]
		if value := shown.Config.Labels[key]; value != stored.Config.Labels[key] && !overridden {
			changes = append(changes, fmt.Sprintf(`LABEL "%s"="%s"`, inQuotes.Replace(key), inQuotes.Replace(value)))
		}
	}
	return changes, err
}

// inQuotes keeps text a single literal value between a Dockerfile's double quotes, which cannot hold a line break.
var inQuotes = strings.NewReplacer(`\`, `\\`, `"`, `\"`, `$`, `\$`, "\n", " ", "\r", " ")

// sendCommit returns the new image's ID, or "" if the daemon refused.
func sendCommit(ctx context.Context, send engine.Send) (reply *http.Response, id string, err error) {
	reply, err = send(context.WithoutCancel(ctx)) // the daemon finishes a commit whose client has left
	if err != nil || reply.StatusCode != http.StatusCreated {
		return reply, "", err
	}
	var created struct{ ID string }
	data, err := engine.Hold(reply)
	if err == nil {
		err = json.Unmarshal(data, &created)
	}
	return reply, created.ID, err
}

// closedOn returns reply, unless err takes its place.
func closedOn(err error, reply *http.Response) (*http.Response, error) {
	if err == nil {
		return reply, nil
	}
	if reply != nil {
		_ = reply.Body.Close() // err is the one to report
	}
	return nil, err
}

// Import is the handler of "docker import".
func (s *Scope) Import(context.Context) (*api.Plan, error) {
	return s.planSingle(func(ctx context.Context, send engine.Send, adopt adopter) (*http.Response, error) {
		reply, err := send(ctx)
		if err != nil || reply.StatusCode != http.StatusOK {
			return reply, err
		}
		onNewImages(reply, func(id string) error { return adopt(events.ActionImport, id) })
		engine.RewriteLines(reply, func(line []byte) ([]byte, error) { return []byte(s.own.Text(string(line))), nil })
		return reply, nil
	})
}

// adopter gives the namespace the image with that ID, and publishes the event.
type adopter func(action events.Action, id string) error

// planSingle plans the [Creation] of the one image that a commit or an import makes. A request without
// a tag gets a hidden one, so that the image is never the host's, whenever the gateway dies.
func (s *Scope) planSingle(work func(context.Context, engine.Send, adopter) (*http.Response, error)) (*api.Plan, error) {
	target := s.Target()
	tag := s.own.Hidden(rand.Text())
	if target != nil {
		tag = target.Address
	}
	plan, err := newPlan(s.Call, func(ctx context.Context, _ *engine.Request, send engine.Send) (*http.Response, error) {
		creation := s.own.newCreation(ctx, nil) // its time of creation makes the image unlike any of the host's
		if err := creation.Reserve(ctx, tag); err != nil {
			return nil, err
		}
		return work(ctx, send, func(action events.Action, id string) error {
			found, err := creation.adopt(ctx, id)
			if err != nil {
				return err
			}
			s.own.PublishEvent(action, id, id, found.Config.Labels)
			if target == nil {
				return s.own.untag(context.WithoutCancel(ctx), tag)
			}
			return nil
		})
	})
	if err == nil && target == nil {
		plan.Request.SetQuery("repo", tag)
		plan.Request.SetQuery("tag")
	}
	return plan, err
}

// onNewImages calls handle for each new image that a reply's progress names. A failure takes that line's place.
func onNewImages(reply *http.Response, handle func(name string) error) {
	engine.RewriteLines(reply, func(line []byte) ([]byte, error) {
		name := newImageIn(line)
		if name == "" {
			return line, nil
		}
		if err := handle(name); err != nil {
			return failureLine(err), nil
		}
		return line, nil
	})
}

// newImageIn returns the name or ID of the image that a line of a pull, load or import reports as new, or "".
func newImageIn(line []byte) string {
	var m progress.Message
	if json.Unmarshal(line, &m) != nil {
		return ""
	}
	text := strings.TrimSpace(m.Status + m.Stream)
	for _, prefix := range []string{"Status: Downloaded newer image for ", "Loaded image: ", "Loaded image ID: "} {
		if name, found := strings.CutPrefix(text, prefix); found {
			return name
		}
	}
	if strings.HasPrefix(text, "sha256:") && mayBeID(text) {
		return text
	}
	return ""
}

// failureLine is the line of progress that reports err.
func failureLine(err error) []byte {
	text := engine.AsError(err).Message
	return (&progress.Message{Error: text, ErrorDetail: &progress.Detail{Message: text}}).Line()
}
