package buildkit

import (
	"cmp"
	"context"
	"strconv"
	"strings"

	"github.com/distribution/reference"
	control "github.com/moby/buildkit/api/services/control"

	"dockgate/authz/host"
	"dockgate/engine"
	"dockgate/proxy/build"
)

// imageID is the key of a job's response that holds the ID of the image that it stored.
const imageID = "containerimage.digest"

// exports is what a job does to the daemon's images.
type exports struct {
	image bool
	tags  []string // as the daemon gets them
	// staged is for a namespace on the containerd store.
	staged []stagedImage
}

// prepare does what must come before the export.
func (b *job) prepare(ctx context.Context) (build.Result, error) {
	if !b.exports.image {
		return nil, nil
	}
	return b.BeginResult(ctx, b.exports.tags)
}

// adoptImages makes the images of a finished job the caller's.
func (b *job) adoptImages(ctx context.Context, response map[string]string) error {
	result, err := b.prepared()
	if err != nil {
		return err
	}
	for _, staged := range b.exports.staged {
		if err := b.finishStaged(ctx, result, staged, response); err != nil {
			return err
		}
	}
	id := response[imageID]
	if id == "" || !b.exports.image || len(b.exports.staged) > 0 {
		return nil
	}
	err = result.Adopt(ctx, id)
	if engine.IsNotFound(err) { // the ID is that of an archive
		return nil
	}
	return err
}

// admitExports checks where the result goes, and gives the tags their stored names.
func (t *Tunnel) admitExports(ctx context.Context, in *control.SolveRequest) (s exports, err error) {
	if len(in.Exporters) == 0 && in.ExporterDeprecated != "" {
		in.Exporters = []*control.Exporter{{Type: in.ExporterDeprecated, Attrs: in.ExporterAttrsDeprecated}}
	}
	attests := t.Namespace == ""
	if !attests {
		attests, err = t.canAttest(ctx)
	}
	if err != nil {
		return s, err
	}
	if !attests {
		dropAttestation(in, "provenance")
	}
	for _, exporter := range in.Exporters {
		if err := checkImageMetadata(exporter.Attrs); err != nil {
			return s, err
		}
		switch exporter.Type {
		case "local", "tar", "oci", "docker": // files for the client
		case "moby", "image":
			err = t.admitImage(ctx, exporter, &s)
		default:
			err = build.Invalid("exporter %s could not be found", build.Quote(exporter.Type))
		}
		if err != nil {
			return s, err
		}
	}
	// Engines before 26 read only this form.
	in.ExporterDeprecated, in.ExporterAttrsDeprecated = "", nil
	if len(in.Exporters) > 0 {
		in.ExporterDeprecated, in.ExporterAttrsDeprecated = in.Exporters[0].Type, in.Exporters[0].Attrs
	}
	for _, entry := range in.Cache.GetExports() {
		if entry.Type == "registry" {
			err = t.requirePush(ctx, "--cache-to", entry.Attrs["ref"])
		} else {
			err = t.requireCache(ctx, "--cache-to", entry.Type)
		}
		if err != nil {
			return s, err
		}
	}
	return s, nil
}

func namesOf(exporter *control.Exporter) []string {
	return strings.FieldsFunc(exporter.Attrs["name"], func(r rune) bool { return r == ',' })
}

// flag reads an exporter's attribute as the daemon does, which refuses other text.
func flag(exporter *control.Exporter, key string, absent bool) bool {
	text, given := exporter.Attrs[key]
	if !given {
		return absent
	}
	value, _ := strconv.ParseBool(cmp.Or(text, "true"))
	return value
}

// admitImage handles an exporter that stores an image, and adds what it will do to s.
func (t *Tunnel) admitImage(ctx context.Context, exporter *control.Exporter, s *exports) error {
	push := flag(exporter, "push", false)
	var names []reference.Named
	var tags []string
	for _, name := range namesOf(exporter) {
		named, err := t.Parse(name) // refuses "*", which leaves the name to the frontend
		if err == nil && push {
			err = t.requirePush(ctx, "--push", name)
		}
		if err == nil {
			name, err = t.Tag(named)
		}
		if err != nil {
			return err
		}
		names, tags = append(names, named), append(tags, name)
	}
	s.image = true
	if t.Namespace == "" {
		s.tags = append(s.tags, tags...)
		return nil
	}
	delete(exporter.Attrs, "dangling-name-prefix")
	delete(exporter.Attrs, "name-canonical")
	if len(tags) == 0 {
		delete(exporter.Attrs, "push")
		return nil
	}
	containerd, err := t.containerdStore(ctx)
	if err != nil {
		return err
	}
	// Only BuildKit can push in these ways.
	ownPush := push && (flag(exporter, "push-by-digest", false) || flag(exporter, "registry.insecure", false))
	if containerd && (ownPush || !flag(exporter, "store", true)) {
		exporter.Attrs["store"] = "false" // so its plain names move no tag
		return nil
	}
	if containerd {
		staged := stagedImage{temporary: t.temporaryTag(tags[0]), names: names, tags: tags, push: push}
		s.staged, tags = append(s.staged, staged), []string{staged.temporary}
	}
	s.tags = append(s.tags, tags...)
	delete(exporter.Attrs, "push") // on the classic store the client pushes afterwards
	exporter.Attrs["name"] = strings.Join(tags, ",")
	return nil
}

// requirePush demands what docker push would.
func (t *Tunnel) requirePush(ctx context.Context, flag, name string) error {
	named, err := t.Parse(name)
	if err != nil {
		return err
	}
	if err := t.RequireRight(ctx, "create images/push", reference.FamiliarString(named)); err != nil {
		return err
	}
	needs, err := host.RegistryNeeds(flag, name)
	if err != nil {
		return err
	}
	if t.Namespace != "" {
		needs = append(needs, host.Need{Flag: needs[0].Flag, Resource: "repositories", Name: named.Name()})
	}
	return t.Require(ctx, needs...)
}
