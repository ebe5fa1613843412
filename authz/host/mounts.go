package host

import (
	"net/http"
	"path"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"
	"github.com/docker/docker/api/types/volume"

	"dockgate/engine"
	"dockgate/engine/daemon"
)

// Each folder of a host path is a question to the authorizers.
const (
	maxPathLength = 4096
	maxPathDepth  = 64
)

// CheckPathSize refuses a cleaned path that is too long to ask about. flag is what the user typed.
func CheckPathSize(flag, name string) error {
	if len(name) > maxPathLength || strings.Count(name, "/") > maxPathDepth {
		return engine.Errorf(http.StatusBadRequest, "%s: a host path may have at most %d bytes and %d folders", flag, maxPathLength, maxPathDepth)
	}
	return nil
}

func (s *collector) storage(h *container.HostConfig) {
	s.volumeDriver("--volume-driver", h.VolumeDriver)
	for _, text := range h.Binds {
		b := engine.ParseBind(text)
		if b.Type == mount.TypeBind {
			s.bind("-v "+show(text), b)
		} else {
			s.mountsVolume(b.Source, b.ReadOnly)
		}
	}
	for _, m := range h.Mounts {
		s.mount(m)
	}
	for _, target := range sortedKeys(h.Tmpfs) {
		for option := range strings.SplitSeq(h.Tmpfs[target], ",") {
			if slices.Contains([]string{"bind", "rbind", "remount"}, option) {
				s.privilege(volumeOptions, "--tmpfs "+show(target+":"+option))
			}
		}
	}
}

func (s *collector) mount(m mount.Mount) {
	switch m.Type {
	case mount.TypeTmpfs, mount.TypeImage:
	case mount.TypeBind:
		s.bind("--mount "+show("type=bind,src="+m.Source+",dst="+m.Target), engine.Bind{Mount: m})
	case mount.TypeVolume:
		s.mountsVolume(m.Source, m.ReadOnly)
		if m.VolumeOptions != nil && m.VolumeOptions.DriverConfig != nil {
			driver := m.VolumeOptions.DriverConfig
			s.volumeDriver("--mount volume-driver", driver.Name)
			s.driverOptions("--mount volume-opt", driver.Options, m.ReadOnly)
		}
	case mount.TypeCluster:
		s.privilege(volumeOptions, "--mount type=cluster")
	default: // a service reads "BIND", and no type at all, as a bind
		s.never("--mount type="+show(string(m.Type)), "the type must be bind, volume, tmpfs, image or cluster")
	}
}

// never refuses something whose reach is unknown, unless the caller may mount anything anyway.
func (s *collector) never(flag, why string) {
	s.add(Need{Flag: flag, Resource: hostPaths, Name: "/", never: why})
}

func bindOptions(b engine.Bind) mount.BindOptions {
	if b.BindOptions == nil {
		return mount.BindOptions{}
	}
	return *b.BindOptions
}

// propagates reports whether mounts pass between the host and the container after the start.
func propagates(b engine.Bind) bool {
	return !slices.Contains([]mount.Propagation{"", mount.PropagationPrivate, mount.PropagationRPrivate}, bindOptions(b).Propagation)
}

// bindNeed is the path as the daemon will use it, under the resource that it needs. Relabelling
// changes the host's files, and "ro" does not reach mounts that propagate in later.
func bindNeed(b engine.Bind) Need {
	options := bindOptions(b)
	writableBelow := options.ReadOnlyNonRecursive && !options.NonRecursive
	writable := !b.ReadOnly || b.Relabel || b.Invalid || propagates(b) || writableBelow
	return pathNeed(b.Source, !writable)
}

func pathNeed(source string, readOnly bool) Need {
	if readOnly {
		return Need{Resource: hostPathsReadOnly, Name: path.Clean(source)}
	}
	return Need{Resource: hostPaths, Name: path.Clean(source)}
}

func isShared(propagation mount.Propagation) bool {
	return strings.HasSuffix(strings.ToLower(string(propagation)), "shared")
}

