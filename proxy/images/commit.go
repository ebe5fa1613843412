package images

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"net/http"
	"strings"

	"github.com/docker/docker/api/types/events"

	"dockgate/engine"
	"dockgate/proxy/progress"
)

// Commit sends a request to commit a container, and gives the namespace the result.
func (v View) Commit(ctx context.Context, r *engine.Request, send engine.Send) (*http.Response, error) {
	adopt, err := v.beginSingle(ctx, r, events.ActionCreate)
	if err != nil {
		return nil, err
	}
	reply, id, err := sendCommit(ctx, send)
	if err == nil && id != "" {
		err = adopt(id)
	}
	return closedOn(err, reply)
}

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

// Import sends a request to import an archive of files, and gives the namespace the result.
func (v View) Import(ctx context.Context, r *engine.Request, send engine.Send) (*http.Response, error) {
	adopt, err := v.beginSingle(ctx, r, events.ActionImport)
	if err != nil {
		return nil, err
	}
	reply, err := send(ctx)
	if err != nil || reply.StatusCode != http.StatusOK {
		return reply, err
	}
	engine.RewriteLines(reply, func(line []byte) ([]byte, error) {
		if id := newImageIn(line); id != "" {
			if err := adopt(id); err != nil {
				return failureLine(err), nil
			}
		}
		return []byte(v.Text(string(line))), nil
	})
	return reply, nil
}

// beginSingle begins the [Creation] of the one image that a commit or an import makes. A request
// without a tag gets a hidden one, so that the image is never the host's, whenever the gateway dies.
func (v View) beginSingle(ctx context.Context, r *engine.Request, action events.Action) (adopt func(id string) error, err error) {
	tag, provisional := v.Hidden(rand.Text()), true
	if target := r.Target(); target != nil {
		tag, provisional = target.Address, false
	} else {
		r.SetQuery("repo", tag)
		r.SetQuery("tag")
	}
	creation := v.newCreation(ctx, nil) // its time of creation makes the image unlike any of the host's
	if err := creation.Reserve(ctx, tag); err != nil {
		return nil, err
	}
	return func(id string) error {
		found, err := creation.adopt(ctx, id)
		if err != nil {
			return err
		}
		v.Tell(action, id, id, found.Config.Labels)
		if provisional {
			return v.untag(context.WithoutCancel(ctx), tag)
		}
		return nil
	}, nil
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
