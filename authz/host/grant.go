package host

import (
	"context"
	"crypto/sha256"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/mount"
	"github.com/docker/docker/api/types/swarm"
	"github.com/docker/docker/api/types/versions"

	"dockgate/authz"
	"dockgate/engine"
)

// The API versions that brought the mount options which confine a bind.
const (
	nonRecursiveAPI      = "1.40"
	recursiveReadOnlyAPI = "1.44"
	subpathAPI           = "1.45"
)

// Grant holds the terms on which a request was admitted. A nil Grant has none.
type Grant struct {
	// folders maps a host path to the granted folder that it must stay in. A path that is its own
	// folder is there because it was granted read-only.
	folders  map[Need]grantedFolder
	subpaths []Subpath
	api      string // the daemon's newest

	// restoresMasks says that the request's masked paths may not replace the daemon's own.
	restoresMasks bool
	cpus          int // the host's, some of whose files are masked
}

type grantedFolder struct {
	path     string
	writable bool
}

// Subpath is a bind that [Grant.Apply] turned into the subpath of a volume on its granted folder.
type Subpath struct {
	Folder string
	// Options are those in the request's body. Any value of Subpath in them stays within Folder.
	Options *mount.VolumeOptions
	// Create says that Docker would create the path if it is missing, and that the grant allows it.
	Create bool
}

// Subpaths lists those that [Grant.Apply] made.
func (g *Grant) Subpaths() []Subpath {
	if g == nil {
		return nil
	}
	return g.subpaths
}

// place notes how to keep an allowed host path within its grant, or says why that cannot be done.
func (g *Grant) place(ctx context.Context, call *authz.Call, need Need, granted authz.Answer) (obstacle string, err error) {
	folder := granted.Name
	if folder == "/" { // no symlink leads out of it
		folder = need.Name
	}
	below := folder != need.Name
	switch {
	case below && need.exact != "":
		return need.exact, nil
	case !need.confine || !below && granted.FullResource() == hostPaths:
		return "", nil
	}
	if g.folders == nil {
		g.folders = map[Need]grantedFolder{}
		if g.api, err = call.Daemon.APIVersion(ctx); err != nil {
			return "", err
		}
	}
	if below && versions.LessThan(g.api, subpathAPI) {
		return "engines before 26 cannot keep a symlink from leaving it: mount the folder itself", nil
	}
	g.folders[Need{Resource: need.Resource, Name: need.Name}] = grantedFolder{folder, granted.FullResource() == hostPaths}
	return "", nil
}

// Apply rewrites the request so that the daemon itself enforces its terms at every start. Call it
// after [engine.Request.Bind] and any mapping of names, as it adds volumes that belong to no namespace.
func (g *Grant) Apply(r *engine.Request) {
	if g == nil {
		return
	}
	if g.restoresMasks {
		h := &r.Body.(*engine.ContainerCreate).HostConfig
		h.MaskedPaths = restoreMasks(h.MaskedPaths, g.cpus)
		r.BodyChanged()
	}
	g.ConfineBinds(r)
}

// Unmasks reports whether the request, if it is sent without [Grant.Apply], shows a path that
// newer engines mask.
func (g *Grant) Unmasks(r *engine.Request) bool {
	return g.restoresMasks && leavesOut(r.Body.(*engine.ContainerCreate).HostConfig.MaskedPaths, maskedPaths)
}

// ConfineBinds is the part of [Grant.Apply] that keeps binds within their grants.
func (g *Grant) ConfineBinds(r *engine.Request) {
	if len(g.folders) == 0 {
		return
	}
	switch body := r.Body.(type) {
	case *engine.ContainerCreate:
		h := &body.HostConfig
		g.confineAll(r, h.Mounts)
		h.Binds = slices.DeleteFunc(h.Binds, func(text string) bool {
			b, ok := parseBind(text)
			if ok = ok && g.confine(r, &b); ok {
				h.Mounts = append(h.Mounts, b.Mount)
			}
			return ok
		})
	case *swarm.ServiceSpec:
		g.confineAll(r, body.TaskTemplate.ContainerSpec.Mounts)
	}
}

func (g *Grant) confineAll(r *engine.Request, mounts []mount.Mount) {
	for i, m := range mounts {
		if b := (bind{Mount: m}); m.Type == mount.TypeBind && g.confine(r, &b) {
			mounts[i] = b.Mount
		}
	}
}

// confine rewrites b if its grant calls for that, and reports whether it did.
func (g *Grant) confine(r *engine.Request, b *bind) bool {
	key := b.key()
	folder, ok := g.folders[key]
	if !ok && b.relabel { // on a host without SELinux it was judged as if it did not relabel
		b.relabel = false
		return g.confine(r, b)
	}
	if !ok {
		return false
	}
	var api string
	switch {
	case folder.path != key.Name:
		create := folder.writable && (b.short || b.options().CreateMountpoint)
		api, b.Mount = subpathAPI, throughCarrier(b.Mount, folder.path, key.Name)
		g.subpaths = append(g.subpaths, Subpath{Folder: folder.path, Options: b.VolumeOptions, Create: create})
	// Left alone, a read-only bind may bring the mounts below it along writable.
	case b.options().NonRecursive || versions.LessThan(g.api, recursiveReadOnlyAPI):
		api, b.BindOptions = nonRecursiveAPI, &mount.BindOptions{NonRecursive: true}
	default:
		api, b.BindOptions = recursiveReadOnlyAPI, &mount.BindOptions{ReadOnlyForceRecursive: true}
	}
	if r.Before(api) { // the daemon would refuse or drop the option
		r.Version = api
	}
	r.BodyChanged()
	return true
}

// A carrier is a volume that binds a granted folder. The daemon opens a subpath of a volume
// without leaving it, which it does not do for a bind. Its name stands for the folder and no
// caller may use it, so one that already exists is the same volume.
const carrierPrefix = "dockgate-hostpath-"

func throughCarrier(m mount.Mount, folder, source string) mount.Mount {
	sum := sha256.Sum256([]byte(folder))
	return mount.Mount{
		Type: mount.TypeVolume, Source: fmt.Sprintf("%s%x", carrierPrefix, sum[:16]), Target: m.Target, ReadOnly: m.ReadOnly,
		VolumeOptions: &mount.VolumeOptions{
			NoCopy:  true,
			Subpath: strings.TrimPrefix(source, folder+"/"),
			// As a slave, it follows the host's mounts and cannot unmount them.
			DriverConfig: &mount.Driver{Name: "local", Options: map[string]string{"type": "none", "o": "rbind,rslave", "device": folder}},
		},
	}
}

// LeadsOut says why a path below a granted folder cannot be mounted.
const LeadsOut = "a symlink leads out of the granted host folder"

var (
	missingBelow = regexp.MustCompile(`cannot access path \S*/` + carrierPrefix + `\w+/_data/(.*?): .*no such file or directory`)
	escapesBelow = regexp.MustCompile(`path concatenation escapes the base directory, base: \S*/` + carrierPrefix + `\w+/_data`)
)

// Explain puts the daemon's errors about a mount that [Grant.Apply] made into the user's terms.
// It takes the JSON of a failed start, and leaves any other error as it is.
func Explain(reply []byte) []byte {
	reply = missingBelow.ReplaceAll(reply, []byte("$1 no longer exists in the granted host folder: create it, or create the container again"))
	return escapesBelow.ReplaceAll(reply, []byte(LeadsOut))
}
