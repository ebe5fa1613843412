package helper

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/libp2p/go-yamux/v5"

	"dockgate/authz/host"
	"dockgate/engine"
)

const (
	// startTimeout leaves room for the import on a busy daemon.
	startTimeout = 2 * time.Minute
	// startAttempts allows for a prune on the host, which takes an unused image and a container that has not started.
	startAttempts = 3
)

// start runs a helper, and returns the session with it. The helper ends when that is closed. Its
// calls to the daemon are the gateway's own, and belong to no request.
func (r *Runner) start(job *Job, target string) (*yamux.Session, error) {
	ctx, cancel := context.WithTimeout(context.Background(), startTimeout)
	defer cancel()
	for attempt := 1; ; attempt++ {
		session, err := r.startOnce(ctx, job, target)
		if err == nil {
			return session, nil
		}
		if attempt == startAttempts || !isGone(err) {
			return nil, startError(err)
		}
	}
}

// isGone reports whether the daemon says that an object does not exist, or is being removed.
func isGone(err error) bool {
	return engine.IsNotFound(err) || engine.AsError(err).Status == http.StatusConflict
}

// startError keeps the daemon's words for the log, as they name objects that the user may not see.
func startError(err error) error {
	failure := &engine.Error{Status: http.StatusServiceUnavailable, Message: "dockgate cannot run its helper container on the daemon's host"}
	if unfit, ok := errors.AsType[unfitError](err); ok {
		failure.Message += ": " + string(unfit)
	} else {
		failure.Message += "; its log has the cause"
		failure.Cause = err
	}
	return failure
}

// unfitError says why this binary can never be a helper on this daemon.
type unfitError string

func (e unfitError) Error() string { return string(e) }

func (r *Runner) startOnce(ctx context.Context, job *Job, target string) (*yamux.Session, error) {
	image, err := r.image(ctx)
	if err != nil {
		return nil, err
	}
	name := job.containerName()
	// The daemon removes a helper that has run. One that never started is the gateway's to remove.
	entry, err := r.starting.Begin(name)
	if err != nil {
		return nil, err
	}
	session, err := r.run(ctx, name, job.createRequest(image, target))
	if err != nil && r.remove(ctx, name) != nil {
		entry.Abandon()
	} else {
		entry.Done()
	}
	return session, err
}

// containerName is new each time. Nobody can guess it, and so nobody can take it first.
func (j *Job) containerName() string {
	return host.HelperPrefix + j.Name + "-" + strings.ToLower(rand.Text())
}

// run creates and starts the container, and waits until the program in it answers.
func (r *Runner) run(ctx context.Context, name string, request container.CreateRequest) (*yamux.Session, error) {
	var created container.CreateResponse
	if err := r.daemon.Call(ctx, http.MethodPost, "/containers/create", url.Values{"name": {name}}, request, &created); err != nil {
		return nil, err
	}
	// The attachment outlasts ctx, but only if the start succeeds in time.
	attached, detach := context.WithCancel(context.WithoutCancel(ctx))
	defer context.AfterFunc(ctx, detach)()
	conn, err := r.attach(attached, created.ID)
	if err != nil {
		return nil, err
	}
	if err := r.daemon.Call(ctx, http.MethodPost, "/containers/"+created.ID+"/start", nil, nil, nil); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	session, err := yamux.Client(conn, sessionConfig(), nil)
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	go func() {
		<-session.CloseChan()
		if complaint := conn.complaint(); complaint != "" {
			r.log.Warn("a helper failed", "container", name, "output", complaint)
		}
	}()
	if _, err := session.Ping(); err != nil {
		return nil, errors.Join(fmt.Errorf("%s did not answer: %w", name, err), session.Close())
	}
	return session, nil
}

// remove takes a helper away, in whatever state it is.
func (r *Runner) remove(ctx context.Context, name string) error {
	err := r.daemon.Call(ctx, http.MethodDelete, "/containers/"+name, url.Values{"force": {"1"}}, nil, nil)
	if err != nil && !isGone(err) {
		return err
	}
	return nil
}
