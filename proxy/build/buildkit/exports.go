package buildkit

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/distribution/reference"
	"github.com/docker/docker/api/types/versions"
	control "github.com/moby/buildkit/api/services/control"

	"dockgate/authz/host"
	"dockgate/engine"
	"dockgate/proxy/build"
	"dockgate/proxy/images"
)

// imageID is the key of a job's response that holds the ID of the image that it stored.
const imageID = "containerimage.digest"

// exports is what a job does to the daemon's images.
type exports struct {
	image bool
	tags  []string // as the daemon gets them

	// In a namespace, prepare finds the images that had those tags, and the host's untagged ones,
	// of which the shared cache can yield one again.
	kept  []string
	hosts images.Untagged
}

// prepare does what must come before the export.
func (b *job) prepare(ctx context.Context) (err error) {
	for _, tag := range b.exports.tags {
		var id string
		if b.Namespace == "" {
			err = b.Images.Use(ctx, tag)
		} else {
			id, err = b.Images.Keep(ctx, tag)
		}
		if b.exports.kept = append(b.exports.kept, id); err != nil {
			return err
		}
	}
	if b.Namespace != "" && b.exports.image {
		b.exports.hosts, err = b.Images.Untagged(ctx)
	}
	return err
}

// takeIn makes the image of a finished job the namespace's, and leaves it the host's too if it was.
func (b *job) takeIn(ctx context.Context, id string) error {
	err := b.prepared()
	if err != nil || id == "" || !b.exports.image || slices.Contains(b.exports.kept, id) {
		return err
	}
	if err = b.exports.hosts.Spare(context.WithoutCancel(ctx), id, b.exports.tags...); err == nil {
		err = b.Adopt(ctx, id)
	}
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
	for _, exporter := range in.Exporters {
		var pusher *control.Exporter
		switch exporter.Type {
		case "local", "tar", "oci", "docker": // files for the client
		case "moby", "image":
			pusher, err = t.admitImage(ctx, exporter)
			s.image, s.tags = true, append(s.tags, namesOf(exporter)...)
		default:
			err = build.Invalid("exporter %s could not be found", build.Quote(exporter.Type))
		}
		if err != nil {
			return s, err
		}
		if pusher != nil { // at the end, as the client knows its exporters by their places
			in.Exporters = append(in.Exporters, pusher)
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

// admitImage handles an exporter that stores an image. Such a one pushes under the names that it
// stores, so in a namespace the push becomes a second exporter, which stores nothing.
func (t *Tunnel) admitImage(ctx context.Context, exporter *control.Exporter) (pusher *control.Exporter, err error) {
	value, push := exporter.Attrs["push"]
	if value != "" {
		push, _ = strconv.ParseBool(value) // the daemon refuses other text
	}
	var names []string
	for _, name := range namesOf(exporter) {
		named, err := t.Parse(name) // refuses "*", which leaves the name to the frontend
		if err == nil && push {
			err = t.requirePush(ctx, "--push", name)
		}
		if err == nil {
			name, err = t.Tag(named)
		}
		if err != nil {
			return nil, err
		}
		names = append(names, name)
	}
	if t.Namespace == "" || exporter.Attrs == nil {
		return nil, nil
	}
	delete(exporter.Attrs, "dangling-name-prefix")
	delete(exporter.Attrs, "name-canonical")
	if push {
		if pusher, err = t.pusherFor(ctx, exporter); err != nil {
			return nil, err
		}
	}
	delete(exporter.Attrs, "push")
	if len(names) > 0 {
		exporter.Attrs["name"] = strings.Join(names, ",")
	}
	return pusher, nil
}

func (t *Tunnel) pusherFor(ctx context.Context, exporter *control.Exporter) (*control.Exporter, error) {
	if direct, err := t.containerdStore(ctx); !direct { // the client pushes afterwards, as docker push does
		return nil, err
	}
	api, err := t.Lookups.APIVersion(ctx)
	if err == nil && versions.LessThan(api, "1.45") {
		err = build.Invalid("with the containerd image store, --push in a namespace needs Engine 26: upgrade, or build and then run docker push")
	}
	pusher := &control.Exporter{Type: "image", Attrs: maps.Clone(exporter.Attrs)}
	pusher.Attrs["store"], pusher.Attrs["unpack"] = "false", "false"
	return pusher, err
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
