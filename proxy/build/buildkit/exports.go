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
	// image says that it stores one.
	image bool
	// names are the tags as the client gave them.
	names []string
	// tags are those that the daemon writes and that stay.
	tags   []string
	staged []stagedImage
}

// imageExport is what a client asks of an exporter that stores an image.
type imageExport struct {
	// names are the plain ones, and tags the same as the daemon stores them.
	names []reference.Named
	tags  []string
	push  bool
}

// beginResult does what must come before the export.
func (j *job) beginResult(ctx context.Context) (build.Result, error) {
	if !j.exports.image {
		return build.NoResult{}, nil
	}
	var temporary []string
	for _, staged := range j.exports.staged {
		temporary = append(temporary, staged.temporary)
	}
	return j.BeginResult(ctx, j.exports.tags, temporary)
}

// adoptImages makes the images of a finished job the requester's.
func (j *job) adoptImages(ctx context.Context, result build.Result, response map[string]string) error {
	for _, staged := range j.exports.staged {
		if err := j.finishStaged(ctx, result, staged, response); err != nil {
			return err
		}
	}
	id := response[imageID]
	if id == "" || len(j.exports.tags) == 0 {
		return nil
	}
	err := result.Adopt(ctx, id)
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
	if err := t.scope.admitAttestations(ctx, t, in); err != nil {
		return s, err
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
	first := &control.Exporter{}
	if len(in.Exporters) > 0 {
		first = in.Exporters[0]
	}
	in.ExporterDeprecated = first.Type
	in.ExporterAttrsDeprecated = first.Attrs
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
	image := imageExport{push: flag(exporter, "push", false)}
	for _, name := range namesOf(exporter) {
		named, err := t.Parse(name) // refuses "*", which leaves the name to the frontend
		if err == nil && image.push {
			err = t.requirePush(ctx, "--push", name)
		}
		if err != nil {
			return err
		}
		tag, err := t.StoredName(named)
		if err != nil {
			return err
		}
		s.names = append(s.names, reference.FamiliarString(named))
		image.names = append(image.names, named)
		image.tags = append(image.tags, tag)
	}
	if exporter.Attrs == nil {
		exporter.Attrs = map[string]string{}
	}
	s.image = true
	return t.scope.exportImage(ctx, t, exporter, image, s)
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
	return t.Require(ctx, append(needs, t.scope.pushNeeds(needs[0].Flag, named)...)...)
}
