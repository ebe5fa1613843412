package hostpath

import (
	"crypto/sha256"
	"fmt"
	"path"
	"regexp"
	"strings"

	"github.com/docker/docker/api/types/mount"
	"github.com/docker/docker/api/types/swarm"
	"github.com/docker/docker/api/types/versions"

	"dockgate/authz/host"
	"dockgate/engine"
)

// The API versions that brought the options which keep a bind read-only.
const (
	nonRecursiveAPI      = "1.40"
	recursiveReadOnlyAPI = "1.44"
)

// createLabel marks a mount whose subpath is created whenever it is missing. The daemon keeps it
// with the container's mounts.
const createLabel = "dockgate.create-subpath"

// Subpath is a bind that [Confine] turned into the subpath of a volume on its granted folder. It
// points into the mount, and any path that is written there stays within the folder.
type Subpath struct{ *mount.VolumeOptions }

func (s Subpath) folder() string { return s.DriverConfig.Options["device"] }

// creates reports whether Docker would create the path if it is missing, and the grant allows that.
func (s Subpath) creates() bool {
	_, marked := s.Labels[createLabel]
	return marked
}

// SubpathsOf lists those among a container's mounts, in the daemon's view.
func SubpathsOf(mounts []mount.Mount) []Subpath {
	var subpaths []Subpath
	for _, m := range mounts {
		options := m.VolumeOptions
		if strings.HasPrefix(m.Source, host.SubpathVolumePrefix) && options != nil && options.DriverConfig != nil && options.Subpath != "" {
			subpaths = append(subpaths, Subpath{options})
		}
	}
	return subpaths
}

// Confine rewrites the binds of a container or a service so that the daemon itself enforces their
// grants at every start. Call it after any mapping of names, as it adds volumes that belong to no namespace.
func Confine(grant *host.Grant, r *engine.Request) {
	if grant == nil {
		return
	}
	switch body := r.Body.(type) {
	case *engine.ContainerCreate:
		config := &body.HostConfig
		confineMounts(grant, r, config.Mounts)
		unchanged := config.Binds[:0]
		for _, text := range config.Binds {
			confined, ok := confine(grant, r, engine.ParseBind(text), true)
			if ok {
				config.Mounts = append(config.Mounts, confined)
			} else {
				unchanged = append(unchanged, text)
			}
		}
		config.Binds = unchanged
	case *swarm.ServiceSpec:
		if task := body.TaskTemplate.ContainerSpec; task != nil {
			confineMounts(grant, r, task.Mounts)
		}
	}
}

func confineMounts(grant *host.Grant, r *engine.Request, mounts []mount.Mount) {
	for i, m := range mounts {
		creates := m.BindOptions != nil && m.BindOptions.CreateMountpoint
		if confined, ok := confine(grant, r, engine.Bind{Mount: m}, creates); ok {
			mounts[i] = confined
		}
	}
}

// confine returns the mount that takes the place of b, if its grant calls for one. creates says
// that Docker would create a missing source.
func confine(grant *host.Grant, r *engine.Request, b engine.Bind, creates bool) (confined mount.Mount, ok bool) {
	folder, ok := grant.FolderOf(b)
	if !ok || b.Type != mount.TypeBind {
		return b.Mount, false
	}
	confined = b.Mount
	var api string
	switch {
	case folder.Path != path.Clean(b.Source):
		api = host.SubpathAPI
		confined = throughSubpathVolume(b.Mount, folder.Path, creates && folder.Writable)
	// The folder itself was granted read-only. Left alone, its bind may bring the mounts below it along writable.
	case b.BindOptions != nil && b.BindOptions.NonRecursive, versions.LessThan(grant.APIVersion, recursiveReadOnlyAPI):
		api = nonRecursiveAPI
		confined.BindOptions = &mount.BindOptions{NonRecursive: true}
	default:
		api = recursiveReadOnlyAPI
		confined.BindOptions = &mount.BindOptions{ReadOnlyForceRecursive: true}
	}
	if r.Before(api) { // the daemon would refuse or drop the option
		r.Version = api
	}
	r.BodyChanged()
	return confined, true
}

func throughSubpathVolume(m mount.Mount, folder string, creates bool) mount.Mount {
	options := &mount.VolumeOptions{
		NoCopy:  true,
		Subpath: strings.TrimPrefix(path.Clean(m.Source), folder+"/"),
		// As a slave, it follows the host's mounts and cannot unmount them.
		DriverConfig: &mount.Driver{Name: "local", Options: map[string]string{"type": "none", "o": "rbind,rslave", "device": folder}},
	}
	if creates {
		options.Labels = map[string]string{createLabel: ""}
	}
	sum := sha256.Sum256([]byte(folder))
	name := fmt.Sprintf("%s%x", host.SubpathVolumePrefix, sum[:16])
	return mount.Mount{Type: mount.TypeVolume, Source: name, Target: m.Target, ReadOnly: m.ReadOnly, VolumeOptions: options}
}

const leadsOut = "a symlink leads out of the granted host folder"

var (
	missingOwn   = regexp.MustCompile(`cannot access path \S*__\.mirror-[\w-]+/_data/files(/.*?): .*no such file or directory`)
	missingBelow = regexp.MustCompile(`cannot access path \S*/` + host.SubpathVolumePrefix + `\w+/_data/(.*?): .*no such file or directory`)
	escapesBelow = regexp.MustCompile(`path concatenation escapes the base directory, base: \S*/` + host.SubpathVolumePrefix + `\w+/_data`)
)

// Explain puts the daemon's errors about a mount that [Confine] made, or one of a mirror, into the user's terms.
// It takes the JSON of a failed start, and leaves any other error as it is.
func Explain(reply []byte) []byte {
	reply = missingOwn.ReplaceAll(reply, []byte("$1 has not been uploaded from the machine that created the container: "+
		"start it there, through dockgate connect"))
	reply = missingBelow.ReplaceAll(reply, []byte("$1 does not exist in the granted host folder"))
	return escapesBelow.ReplaceAll(reply, []byte(leadsOut))
}
