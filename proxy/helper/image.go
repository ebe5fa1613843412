package helper

import (
	"archive/tar"
	"context"
	"debug/elf"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"reflect"
	"runtime"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/filters"
	"github.com/opencontainers/go-digest"

	"dockgate/engine"
	"dockgate/proxy/images"
	"dockgate/proxy/progress"
)

const (
	// repository holds one tag for each binary: the digest of the image's only layer. Its place under
	// the reserved registry keeps it from every namespace, whatever their grants.
	repository = images.Registry + "/helper.image"
	binaryName = "dockgate"
	// ownBinary is the running program, even after an upgrade has replaced its file.
	ownBinary = "/proc/self/exe"
)

// writeLayer writes the image's file system, which is the same bytes each time.
func writeLayer(w io.Writer, binary string) error {
	file, err := os.Open(binary)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	archive := tar.NewWriter(w)
	// The kernel lets no other process of the same user trace a program that cannot be read.
	const executeOnly = 0o111
	if err := archive.WriteHeader(&tar.Header{Name: binaryName, Mode: executeOnly, Size: info.Size()}); err != nil {
		return err
	}
	if _, err := io.Copy(archive, file); err != nil {
		return err
	}
	return archive.Close()
}

// digestLayer returns the digest of the layer for a binary that can run alone in an image.
func digestLayer(binary string) (digest.Digest, error) {
	program, err := elf.Open(binary)
	if err != nil {
		return "", fmt.Errorf("reading its own binary, which must be for Linux: %w", err)
	}
	defer program.Close()
	if slices.ContainsFunc(program.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
		return "", unfitError("this dockgate binary is linked dynamically; use a release, or build it with CGO_ENABLED=0 as `make build` does")
	}
	digester := digest.SHA256.Digester()
	if err := writeLayer(digester.Hash(), binary); err != nil {
		return "", err
	}
	return digester.Digest(), nil
}

// image returns the ID of an image that holds this binary and nothing else, and makes one if need be.
func (r *Runner) image(ctx context.Context) (string, error) {
	layer, err := r.layer()
	if err != nil {
		return "", err
	}
	r.importing.Lock()
	defer r.importing.Unlock()
	id, err := r.findImage(ctx, layer)
	if !engine.IsNotFound(err) {
		return id, err
	}
	if err := r.checkPlatform(ctx); err != nil {
		return "", err
	}
	if err := r.importImage(ctx, layer); err != nil {
		return "", err
	}
	r.removeOldImages(ctx, layer)
	return r.findImage(ctx, layer)
}

func tagFor(layer digest.Digest) string { return repository + ":" + layer.Encoded() }

// findImage trusts the image's content and not its tag, which host-wide users can move. Another
// image under the tag counts as none: the error is a 404.
func (r *Runner) findImage(ctx context.Context, layer digest.Digest) (string, error) {
	var found struct {
		ID     string
		Config container.Config
		RootFS struct{ Layers []digest.Digest }
	}
	if err := r.daemon.Get(ctx, "/images/"+tagFor(layer)+"/json", nil, &found); err != nil {
		return "", err
	}
	// A container would inherit the image's variables, volumes and health check.
	if !slices.Equal(found.RootFS.Layers, []digest.Digest{layer}) || !reflect.ValueOf(found.Config).IsZero() {
		return "", engine.Errorf(http.StatusNotFound, "%s is not the image that dockgate made", tagFor(layer))
	}
	return found.ID, nil
}

func (r *Runner) checkPlatform(ctx context.Context) error {
	var host struct{ Os, Arch string }
	if err := r.daemon.Get(ctx, "/version", nil, &host); err != nil {
		return err
	}
	if host.Os != runtime.GOOS || host.Arch != runtime.GOARCH {
		return unfitError(fmt.Sprintf("this dockgate binary is for %s/%s and the daemon is on %s/%s; run both on one architecture",
			runtime.GOOS, runtime.GOARCH, host.Os, host.Arch))
	}
	return nil
}

func (r *Runner) importImage(ctx context.Context, layer digest.Digest) error {
	archive, writer := io.Pipe()
	defer archive.Close()
	go func() { writer.CloseWithError(writeLayer(writer, r.Binary)) }()

	query := url.Values{"fromSrc": {"-"}, "repo": {tagFor(layer)}, "message": {"dockgate's helper; it is made again when needed"}}
	header := http.Header{"User-Agent": {"dockgate"}, "Content-Type": {"application/x-tar"}}
	request := engine.NewHTTP(ctx, http.MethodPost, &url.URL{Path: "/images/create", RawQuery: query.Encode()}, header, nil)
	request.Body = archive
	reply, err := r.daemon.Transport.RoundTrip(request)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		return engine.ReadError(reply)
	}
	return progress.Follow(reply, func(*progress.Message) error { return nil })
}

// removeOldImages removes the images of other binaries. One that a helper still uses stays until the next import.
func (r *Runner) removeOldImages(ctx context.Context, current digest.Digest) {
	var rows []struct{ RepoTags []string }
	query := engine.FilterQuery(filters.NewArgs(filters.Arg("reference", repository)))
	if err := r.daemon.Get(ctx, "/images/json", query, &rows); err != nil {
		r.log.Warn("cannot list the images of earlier helpers", "error", err)
	}
	for _, row := range rows {
		for _, tag := range row.RepoTags {
			if !strings.HasPrefix(tag, repository+":") || tag == tagFor(current) {
				continue
			}
			if err := r.daemon.Call(ctx, http.MethodDelete, "/images/"+tag, nil, nil, nil); err != nil {
				r.log.Info("the image of an earlier helper stays", "image", tag, "error", err)
			}
		}
	}
}
