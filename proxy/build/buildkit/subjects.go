package buildkit

import (
	"bytes"
	"context"
	"encoding/json"
	"strings"

	"github.com/containerd/containerd/v2/core/content"
	"github.com/distribution/reference"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"dockgate/internal/budget"
	"dockgate/proxy/images"
)

// statement is an in-toto attestation.
type statement struct {
	Type          string          `json:"_type"`
	PredicateType string          `json:"predicateType"`
	Subject       []subject       `json:"subject"`
	Predicate     json.RawMessage `json:"predicate"`
}

// subject is what a statement is about. The name of an image is a package URL.
type subject struct {
	Name   string            `json:"name"`
	Digest map[string]string `json:"digest"`
}

// imageEdit makes a copy of an image in the daemon's content store.
type imageEdit struct {
	blobs    content.Store
	names    []reference.Named
	changed  map[digest.Digest][]byte
	reserved budget.Reservation
}

// renameSubjects gives the namespace a copy of an image whose attestations are about names, in place
// of the stored name that it was exported under. It returns nil if the image has no attestations.
func (j *job) renameSubjects(ctx context.Context, id string, names []reference.Named) (*ocispec.Descriptor, error) {
	e := &imageEdit{blobs: j.content(), names: names, changed: map[digest.Digest][]byte{}}
	e.reserved = budget.FromContext(ctx).Reservation(budget.Memory, "an image's attestations")
	defer e.reserved.Release()
	info, err := e.blobs.Info(ctx, digest.Digest(id))
	if err != nil {
		return nil, err
	}
	var index ocispec.Index // a plain manifest reads as an empty one
	if err := e.decode(ctx, ocispec.Descriptor{Digest: info.Digest, Size: info.Size}, &index); err != nil {
		return nil, err
	}
	for i, manifest := range index.Manifests {
		if manifest.Annotations["vnd.docker.reference.type"] != "attestation-manifest" {
			continue
		}
		if err := e.editManifest(ctx, &index.Manifests[i]); err != nil {
			return nil, err
		}
	}
	if len(e.changed) == 0 {
		return nil, nil
	}
	image := ocispec.Descriptor{MediaType: index.MediaType}
	e.replace(&image, encode(index))
	return &image, j.AddImage(ctx, image, e.changed)
}

func (e *imageEdit) editManifest(ctx context.Context, descriptor *ocispec.Descriptor) error {
	var manifest ocispec.Manifest
	if err := e.decode(ctx, *descriptor, &manifest); err != nil {
		return err
	}
	var config json.RawMessage // it lists the digests of the statements, or is empty
	if err := e.decode(ctx, manifest.Config, &config); err != nil {
		return err
	}
	for i, layer := range manifest.Layers {
		var s statement
		if err := e.decode(ctx, layer, &s); err != nil {
			return err
		}
		s.Subject = e.rename(s.Subject)
		e.replace(&manifest.Layers[i], encode(s))
		config = bytes.ReplaceAll(config, []byte(layer.Digest), []byte(manifest.Layers[i].Digest))
	}
	e.replace(&manifest.Config, config)
	e.replace(descriptor, encode(manifest))
	return nil
}

func (e *imageEdit) rename(subjects []subject) []subject {
	renamed := []subject{}
	for _, s := range subjects {
		name, qualifiers, _ := strings.Cut(s.Name, "?")
		if !strings.HasPrefix(name, "pkg:docker/"+images.Registry+"/") {
			renamed = append(renamed, s)
			continue
		}
		for _, named := range e.names {
			s.Name = "pkg:docker/" + reference.FamiliarName(named) + "@" + named.(reference.Tagged).Tag() + "?" + qualifiers
			renamed = append(renamed, s)
		}
	}
	return renamed
}

func (e *imageEdit) decode(ctx context.Context, blob ocispec.Descriptor, into any) error {
	const copies = 6 // read, decoded, encoded twice, and in an archive that grows
	if err := e.reserved.Resize(ctx, e.reserved.Size()+copies*blob.Size); err != nil {
		return err
	}
	data, err := content.ReadBlob(ctx, e.blobs, blob)
	if err != nil {
		return err
	}
	return json.Unmarshal(data, into)
}

// replace points a descriptor at new content.
func (e *imageEdit) replace(descriptor *ocispec.Descriptor, data []byte) {
	descriptor.Digest = digest.FromBytes(data)
	descriptor.Size = int64(len(data))
	e.changed[descriptor.Digest] = data
}

// encode takes what was decoded from JSON, and so cannot fail.
func encode(value any) []byte {
	data, _ := json.Marshal(value)
	return data
}
