package workload

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"io"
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
	if len(targets) == 0 {
		return nil
	}
	endpoint := "/containers/" + id + "/archive"
	var archive bytes.Buffer
	writer := tar.NewWriter(&archive)
	for _, target := range targets {
		folder, err := follow(ctx, daemon, endpoint, path.Dir(target))
		if err != nil {
			return err
		}
		name := "." + path.Join("/", folder, path.Base(target)) // the daemon tells compression by the first bytes
		if err := writer.WriteHeader(&tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: insideSocket, Mode: 0o777, ModTime: time.Now()}); err != nil {
			return err
		}
	}
	if err := writer.Close(); err != nil {
		return err
	}
	upload := &http.Request{
		Method: http.MethodPut, Host: "docker", URL: &url.URL{Path: endpoint, RawQuery: "path=/&noOverwriteDirNonDir=1"},
		Header: http.Header{"User-Agent": {"dockgate"}, "Content-Type": {"application/x-tar"}},
		Body:   io.NopCloser(&archive), ContentLength: int64(archive.Len()),
	}
	reply, err := daemon.Transport.RoundTrip(upload.WithContext(ctx))
	if err != nil {
		return err
	}
	if reply.StatusCode != http.StatusOK {
		return engine.ReadError(reply)
	}
	return reply.Body.Close()
}

// follow says where a folder of the container leads, even if that place does not exist yet.
func follow(ctx context.Context, daemon *daemon.Client, endpoint, folder string) (string, error) {
	reply, err := daemon.Do(ctx, http.MethodHead, endpoint, url.Values{"path": {folder}}, nil)
	if engine.IsNotFound(err) {
		return folder, nil
	} else if err != nil { // The reply to a HEAD has no words.
		return "", &engine.Error{Status: engine.AsError(err).Status, Cause: err, Message: "the daemon cannot look into " + folder +
			". Some engines cannot when another mount's path has a symlink in it: write /run for /var/run there, or mount the socket at " + insideSocket}
	}
	var stat container.PathStat
	data, err := base64.StdEncoding.DecodeString(reply.Header.Get("X-Docker-Container-Path-Stat"))
	err = errors.Join(err, json.Unmarshal(data, &stat), reply.Body.Close())
	return cmp.Or(stat.LinkTarget, folder), err
}
