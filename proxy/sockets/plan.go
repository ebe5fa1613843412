package sockets

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"path"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"

	"dockgate/authz"
	"dockgate/authz/admission"
	"dockgate/engine"
	"dockgate/tls"
)

const (
	// insideFolder is where every container sees its socket's folder. A mount of the socket alone
	// would stay with the old file when the gateway restarts.
	insideFolder = "/.dockgate"
	insideSocket = insideFolder + "/" + socketName

	maxTargets = 8
)

// Plan is what becomes of the sockets in one request. Its methods are its part of each stage, in order.
type Plan struct {
	workloads *Workloads
	call      *authz.Call
	caller    *tls.Identity
	// taken holds the request's bind sources that never reach the daemon, each with the socket
	// that it names, or nil if it asks for a new one.
	taken map[string]*state

	id     string // of the socket to make, if any
	record record
	links  []string // the targets that become symlinks
}

// Plan finds the sockets that a request asks for, and changes nothing. Whoever may mount a
// replaced path itself gets what they asked for.
func (w *Workloads) Plan(ctx context.Context, call *authz.Call, caller *tls.Identity) (*Plan, error) {
	p := &Plan{workloads: w, call: call, caller: caller}
	body, creates := call.Body.(*engine.ContainerCreate)
	if !creates {
		return p, nil
	}
	p.taken = map[string]*state{}
	for _, source := range sortedSet(bindSources(&body.HostConfig)) {
		switch known := w.find(source); {
		case known != nil:
			p.taken[source] = known.state.Load()
		case source == insideSocket:
			p.taken[source] = nil
		case slices.Contains(w.Replaces, source):
			question := authz.Attributes{User: call.User, Verb: authz.Use, Resource: "hostpaths", Subresource: "readonly", Name: source}
			if answer := admission.Ask(ctx, call.Authorizer, question); answer.Err != nil && !answer.Allowed() {
				return nil, answer.Refusal()
			} else if !answer.Allowed() {
				p.taken[source] = nil
			}
		}
	}
	return p, nil
}

// asMount reads "SOURCE:TARGET[:MODE]", or a bare target.
func asMount(bind string) mount.Mount {
	parts := strings.Split(bind, ":")
	switch {
	case len(parts) == 1:
		return mount.Mount{Type: mount.TypeVolume, Target: bind}
	case path.IsAbs(bind):
		return mount.Mount{Type: mount.TypeBind, Source: parts[0], Target: parts[1]}
	}
	return mount.Mount{Type: mount.TypeVolume, Source: parts[0], Target: parts[1]}
}

func mountsOf(h *container.HostConfig) []mount.Mount {
	mounts := slices.Clone(h.Mounts)
	for _, bind := range h.Binds {
		mounts = append(mounts, asMount(bind))
	}
	return mounts
}

func bindSources(h *container.HostConfig) (sources []string) {
	for _, m := range mountsOf(h) {
		if m.Type == mount.TypeBind {
			sources = append(sources, path.Clean(m.Source))
		}
	}
	return sources
}

// Owner implements [admission.Sockets].
func (p *Plan) Owner(source string, held bool) (other string, ok bool) {
	socket, ok := p.taken[source]
	if held {
		known := p.workloads.find(source)
		if known == nil {
			return "", false
		}
		socket, ok = known.state.Load(), true
	}
	if socket != nil && !socket.isOf(p.caller) {
		other = socket.User
	}
	return other, ok
}

// Rewrite puts the mounts of a new socket in the place of those that were taken. A container that
// names or inherits another's socket gets one of its own for the same user. p may be nil.
func (p *Plan) Rewrite(ctx context.Context) error {
	if p == nil || p.taken == nil {
		return nil
	}
	body := p.call.Body.(*engine.ContainerCreate)
	h := &body.HostConfig
	if len(p.taken) == 0 && len(h.VolumesFrom) == 0 {
		return nil
	}
	var wants []want
	take := func(m mount.Mount) bool {
		socket, ok := p.taken[path.Clean(m.Source)]
		if ok = ok && m.Type == mount.TypeBind; ok {
			wants = append(wants, want{socket, m})
		}
		return ok
	}
	h.Mounts = slices.DeleteFunc(h.Mounts, take)
	h.Binds = slices.DeleteFunc(h.Binds, func(bind string) bool { return take(asMount(bind)) })

	inherited, err := p.inherited(ctx)
	if err != nil {
		return err
	}
	others := mountsOf(h)
	for _, m := range inherited {
		if known := p.workloads.find(m.Source); known == nil {
			others = append(others, m)
		} else {
			wants = append(wants, want{known.state.Load(), m})
		}
	}
	if len(wants) == 0 {
		return nil
	}
	if err := p.gather(wants); err != nil {
		return err
	}
	p.id = strings.ToLower(rand.Text()[:idLength])
	p.call.BodyChanged()
	return p.place(ctx, body, others)
}

