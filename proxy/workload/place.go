package workload

import (
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"net/http"
	"path"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"

	"dockgate/engine"
	"dockgate/proxy/api"
)

const maxTargets = 8

// placement is the socket that one create makes.
type placement struct {
	*request
	id     string
	record record
	links  []string // the targets that become symlinks
}

// Place implements [api.Sockets]. It puts the mounts of a new socket in the place of those that were
// taken. A container that names or inherits another's socket gets one of its own for the same user.
func (r *request) Place(ctx context.Context, plan *api.Plan) error {
	p := &placement{request: r}
	body := plan.Request.Body.(*engine.ContainerCreate)
	h := &body.HostConfig
	if len(p.taken) == 0 && len(h.VolumesFrom) == 0 {
		return nil
	}
	var wants []want
	take := func(m mount.Mount) bool {
		socket, ok := p.taken[path.Clean(m.Source)]
		if !ok || m.Type != mount.TypeBind {
			return false
		}
		wants = append(wants, want{socket, m.Source, m.Target})
		return true
	}
	h.Mounts = slices.DeleteFunc(h.Mounts, take)
	h.Binds = slices.DeleteFunc(h.Binds, func(bind string) bool { return take(engine.ParseBind(bind).Mount) })

	donors, err := described[struct{ Mounts []container.MountPoint }](ctx, p.call, engine.VolumesFromField)
	if err != nil {
		return err
	}
	var covered, inherited []string // the paths in the container that other mounts take, and other sockets
	for _, m := range engine.MountsOf(h) {
		covered = append(covered, m.Target)
	}
	for _, donor := range donors {
		for _, m := range donor.Mounts {
			if known := p.workloads.find(m.Source); known == nil {
				if slices.Contains(p.workloads.Replaces, m.Source) && (p.wishes.any() || p.call.Identity.Bounds.Any()) {
					return engine.Errorf(http.StatusBadRequest, "--volumes-from would give the container the daemon's own socket, and its "+
						"labels or its creator allow only a limited one: mount the volumes by name")
				}
				covered = append(covered, m.Destination)
			} else {
				wants = append(wants, want{known.state.Load(), m.Source, m.Destination})
				inherited = append(inherited, m.Destination)
			}
		}
	}
	if len(wants) == 0 {
		return nil
	}
	if err := p.gather(wants); err != nil {
		return err
	}
	if err := p.bound(wants); err != nil {
		return err
	}
	p.id = strings.ToLower(rand.Text()[:idLength])
	plan.Request.BodyChanged()
	if err := p.place(ctx, plan, covered, inherited); err != nil {
		return err
	}
	// To copy a link in, the daemon mounts every volume, and a mirror gets its files only after the create.
	if p.call.Connect != nil && (p.call.OwnFiles != nil || len(donors) > 0) {
		p.record.Unlinked, p.links = p.links, nil
	}
	p.addSteps(plan)
	return nil
}

// want is a mount of a socket or of its folder. socket is nil for a new one.
type want struct {
	socket         *state
	source, target string
}

// gather settles whom the socket acts as, and where it appears.
func (p *placement) gather(wants []want) error {
	callers, err := p.workloads.ownerFor(p.call.Identity)
	if err != nil {
		return err
	}
	var targets []string
	for i, w := range wants {
		owner := callers
		if w.socket != nil && !w.socket.isOf(p.call.Identity) {
			owner = w.socket.owner
		}
		if i > 0 && !owner.identity().Same(p.record.identity()) {
			return engine.Errorf(http.StatusBadRequest,
				"a container can hold the socket of only one user, not of %q and %q", p.record.User, owner.User)
		}
		p.record.owner = owner
		switch target := path.Clean(w.target); {
		case !path.IsAbs(target) || target == "/":
			return engine.Errorf(http.StatusBadRequest, "invalid mount path %.200q for the Docker socket: it must be absolute, and not /", w.target)
		case w.socket == nil || path.Base(w.source) == socketName:
			targets = append(targets, target)
		case target == insideFolder:
			targets = append(targets, w.socket.Targets...)
		default:
			targets = append(targets, path.Join(target, socketName))
		}
	}
	slices.Sort(targets)
	p.record.Targets = slices.DeleteFunc(slices.Compact(targets), func(target string) bool { return target == insideSocket })
	if len(p.record.Targets) > maxTargets {
		return engine.Errorf(http.StatusBadRequest, "the Docker socket can be mounted at no more than %d paths", maxTargets)
	}
	return nil
}

// place leads each target to the socket: by a symlink, by the folder as /run where no symlink can
// be written, or else by the file. An inherited mount gives way only to another at the same path.
func (p *placement) place(ctx context.Context, plan *api.Plan, covered, inherited []string) error {
	body := plan.Request.Body.(*engine.ContainerCreate)
	h, folder := &body.HostConfig, p.workloads.hostFolder(p.id)
	// Unlike Mounts, Binds has the daemon make a missing folder, so a container can start before the gateway.
	h.Binds = append(h.Binds, folder+":"+insideFolder+":ro")

	mounted := append([]string{"/dev", "/proc", "/sys"}, covered...)
	mounted = slices.AppendSeq(mounted, maps.Keys(h.Tmpfs))
	mounted = slices.AppendSeq(mounted, maps.Keys(body.Volumes))
	if h.ReadonlyRootfs {
		images, err := described[struct{ Config container.Config }](ctx, p.call, engine.ImageField)
		if err != nil {
			return err
		}
		for _, image := range images {
			mounted = slices.AppendSeq(mounted, maps.Keys(image.Config.Volumes))
		}
	}
	for _, target := range p.record.Targets {
		hidden := slices.Contains(inherited, target) || slices.ContainsFunc(mounted, func(other string) bool { return holds(other, target) })
		runIsTaken := slices.ContainsFunc(mounted, func(other string) bool { return holds("/run", other) })
		freeRun := canonical(target) == "/run/"+socketName && !runIsTaken
		switch {
		case !hidden && (h.ReadonlyRootfs && freeRun || slices.Contains(inherited, path.Dir(target))):
			h.Binds = append(h.Binds, folder+":"+path.Dir(target)+":ro")
		case !hidden && !h.ReadonlyRootfs:
			p.links = append(p.links, target)
		default:
			h.Mounts = append(h.Mounts, mount.Mount{Type: mount.TypeBind, Source: path.Join(folder, socketName), Target: target, ReadOnly: true})
			plan.Warnings = append(plan.Warnings, fmt.Sprintf("%.200q is within another mount or a read-only root, "+
				"so after the gateway restarts it works again only once the container has restarted too; %s has no such limit", target, insideSocket))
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

// described decodes the objects that one field of the request names. The daemon reports missing ones.
func described[T any](ctx context.Context, call *api.Call, where engine.FieldName) (found []*T, err error) {
	for _, ref := range call.RefsIn(where) {
		description, err := api.Decode[T](ctx, call, ref)
		if err != nil {
			return nil, err
		}
		if description != nil {
			found = append(found, description)
		}
	}
	return found, nil
}
