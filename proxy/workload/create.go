package workload

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/url"
	"path"
	"time"

	"github.com/docker/docker/api/types/container"

	"dockgate/engine"
	"dockgate/engine/daemon"
	"dockgate/internal/journal"
	"dockgate/proxy/api"
)

// unlinked is the journal's entry for a socket whose container may exist without the links to it.
type unlinked struct {
	Socket string   `json:"socket"`
	Links  []string `json:"links"`
}

// addSteps makes the socket before the container, and links the targets to it afterwards.
func (p *placement) addSteps(plan *api.Plan) {
	w := p.workloads
	work := unlinked{p.id, p.links}
	var entry *journal.Entry
	plan.MustFinish = true
	plan.Before = append(plan.Before, func(ctx context.Context) (err error) {
		entry, err = w.creates.Begin(work)
		if err != nil {
			return err
		}
		if err := w.open(p.id, p.record); err != nil {
			return err
		}
		return p.checkSeen(ctx)
	})
	plan.After = append(plan.After, func(ctx context.Context, reply *http.Response) error {
		if reply.StatusCode != http.StatusCreated {
			w.remove(p.id)
			entry.Done()
			return nil
		}
		var created container.CreateResponse
		if err := engine.Peek(reply, &created); err != nil {
			return err
		}
		if err := w.complete(ctx, work, created.ID); err != nil {
			return err
		}
		entry.Done()
		return nil
	})
	plan.Cleanup = append(plan.Cleanup, func() {
		if entry != nil {
			entry.Abandon() // after a failure, the container may still exist
		}
	})
}

// checkSeen makes sure, once, that the daemon finds the sockets. It would otherwise mount an empty folder.
func (p *placement) checkSeen(ctx context.Context) error {
	w := p.workloads
	if w.seenByDaemon.Load() {
		return nil
	}
	seen, err := p.call.HostPaths.Sees(ctx, w.hostFolder(p.id))
	if seen {
		w.seenByDaemon.Store(true)
		return nil
	}
	w.remove(p.id)
	return cmp.Or[error](err, engine.Errorf(http.StatusServiceUnavailable, "cannot give the container a Docker socket: the daemon "+
		"does not see the gateway's folder for them. An administrator can set DOCKGATE_WORKLOAD_DIR to one that both have at the same path. "+
		"For a rootless daemon, the gateway must run as the daemon's account"))
}

// Link implements [api.Sockets].
func (p *request) Link(ctx context.Context, mounts []container.MountPoint) error {
	for _, m := range mounts {
		socket := p.workloads.find(m.Source)
		if socket == nil {
			continue
		}
		state := socket.state.Load()
		if state.Container == "" || len(state.Unlinked) == 0 {
			continue
		}
		if err := link(ctx, p.workloads.Daemon, state.Container, state.Unlinked); err != nil {
			failure := linkFailure(err)
			failure.Message += "\nIt also fails if a bind has not been uploaded yet: start the container through `dockgate connect`."
			return failure
		}
		return socket.amend(func(r *record) { r.Unlinked = nil })
	}
	return nil
}

func linkFailure(err error) *engine.Error {
	cause := engine.AsError(err)
	return &engine.Error{Status: cause.Status, Message: "cannot place the Docker socket in the container: " + cause.Message, Cause: err}
}

func (w *Workloads) open(id string, r record) error {
	if err := w.writeRecord(id, r); err != nil {
		return err
	}
	socket, err := w.add(id, r, time.Now())
	if err == nil && r.OwnsSandbox {
		err = w.Sandboxes.OpenForContainer(r.Sandbox, r.User)
	}
	if err == nil {
		err = socket.listen()
	}
	if err != nil {
		w.remove(id)
	}
	return err
}

// complete ties the socket to its container. If it cannot, it removes both.
func (w *Workloads) complete(ctx context.Context, work unlinked, containerID string) error {
	err := errors.New("its record is lost")
	if socket := w.find(w.hostFolder(work.Socket)); socket != nil {
		err = socket.amend(func(r *record) { r.Container = containerID })
		if state := socket.state.Load(); err == nil && state.OwnsSandbox {
			err = w.Sandboxes.Tie(state.Sandbox, containerID)
		}
	}
	if err == nil {
		err = link(ctx, w.Daemon, containerID, work.Links)
	}
	if err == nil {
		return nil
	}
	removal := w.Daemon.Call(ctx, http.MethodDelete, "/containers/"+containerID, url.Values{"force": {"1"}, "v": {"1"}}, nil, nil)
	if removal == nil {
		w.remove(work.Socket)
	}
	failure := linkFailure(err)
	failure.Cause = errors.Join(err, removal)
	return failure
}

// repair finishes a create that was interrupted, or removes its socket if no container came of it.
func (w *Workloads) repair(ctx context.Context, work unlinked) error {
	if w.find(w.hostFolder(work.Socket)) == nil {
		w.remove(work.Socket)
		return nil
	}
	holders, err := w.holders(ctx)
	if err != nil {
		return err
	}
	if containerID := holders[work.Socket]; containerID != "" {
		return w.complete(ctx, work, containerID)
	}
	w.remove(work.Socket)
	return nil
}

// link copies a symlink to the socket into the container, at each target. The daemon makes any
// missing folders, and refuses to replace a folder.
func link(ctx context.Context, daemon *daemon.Client, id string, targets []string) error {
	var links []*tar.Header
	for _, target := range targets {
		folder, err := follow(ctx, daemon, id, path.Dir(target))
		if err != nil {
			return err
		}
		name := "." + path.Join("/", folder, path.Base(target))
		links = append(links, &tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: insideSocket, Mode: 0o777, ModTime: time.Now()})
	}
	return daemon.PutEntries(ctx, id, "/", links)
}

// follow says where a folder of the container leads, even if that place does not exist yet.
func follow(ctx context.Context, daemon *daemon.Client, id, folder string) (string, error) {
	stat, err := daemon.StatPath(ctx, id, folder)
	if err != nil && !engine.IsNotFound(err) {
		message := "the daemon cannot look into " + folder + ". Some engines cannot when another mount's path has a symlink in it: " +
			"write /run for /var/run there, or mount the socket at " + insideSocket
		return "", &engine.Error{Status: engine.AsError(err).Status, Message: message, Cause: err}
	}
	return cmp.Or(stat.LinkTarget, folder), nil
}
