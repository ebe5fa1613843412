// Package ownfiles serves the binds whose source is not on the host but the caller's own: on the
// machine of "dockgate connect", or in the container whose socket the request came by. Either way
// the files lie in a volume, and the bind becomes a subpath of it, which the daemon keeps within
// that volume. So no grant is needed.
package ownfiles

import (
	"cmp"
	"context"
	"net/http"
	"path"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/mount"
	"github.com/docker/docker/api/types/versions"

	"dockgate/authz"
	"dockgate/authz/host"
	"dockgate/engine"
	"dockgate/proxy/api"
)

// maxSources bounds the questions to the authorizers, as for host paths.
const maxSources = 256

// What a refused bind says, by where its caller is.
const (
	withoutConnect = "A bind's path is read on the server, not on your machine. To mount files of your own, run `dockgate connect` " +
		"on your machine; or use a volume, docker cp or a build."
	notOffered = "`dockgate connect` does not mirror this path, so it is read on the server."
	outsideJob = "A bind's path is read on the server, unless it lies in a volume that this container mounts itself. " +
		"Start this container with a volume there, or with a bind through `dockgate connect`."
)

// origin is where a caller's own files are.
type origin interface {
	// has reports whether a bind's source can be among them.
	has(source string) bool
	// admit refuses what cannot be mounted from there.
	admit(ctx context.Context, binds []engine.Bind) error
	// mounts returns what takes a bind's place, and adds to the plan what that needs.
	mounts(plan *api.Plan, b engine.Bind) []mount.Mount
	// complete adds to the plan what all the binds need.
	complete(plan *api.Plan)
}

// files implements [api.OwnFiles].
type files struct {
	origin
	sources map[string]bool
}

// Find fills in the call's OwnFiles, OwnSources and BindAdvice. It only reads. A source is the
// caller's own unless it stands for a socket, or they hold the host path of that name.
func Find(ctx context.Context, call *api.Call, scope api.Scope) error {
	body, creates := call.Body.(*engine.ContainerCreate)
	if !creates {
		return nil
	}
	binds := slices.DeleteFunc(engine.MountsOf(&body.HostConfig), func(b engine.Bind) bool {
		return b.Type != mount.TypeBind || isSocket(call, b.Source)
	})
	if len(binds) == 0 {
		return nil
	}
	from, err := originOf(ctx, call, scope)
	if from == nil || err != nil {
		return err
	}
	binds = slices.DeleteFunc(binds, func(b engine.Bind) bool { return !from.has(b.Source) })
	if len(binds) > maxSources {
		return engine.Errorf(http.StatusBadRequest, "the request has more than %d binds", maxSources)
	}
	sources := map[string]bool{}
	var own []engine.Bind
	for _, b := range binds {
		held, err := holdsHostPath(ctx, call, b.Source)
		if err != nil {
			return err
		}
		if held {
			continue
		}
		if err := checkOptions(b); err != nil {
			return err
		}
		sources[b.Source] = true
		own = append(own, b)
	}
	if len(own) == 0 {
		return nil
	}
	if err := from.admit(ctx, own); err != nil {
		return err
	}
	call.OwnSources = sources
	call.OwnFiles = files{from, sources}
	return nil
}

// originOf returns nil for a caller whose files the gateway cannot reach.
func originOf(ctx context.Context, call *api.Call, scope api.Scope) (origin, error) {
	switch {
	case call.Connect != nil:
		call.BindAdvice = notOffered
		return &machine{call: call, scope: scope}, nil
	case call.Identity.Container != "":
		call.BindAdvice = outsideJob
		return findJob(ctx, call)
	case call.Namespace != "":
		call.BindAdvice = withoutConnect
	}
	return nil, nil
}

func isSocket(call *api.Call, source string) bool {
	if call.Sockets == nil {
		return call.Connect.NamesSocket(source)
	}
	_, taken := call.Sockets.Owner(path.Clean(source), false)
	return taken
}

// holdsHostPath asks for the least grant, so that one source means the same in every bind.
func holdsHostPath(ctx context.Context, call *api.Call, source string) (bool, error) {
	if !path.IsAbs(source) {
		return false, nil
	}
	if err := host.CheckPathSize("a bind", path.Clean(source)); err != nil {
		return false, err
	}
	answer := host.Ask(ctx, call.Checker, authz.Attributes{Verb: authz.Use, Resource: "hostpaths", Subresource: "readonly", Name: source})
	if answer.Err != nil && !answer.Allowed() {
		return false, answer.Refusal()
	}
	return answer.Allowed(), nil
}

// checkOptions refuses what the daemon would, as it never sees the bind, and what a volume cannot do.
func checkOptions(b engine.Bind) error {
	switch {
	case b.Invalid:
		return engine.Errorf(http.StatusBadRequest, "invalid mode: %.40q", b.Mode)
	case b.VolumeOptions != nil || b.TmpfsOptions != nil || b.ImageOptions != nil:
		return engine.Errorf(http.StatusBadRequest, `invalid mount config for type "bind": it has the options of another type`)
	case strings.HasSuffix(string(cmp.Or(b.BindOptions, &mount.BindOptions{}).Propagation), "shared"):
		return engine.Errorf(http.StatusBadRequest, "%.200q lies in a volume on the server, so it cannot have shared propagation", b.Source)
	}
	return nil
}

// Place implements [api.OwnFiles].
func (f files) Place(plan *api.Plan) {
	config := &plan.Request.Body.(*engine.ContainerCreate).HostConfig
	var placed []mount.Mount
	isOwn := func(b engine.Bind) bool { return b.Type == mount.TypeBind && f.sources[b.Source] }
	for i, b := range engine.MountsOf(config) {
		if !isOwn(b) {
			continue
		}
		if i >= len(config.Mounts) { // one of Binds, whose source Docker creates
			b.BindOptions = &mount.BindOptions{CreateMountpoint: true}
		}
		placed = append(placed, f.mounts(plan, b)...)
	}
	config.Binds = slices.DeleteFunc(config.Binds, func(text string) bool { return isOwn(engine.ParseBind(text)) })
	config.Mounts = slices.DeleteFunc(config.Mounts, func(m mount.Mount) bool { return isOwn(engine.Bind{Mount: m}) })
	config.Mounts = append(config.Mounts, placed...)
	hasSubpath := slices.ContainsFunc(placed, func(m mount.Mount) bool { return m.VolumeOptions.Subpath != "" })
	if hasSubpath && plan.Request.Before(host.SubpathAPI) { // the daemon would refuse the option
		plan.Request.Version = host.SubpathAPI
	}
	plan.Request.BodyChanged()
	f.complete(plan)
}

// subpathMount is a part of a volume. As with a bind, the image's files are not copied into it.
func subpathMount(volume, subpath, target string, readOnly bool) mount.Mount {
	options := &mount.VolumeOptions{NoCopy: true, Subpath: subpath}
	return mount.Mount{Type: mount.TypeVolume, Source: volume, Target: target, ReadOnly: readOnly, VolumeOptions: options}
}

// RequireSubpaths refuses an engine that cannot mount a part of a volume. what names the feature that needs it.
func RequireSubpaths(ctx context.Context, call *api.Call, what string) error {
	newest, err := call.Daemon.APIVersion(ctx)
	if err == nil && versions.LessThan(newest, host.SubpathAPI) {
		return engine.Errorf(http.StatusBadRequest, "%s needs Docker Engine 26 or later on the server, which can mount a part of a volume; "+
			"until it is upgraded, use a whole volume, docker cp or a build", what)
	}
	return err
}
