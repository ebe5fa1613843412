package workload

import (
	"archive/tar"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"path"
	"time"

	"github.com/docker/docker/api/types/container"

	"dockgate/engine"
	"dockgate/engine/daemon"
)

// Forward makes the socket, has send create the container, and links the targets to the socket.
// A container that could not be completed is removed again. p may be nil.
func (p *Plan) Forward(ctx context.Context, send engine.Send) (*http.Response, error) {
	if p == nil || p.id == "" {
		return send(ctx)
	}
	ctx = context.WithoutCancel(ctx) // the daemon finishes a create whose client left
	w := p.workloads
	socket, err := p.open()
	if err != nil {
		w.remove(p.id)
		return nil, err
	}
	reply, err := send(ctx)
	if err != nil {
		return nil, err // The container may exist, so the socket is left to the sweep.
	}
	if reply.StatusCode != http.StatusCreated {
		w.remove(p.id)
		return reply, nil
	}
	if err := p.complete(ctx, socket, reply); err != nil {
		return nil, errors.Join(err, reply.Body.Close())
	}
	return reply, nil
}

func (p *Plan) open() (*workload, error) {
	if err := p.workloads.writeRecord(p.id, p.record); err != nil {
		return nil, err
	}
	socket, err := p.workloads.add(p.id, p.record, time.Now())
	if err != nil {
		return nil, err
	}
	return socket, socket.listen()
}

func (p *Plan) complete(ctx context.Context, socket *workload, reply *http.Response) error {
	data, err := engine.Hold(reply)
	if err != nil {
		return err
	}
	var created container.CreateResponse
	if err := json.Unmarshal(data, &created); err != nil {
		return err
	}
	w := p.workloads
	if err = socket.amend(func(r *record) { r.Container = created.ID }); err == nil {
		err = link(ctx, w.Daemon, created.ID, p.links)
	}
	if err == nil {
		return nil
	}
	removal := w.Daemon.Call(ctx, http.MethodDelete, "/containers/"+created.ID, url.Values{"force": {"1"}, "v": {"1"}}, nil, nil)
	if removal == nil {
		w.remove(p.id)
	}
	return &engine.Error{Status: engine.AsError(err).Status, Message: "cannot place the Docker socket in the container: " + engine.AsError(err).Message, Cause: errors.Join(err, removal)}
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
