package build

import (
	"archive/tar"
	"bytes"
	"context"
	"encoding/json"
	"net/http"
	"path"

	c8dimages "github.com/containerd/containerd/v2/core/images"
	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"dockgate/engine"
	"dockgate/engine/daemon"
	"dockgate/proxy/progress"
)

// AddImage makes a manifest or index an image of the scope's in the containerd store, without a
// name. The daemon holds all of its blobs but those given. It checks nothing.
func (r *Requester) AddImage(ctx context.Context, image ocispec.Descriptor, blobs map[digest.Digest][]byte) error {
	image.Annotations = nil
	if hidden := r.hiddenTag(image.Digest.String()); hidden != "" {
		image.Annotations = map[string]string{c8dimages.AnnotationImageName: hidden}
	}
	var archive bytes.Buffer
	out := tar.NewWriter(&archive)
	add := func(name string, data []byte) { // a Buffer takes everything
		_ = out.WriteHeader(&tar.Header{Name: name, Mode: 0o444, Size: int64(len(data))})
		_, _ = out.Write(data)
	}
	layout, _ := json.Marshal(ocispec.ImageLayout{Version: ocispec.ImageLayoutVersion}) // strings and numbers always encode
	index, _ := json.Marshal(ocispec.Index{Versioned: specs.Versioned{SchemaVersion: 2}, Manifests: []ocispec.Descriptor{image}})
	add(ocispec.ImageLayoutFile, layout)
	add(ocispec.ImageIndexFile, index)
	for name, data := range blobs {
		add(path.Join(ocispec.ImageBlobsDir, name.Algorithm().String(), name.Encoded()), data)
	}
	if err := out.Close(); err != nil {
		return err
	}
	reply, err := r.Daemon.Send(ctx, daemon.Request{Method: http.MethodPost, Path: "/images/load", Archive: archive.Bytes()})
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		return engine.ReadError(reply)
	}
	return progress.Follow(reply, func(*progress.Message) error { return nil })
}