// want is a mount of a socket or of its folder. socket is nil for a new one.
type want struct {
	socket *state
	mount.Mount
}

// gather settles whom the socket acts as, and where it appears.
func (p *Plan) gather(wants []want) error {
	callers, err := p.workloads.ownerFor(p.caller)
	if err != nil {
		return err
	}
	var targets []string
	for i, w := range wants {
		owner := callers
		if w.socket != nil && !w.socket.isOf(p.caller) {
			owner = w.socket.owner
		}
		if i > 0 && !owner.identity().Same(p.record.identity()) {
			return engine.Errorf(http.StatusBadRequest, "a container can hold the socket of only one user, not of %q and %q", p.record.User, owner.User)
		}
		p.record.owner = owner
		switch target := path.Clean(w.Target); {
		case !path.IsAbs(target) || target == "/":
			return engine.Errorf(http.StatusBadRequest, "invalid mount path %.200q for the Docker socket: it must be absolute, and not /", w.Target)
		case w.socket == nil || path.Base(w.Source) == socketName:
			targets = append(targets, target)
		case target == insideFolder:
			targets = append(targets, w.socket.Targets...)
		default:
			targets = append(targets, path.Join(target, socketName))
		}
	}
	p.record.Targets = slices.DeleteFunc(sortedSet(targets), func(target string) bool { return target == insideSocket })
	if len(p.record.Targets) > maxTargets {
		return engine.Errorf(http.StatusBadRequest, "the Docker socket can be mounted at no more than %d paths", maxTargets)
	}
	return nil
}

// place leads each target to the socket: by a symlink, by the folder as /run where no symlink can
// be written, or else by the file.
func (p *Plan) place(ctx context.Context, body *engine.ContainerCreate, others []mount.Mount) error {
	h, folder := &body.HostConfig, p.workloads.folder(p.id)
	// Unlike Mounts, Binds has the daemon make a missing folder, so a container can start before the gateway.
	h.Binds = append(h.Binds, folder+":"+insideFolder+":ro")

	mounted := slices.Concat([]string{"/dev", "/proc", "/sys"}, slices.Collect(maps.Keys(h.Tmpfs)), slices.Collect(maps.Keys(body.Volumes)))
	for _, m := range others {
		mounted = append(mounted, m.Target)
	}
	if h.ReadonlyRootfs {
		var image struct{ Config container.Config }
		if err := p.describe(ctx, "Image", func(description []byte) error { return json.Unmarshal(description, &image) }); err != nil {
			return err
		}
		mounted = slices.AppendSeq(mounted, maps.Keys(image.Config.Volumes))
	}
	for _, target := range p.record.Targets {
		hidden := slices.ContainsFunc(mounted, func(other string) bool { return holds(other, target) })
		switch {
		case !hidden && !h.ReadonlyRootfs:
			p.links = append(p.links, target)
		case !hidden && canonical(target) == "/run/"+socketName && !slices.ContainsFunc(mounted, func(other string) bool { return holds("/run", other) }):
			h.Binds = append(h.Binds, folder+":"+path.Dir(target)+":ro")
		default:
			h.Mounts = append(h.Mounts, mount.Mount{Type: mount.TypeBind, Source: path.Join(folder, socketName), Target: target, ReadOnly: true})
			p.call.Warnings = append(p.call.Warnings, fmt.Sprintf("%.200q is within another mount or a read-only root, so after the gateway restarts it works again "+
				"only once the container has restarted too; %s has no such limit", target, insideSocket))
		}
	}
	return nil
}

// canonical spells a path as most images resolve it, with /var/run as a link to /run.
func canonical(target string) string {
	target = path.Join("/", target)
	if rest, ok := strings.CutPrefix(target+"/", "/var/run/"); ok {
		return path.Join("/run", rest)
	}
	return target
}

// holds reports whether inner is, or may be, outer or a path below it.
func holds(outer, inner string) bool {
	return strings.HasPrefix(canonical(inner)+"/", canonical(outer)+"/") || strings.HasPrefix(inner, path.Join("/", outer)+"/")
}

// inherited lists the mounts that --volumes-from brings.
func (p *Plan) inherited(ctx context.Context) (mounts []mount.Mount, err error) {
	err = p.describe(ctx, "HostConfig.VolumesFrom", func(description []byte) error {
		var source struct{ Mounts []container.MountPoint }
		err := json.Unmarshal(description, &source)
		for _, m := range source.Mounts {
			mounts = append(mounts, mount.Mount{Type: m.Type, Source: m.Source, Target: m.Destination})
		}
		return err
	})
	return mounts, err
}

// describe shows read the objects that one field of the request names. The daemon reports missing ones.
func (p *Plan) describe(ctx context.Context, where string, read func(description []byte) error) error {
	for _, ref := range p.call.Refs {
		if ref.Where != where {
			continue
		}
		object, err := p.call.Daemon.Resolve(ctx, ref)
		if object != nil {
			err = read(object.JSON)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
