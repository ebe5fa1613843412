package images

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/distribution/reference"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"dockgate/engine"
)

// The daemon takes a layer that it already has without looking at the archive's. So a
// configuration alone would open anyone's image, and the archive must prove that it has each layer.

// document is what matters of an index, a manifest or an image's configuration.
type document struct {
	Manifests, Layers []part
	Config            part
	RootFS            struct {
		Type    string
		DiffIDs []digest.Digest `json:"diff_ids"`
	}
}

type part struct {
	MediaType string
	Digest    digest.Digest
}

// lists reports whether the document leads to other files.
func (d *document) lists() bool { return len(d.Manifests)+len(d.Layers) > 0 || d.Config.Digest != "" }

var manifestTypes = []string{
	ocispec.MediaTypeImageIndex, ocispec.MediaTypeImageManifest,
	"application/vnd.docker.distribution.manifest.list.v2+json", "application/vnd.docker.distribution.manifest.v2+json",
}

// contents is an archive that has passed its checks.
type contents struct {
	ids    []string // that its images can have, on either store
	tags   []string // stored
	absent []string // manifests that an index lists and the archive lacks
	last   []*file  // still to be written

	*repacker
	namespace Namespace
	verdicts  map[*file]error
}

// subjectAnnotation marks an attestation or signature of another image.
const subjectAnnotation = "io.containerd.manifest.subject"

// errLacking is a part that is not there, which only a platform of an index may be.
var errLacking = errors.New("lacking")

var errTooMany = badArchive("it has more than the limit of %d images", maxNames)

func (r *repacker) check(n Namespace) (*contents, error) {
	c := &contents{repacker: r, namespace: n, verdicts: map[*file]error{}}
	manifest, hasManifest := r.tops[manifestFile]
	index, hasIndex := r.tops[indexFile]
	if !hasManifest && !hasIndex {
		return nil, badArchive("it has no %s or %s; \"docker import\" is for an archive of files", manifestFile, indexFile)
	}
	const objectsPerImage = 256 // a bound before decoding, with room for a descriptor of each layer
	if max(bytes.Count(manifest, []byte("{")), bytes.Count(index, []byte("{"))) > objectsPerImage*maxNames {
		return nil, errTooMany
	}
	if hasIndex {
		switch err := c.checkIndex(index); {
		case errors.Is(err, errLacking) && hasManifest: // which either store can load on its own
			c = &contents{repacker: r, namespace: n}
		case errors.Is(err, errLacking):
			return nil, badArchive("it lacks all or part of an image that its %s lists", indexFile)
		case err != nil:
			return nil, err
		}
	}
	if hasManifest {
		if err := c.checkManifest(manifest); err != nil {
			return nil, err
		}
	}
	for _, list := range []*[]string{&c.ids, &c.tags} {
		*list = slices.Compact(slices.Sorted(slices.Values(*list)))
	}
	if len(c.tags) > 2*maxNames { // the manifest and the index hide an image under different IDs
		return nil, badArchive("it has more than the limit of %d tags", 2*maxNames)
	}
	return c, nil
}

func (c *contents) add(name string, value any) error {
	data, err := json.Marshal(value)
	c.last = append(c.last, &file{name: name, withheld: data})
	return err
}

// store returns the stored form of a tag, or nil for a name with a digest, which only a registry can vouch for.
func (c *contents) store(name string) (reference.Named, error) {
	named, err := Parse(name)
	if err != nil {
		return nil, badArchive("the name %q: %v", name, err)
	}
	if _, digested := named.(reference.Digested); digested {
		return nil, nil
	}
	stored, err := c.namespace.store(reference.TagNameOnly(named))
	if err != nil {
		return nil, err
	}
	c.tags = append(c.tags, stored)
	return reference.ParseNamed(stored)
}

// hide names an image that has no tag, so that it is the namespace's from the start.
func (c *contents) hide(id digest.Digest) reference.Named {
	hidden, _ := reference.ParseNamed(c.namespace.Hidden(id.Encoded())) // the gateway has computed id
	c.tags = append(c.tags, hidden.String())
	return hidden
}

func (c *contents) checkManifest(data []byte) error {
	// Parent is left out: it would tie a shared image into another's history.
	var entries []struct {
		Config           string
		RepoTags, Layers []string
	}
	if err := json.Unmarshal(data, &entries); err != nil {
		return badArchive("%s: %v", manifestFile, err)
	} else if len(entries) > maxNames {
		return errTooMany
	}
	for i, entry := range entries {
		config := c.find(entry.Config)
		layers := make([]*file, len(entry.Layers))
		if config == nil || config.document == nil || config.withheld != nil {
			return badArchive("it lacks the configuration %q", entry.Config)
		}
		for j, name := range entry.Layers {
			layers[j] = c.find(name)
			if layers[j] == nil || layers[j].withheld != nil {
				return badArchive("it lacks the layer %q", name)
			}
			entry.Layers[j] = layers[j].name
		}
		if err := c.checkLayers(config, layers); err != nil {
			return err
		}
		entries[i].Config = config.name
		entries[i].RepoTags = nil
		c.ids = append(c.ids, config.digest.String())
		for _, name := range entry.RepoTags {
			if stored, err := c.store(name); err != nil {
				return err
			} else if stored != nil {
				entries[i].RepoTags = append(entries[i].RepoTags, stored.String())
			}
		}
		if entries[i].RepoTags == nil {
			entries[i].RepoTags = []string{c.hide(config.digest).String()}
		}
	}
	return c.add(manifestFile, entries)
}