func (s *collector) bind(flag string, b engine.Bind) {
	if s.socket(b.Source) || s.holder == "" && s.call.OwnSources[b.Source] {
		return
	}
	s.when(isShared(bindOptions(b).Propagation), mountPropagation, flag)
	b.Relabel = b.Relabel && !s.defaults().Lacks(daemon.SELinux)
	need := bindNeed(b)
	need.confine = true
	need.instead = s.socketAdvice(b.Source)
	switch {
	case b.Invalid:
		need.exact = "its mode is not valid"
	case propagates(b):
		need.exact = "only the folder itself can be mounted with propagation"
	case s.inService:
		need.exact = "a service can mount only the folder itself"
	}
	s.hostPath(flag, need)
}

func (s *collector) hostPath(flag string, need Need) {
	need.Flag = flag
	if s.holder != "" {
		need.confine = false
		need.exact = "a symlink could lead it elsewhere: create it again through the gateway"
	}
	switch {
	case !s.ok(CheckPathSize(flag, need.Name)):
	case !path.IsAbs(need.Name):
		s.add(Need{Flag: flag, Resource: hostPaths, Name: "/", never: "a host path must start with /", instead: s.call.BindAdvice})
	default:
		s.add(need)
	}
}

func (s *collector) volumeCreate(body *volume.CreateOptions) {
	s.reserved(body.Name)
	s.volumeDriver("--driver", body.Driver)
	s.driverOptions("--opt", body.DriverOpts, true) // each mount of it is judged again, by its own mode
	s.when(body.ClusterVolumeSpec != nil, volumeOptions, "a cluster volume")
}

func (s *collector) mountsVolume(name string, readOnly bool) {
	s.reserved(name)
	if !readOnly && s.holder == "" {
		s.written = with(s.written, name)
	}
}

// reserved keeps the subpath volumes out of callers' hands.
func (s *collector) reserved(name string) {
	if strings.HasPrefix(name, SubpathVolumePrefix) && s.holder == "" {
		s.never("the volume "+show(name), "names that start with "+SubpathVolumePrefix+" are the gateway's; mount the host path itself")
	}
}

func (s *collector) volumeDriver(flag, driver string) {
	if driver != "" && driver != "local" {
		s.privilege(volumeOptions, flag+" "+show(driver))
	}
}

// plainBindFlags change nothing about what a bind reaches, or narrow it.
var plainBindFlags = []string{"bind", "rbind", "ro", "rw", "nosuid", "nodev", "noexec", "noatime", "private", "rprivate"}

// driverOptions judges what the local driver hands to the host's mount call. Messages leave the
// flags out, as they can hold a password. Even a tmpfs needs the privilege: unlike with --tmpfs, what
// "docker cp" writes there is the daemon's memory, and not the container's.
func (s *collector) driverOptions(flag string, options map[string]string, readOnly bool) {
	flags := strings.Split(options["o"], ",")
	recursive := slices.Contains(flags, "rbind")
	isBind := recursive || slices.Contains(flags, "bind")
	for _, key := range sortedKeys(options) {
		plain := key == "size" || isBind && (key == "type" || key == "device" || key == "o" && !leavesOut(plainBindFlags, flags))
		s.when(!plain, volumeOptions, flag+" "+show(key))
	}
	if !isBind {
		return
	}
	device := options["device"]
	flag += " device=" + show(device)
	if slices.Contains(strings.Split(device, "/"), "..") {
		s.never(flag, `the kernel follows symlinks before "..", so the path must have none`)
		return
	}
	// The daemon fills an empty volume from the image even for a read-only mount, so the volume
	// itself must be read-only too. That does not reach the mounts below it.
	need := pathNeed(device, readOnly && !recursive && slices.Contains(flags, "ro") && !slices.Contains(flags, "rw"))
	need.exact = "a volume can bind only the folder itself: mount the path with -v"
	s.hostPath(flag, need)
}
