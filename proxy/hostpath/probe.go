package hostpath

import (
	"archive/tar"
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"

	"dockgate/engine"
	"dockgate/internal/journal"
)

const probePrefix = "dockgate-probe-"

// probe is a container through which the gateway reads and writes one folder of the host, or one volume.
type probe struct {
	*Preparer
	name  string
	entry *journal.Entry
}

// openProbe mounts folder at each of the targets. A writable probe creates the folder itself if it is missing.
func (p *Preparer) openProbe(ctx context.Context, folder string, writable bool, targets ...string) (*probe, error) {
	var mounts []mount.Mount
	for _, target := range targets {
		mounts = append(mounts, mount.Mount{
			Type: mount.TypeBind, Source: folder, Target: target, ReadOnly: !writable,
			BindOptions: &mount.BindOptions{CreateMountpoint: writable},
		})
	}
	return p.openProbeWith(ctx, mounts...)
}

// Sees reports whether a folder exists for the daemon.
func (p *Preparer) Sees(ctx context.Context, folder string) (bool, error) {
	probe, err := p.openProbe(ctx, folder, false, "/folder")
	if err == nil {
		probe.close(ctx)
		return true, nil
	}
	if engine.AsError(err).Status == http.StatusBadRequest {
		return false, nil
	}
	return false, err
}

func (p *Preparer) openProbeWith(ctx context.Context, mounts ...mount.Mount) (*probe, error) {
	name := probePrefix + rand.Text()
	entry, err := p.probes.Begin(name)
	if err != nil {
		return nil, err
	}
	opened := &probe{p, name, entry}
	request := container.CreateRequest{
		Config:     &container.Config{Cmd: []string{"none"}},
		HostConfig: &container.HostConfig{NetworkMode: "none", Mounts: mounts},
	}
	// The daemon finishes a create whose client has left, and then the removal would come too early.
	err = p.daemon.Call(context.WithoutCancel(ctx), http.MethodPost, "/containers/create", url.Values{"name": {name}}, request, nil)
	if err != nil {
		opened.close(ctx)
		return nil, err
	}
	return opened, nil
}

// close removes the probe, or leaves that to the journal.
func (p *probe) close(ctx context.Context) {
	if p.removeProbe(context.WithoutCancel(ctx), p.name) != nil {
		p.entry.Abandon()
		return
	}
	p.entry.Done()
}

func (p *Preparer) removeProbe(ctx context.Context, name string) error {
	err := p.daemon.Call(ctx, http.MethodDelete, "/containers/"+name, url.Values{"force": {"1"}}, nil, nil)
	if engine.IsNotFound(err) {
		return nil
	}
	return err
}

// resolve follows every symlink in each path, whose end need not exist. The daemon does that
// only for a path that ends in a symlink, so the probe gets one to each.
func (p *probe) resolve(ctx context.Context, paths []string) ([]string, error) {
	var links []*tar.Header
	for i, target := range paths {
		links = append(links, &tar.Header{Typeflag: tar.TypeSymlink, Name: fmt.Sprint(probePrefix, i), Linkname: target})
	}
	if err := p.daemon.PutEntries(ctx, p.name, "/", links); err != nil {
		return nil, failed(err)
	}
	var resolved []string
	for _, link := range links {
		stat, err := p.daemon.StatPath(ctx, p.name, "/"+link.Name)
		if err != nil { // as for a loop, or a path through a file; the reply has no words
			return nil, &engine.Error{Status: http.StatusBadRequest, Cause: err,
				Message: "the daemon cannot follow the source of a bind: does it pass a file, or a loop of symlinks?"}
		}
		resolved = append(resolved, stat.LinkTarget)
	}
	return resolved, nil
}

func (p *probe) exists(ctx context.Context, path string) (bool, error) {
	_, err := p.daemon.StatPath(ctx, p.name, path)
	if engine.IsNotFound(err) {
		return false, nil
	}
	return err == nil, failed(err)
}

// makeFolders creates folders below parent, and those on the way, with the mode and owner that Docker gives a bind's source.
func (p *probe) makeFolders(ctx context.Context, parent string, names []string) error {
	var folders []*tar.Header
	for _, name := range names {
		folders = append(folders, &tar.Header{Typeflag: tar.TypeDir, Name: "./" + name + "/", Mode: 0o755, ModTime: time.Now()})
	}
	return failed(p.daemon.PutEntries(ctx, p.name, parent, folders))
}

// failed keeps a 404 of the probe's from clients, which would take it for a missing image.
func failed(err error) error {
	if err == nil {
		return nil
	}
	cause := engine.AsError(err)
	status := cause.Status
	if status == http.StatusNotFound {
		status = http.StatusInternalServerError
	}
	return &engine.Error{Status: status, Message: "cannot prepare the source of a bind: " + cause.Message, Cause: err}
}
