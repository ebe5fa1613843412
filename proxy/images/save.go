package images

import (
	"archive/tar"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"net/http"
	"strings"

	"github.com/distribution/reference"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"dockgate/engine"
	"dockgate/internal/budget"
)

// The files of an image archive that hold names.
const (
	manifestFile     = "manifest.json"
	indexFile        = ocispec.ImageIndexFile
	repositoriesFile = "repositories"

	nameAnnotation = "io.containerd.image.name"
	blockSize      = 512
)

// saveAddress is what to ask the daemon to save. As in Docker, only a tag goes into the archive.
func (m Match) saveAddress() string {
	if isDigest(m.Name) {
		return m.ID
	}
	return m.Address
}

// mapSaved gives the archive in reply the plain tags of saved, and no other name, as it streams.
func mapSaved(ctx context.Context, reply *http.Response, saved []Match) {
	names := plainNames{}
	for _, m := range saved {
		if named, err := Parse(m.Name); err == nil && isTag(m.Name) {
			names[m.Address] = named
		}
	}
	reply.Body = &savedArchive{ctx: ctx, source: reply.Body, in: tar.NewReader(reply.Body), names: names}
	reply.ContentLength = -1
	delete(reply.Header, "Content-Length")
}

// savedArchive hands file contents straight from the daemon's connection to its reader's buffer.
type savedArchive struct {
	ctx     context.Context
	source  io.ReadCloser
	in      *tar.Reader
	names   plainNames
	pending bytes.Buffer // headers, padding and mapped files
	padding int64        // after the file being passed on
	ended   bool
}

func (a *savedArchive) Close() error { return a.source.Close() }

// Flowing lets the relay gather large writes.
func (a *savedArchive) Flowing() bool {
	source, canTell := a.source.(interface{ Flowing() bool })
	return a.pending.Len() > 0 || canTell && source.Flowing()
}

func (a *savedArchive) Read(p []byte) (int, error) {
	for a.pending.Len() == 0 {
		if a.ended {
			return 0, io.EOF
		}
		n, err := a.in.Read(p)
		if !errors.Is(err, io.EOF) {
			return n, err
		} else if n > 0 {
			return n, nil
		}
		if err := a.next(); err != nil {
			return 0, err
		}
	}
	return a.pending.Read(p)
}

func (a *savedArchive) next() error {
	a.pending.Write(make([]byte, a.padding))
	header, err := a.in.Next()
	a.ended = errors.Is(err, io.EOF)
	if a.ended {
		a.pending.Write(make([]byte, 2*blockSize))
		_, err = io.Copy(io.Discard, a.source)
		return err
	} else if err != nil {
		return err
	}
	var data []byte
	if edit := savedFiles[header.Name]; edit != nil {
		const copies = 4 // as read, as decoded, as edited and as pending
		// The reservation lasts until the request ends, as the buffer does.
		_, err = budget.Reserve(a.ctx, budget.Memory, copies*min(header.Size, maxDocument), "the names in an image archive")
		if err == nil {
			data, err = readDocument(a.in, header)
		}
		if err == nil {
			data, err = edit(a.names, data)
		}
		if err != nil {
			return err
		}
		header.Size = int64(len(data))
	}
	a.padding = -header.Size & (blockSize - 1)
	err = tar.NewWriter(&a.pending).WriteHeader(header)
	a.pending.Write(data)
	return err
}

// plainNames maps the daemon's short names.
type plainNames map[string]reference.Named

var savedFiles = map[string]func(plainNames, []byte) ([]byte, error){
	manifestFile:     plainNames.manifest,
	indexFile:        plainNames.index,
	repositoriesFile: plainNames.repositories,
}

var (
	manifestTags     = engine.NewReplySchema(engine.ReplyField{Path: "[].RepoTags.[]"})
	indexAnnotations = engine.NewReplySchema(engine.ReplyField{Path: "manifests.[].annotations"})
)

func (names plainNames) manifest(data []byte) ([]byte, error) {
	return manifestTags.Edit(nil, data, func(_ *engine.ReplyField, value []byte) ([]byte, error) {
		named := names[strings.Trim(string(value), `"`)] // a name has nothing to escape
		if named == nil {
			return nil, engine.ErrOmit
		}
		return json.Marshal(reference.FamiliarString(named))
	})
}

func (names plainNames) index(data []byte) ([]byte, error) {
	return indexAnnotations.Edit(nil, data, func(_ *engine.ReplyField, value []byte) ([]byte, error) {
		var annotations map[string]string
		if err := json.Unmarshal(value, &annotations); err != nil {
			return nil, err
		}
		named := names[engine.ImageName(annotations[nameAnnotation], false)]
		return json.Marshal(annotate(annotations, named))
	})
}

func (names plainNames) repositories(data []byte) ([]byte, error) {
	var stored map[string]map[string]string
	if err := json.Unmarshal(data, &stored); err != nil {
		return nil, err
	}
	plain := map[string]map[string]string{}
	for repository, tags := range stored {
		for tag, layer := range tags {
			if named := names[repository+":"+tag]; named != nil {
				name := reference.FamiliarName(named)
				if plain[name] == nil {
					plain[name] = map[string]string{}
				}
				plain[name][tag] = layer
			}
		}
	}
	return json.Marshal(plain)
}

// anonymous returns a descriptor's annotations without those that say what somebody called the
// image or where they got it.
func anonymous(annotations map[string]string) map[string]string {
	kept := map[string]string{}
	maps.Copy(kept, annotations)
	maps.DeleteFunc(kept, func(key, _ string) bool {
		return key == nameAnnotation || key == ocispec.AnnotationRefName || strings.HasPrefix(key, "containerd.io/")
	})
	return kept
}

// annotate returns annotations that give the image that name, or none if it is nil.
func annotate(annotations map[string]string, named reference.Named) map[string]string {
	annotations = anonymous(annotations)
	if tagged, ok := named.(reference.Tagged); ok {
		annotations[nameAnnotation] = named.String()
		annotations[ocispec.AnnotationRefName] = tagged.Tag()
	}
	return annotations
}