func (c *contents) checkLayers(config *file, layers []*file) error {
	if config.oversized != nil {
		return config.oversized
	}
	wanted := config.document.RootFS.DiffIDs
	if len(wanted) != len(layers) {
		return badArchive("the configuration %s names %d layers, and its manifest %d", config.digest, len(wanted), len(layers))
	}
	for i, layer := range layers {
		switch {
		case wanted[i] != "" && (wanted[i] == layer.digest || wanted[i] == layer.diff):
		case layer.undecodable != nil:
			return unreadable(fmt.Errorf("the layer %s: %w", layer.digest, layer.undecodable))
		default:
			return badArchive("the layer %s does not have the hash that its configuration names", layer.digest)
		}
	}
	return nil
}

func (c *contents) checkIndex(data []byte) error {
	var index ocispec.Index
	if err := json.Unmarshal(data, &index); err != nil {
		return badArchive("%s: %v", indexFile, err)
	} else if len(index.Manifests) > maxNames {
		return errTooMany
	}
	for i, entry := range index.Manifests {
		if err := c.checkPart(part{entry.MediaType, entry.Digest}, 0); err != nil {
			return err
		}
		if err := engine.CheckMetadata(entry); err != nil {
			return err
		}
		var stored reference.Named
		if name := entry.Annotations[nameAnnotation]; name != "" || isName(entry.Annotations[ocispec.AnnotationRefName]) {
			var err error
			stored, err = c.store(cmp.Or(name, entry.Annotations[ocispec.AnnotationRefName]))
			if err != nil {
				return err
			}
		}
		c.ids = append(c.ids, entry.Digest.String())
		if stored == nil && entry.Annotations[subjectAnnotation] == "" {
			stored = c.hide(entry.Digest)
		}
		index.Manifests[i] = ocispec.Descriptor{
			MediaType: entry.MediaType, ArtifactType: entry.ArtifactType, Digest: entry.Digest, Size: entry.Size,
			Platform: entry.Platform, Annotations: annotate(entry.Annotations, stored),
		}
	}
	return errors.Join(
		c.add(ocispec.ImageLayoutFile, ocispec.ImageLayout{Version: ocispec.ImageLayoutVersion}),
		c.add(indexFile, ocispec.Index{Versioned: index.Versioned, MediaType: index.MediaType, Manifests: index.Manifests}))
}

// isName tells a whole name from a lone tag, either of which tools put in the OCI annotation.
func isName(text string) bool {
	named, err := reference.ParseNormalizedNamed(text)
	return err == nil && !reference.IsNameOnly(named)
}

const maxNesting = 8

// checkPart checks a manifest or an index, once however often it is listed.
func (c *contents) checkPart(p part, depth int) error {
	f := c.byDigest[p.Digest]
	switch {
	case f == nil:
		return errLacking
	case !slices.Contains(manifestTypes, p.MediaType) || f.withheld == nil:
		return badArchive("%s is not a manifest or an index of at most %d bytes", f.digest, maxDocument)
	case f.oversized != nil:
		return f.oversized
	case depth > maxNesting:
		return badArchive("its indexes nest deeper than the limit of %d", maxNesting)
	}
	verdict, known := c.verdicts[f]
	if !known {
		// Both, whatever the type says: the daemon may read the file as either.
		verdict = cmp.Or(c.checkPlatforms(f.document, depth), c.checkImage(f.document))
		if verdict == nil {
			c.last = append(c.last, f)
		}
		c.verdicts[f] = verdict
	}
	return verdict
}

func (c *contents) checkPlatforms(index *document, depth int) error {
	for _, platform := range index.Manifests {
		if err := c.checkPart(platform, depth+1); errors.Is(err, errLacking) {
			c.absent = append(c.absent, platform.Digest.String())
		} else if err != nil {
			return err
		}
	}
	return nil
}

func (c *contents) checkImage(manifest *document) error {
	if manifest.Config.Digest == "" && len(manifest.Layers) == 0 {
		return nil
	}
	var files []*file
	for _, p := range append([]part{manifest.Config}, manifest.Layers...) {
		f := c.byDigest[p.Digest]
		if f == nil {
			return errLacking
		} else if f.withheld != nil || slices.Contains(manifestTypes, p.MediaType) {
			return badArchive("%s is a manifest in the place of a layer or a configuration", f.digest)
		}
		files = append(files, f)
	}
	if config := files[0]; config.document != nil {
		return c.checkLayers(config, files[1:])
	} else if config.digest != ocispec.DescriptorEmptyJSON.Digest { // which attestations have
		return badArchive("%s is not an image's configuration of at most %d bytes", config.digest, maxDocument)
	}
	return nil
}
