package host

import (
	"net/http"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"
	"github.com/docker/docker/api/types/volume"

	"dockgate/engine"
	"dockgate/engine/daemon"
)

// Each folder of a host path is a question to the authorizers.
const maxPathLength, maxPathDepth = 4096, 64

func (s *survey) storage(h *container.HostConfig) {
	s.volumeDriver("--volume-driver", h.VolumeDriver)
	for _, text := range h.Binds {
		if b, ok := parseBind(text); ok {
			s.bind("-v "+show(text), b)
		} else if name, rest, ok := strings.Cut(text, ":"); ok {
			_, mode, _ := strings.Cut(rest, ":")
			s.mountsVolume(name, mode == "ro")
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

func (s *survey) mount(m mount.Mount) {
	switch m.Type {
	case mount.TypeTmpfs, mount.TypeImage:
	case mount.TypeBind:
		s.bind("--mount "+show("type=bind,src="+m.Source+",dst="+m.Target), bind{Mount: m})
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
func (s *survey) never(flag, why string) {
	s.add(Need{Flag: flag, Resource: hostPaths, Name: "/", never: why})
}

// bind is a mount of a host path, in either of its spellings.
type bind struct {
	mount.Mount
	short   bool // spelled as with -v, for which Docker creates a missing source
	relabel bool // z or Z
	invalid bool // the daemon will refuse it, in its own words
}

// parseBind reads "/SOURCE:TARGET[:MODE]". It reports false for a volume.
func parseBind(text string) (b bind, ok bool) {
	source, rest, ok := strings.Cut(text, ":")
	if !ok || !path.IsAbs(source) {
		return b, false
	}
	target, mode, _ := strings.Cut(rest, ":")
	b.short = true
	b.Mount = mount.Mount{Type: mount.TypeBind, Source: source, Target: target}
	options := strings.Split(mode, ",")
	for _, option := range options {
		switch option {
		case "", "rw", "cached", "delegated", "consistent":
		case "ro":
			b.ReadOnly, b.invalid = true, b.invalid || slices.Contains(options, "rw")
		case "z", "Z":
			b.relabel = true
		default:
			b.invalid = b.invalid || b.BindOptions != nil || !slices.Contains(mount.Propagations, mount.Propagation(option))
			b.BindOptions = &mount.BindOptions{Propagation: mount.Propagation(option)}
		}
	}
	return b, true
}

func (b bind) options() mount.BindOptions {
	if b.BindOptions == nil {
		return mount.BindOptions{}
	}
	return *b.BindOptions
}

// propagates reports whether mounts pass between the host and the container after the start.
func (b bind) propagates() bool {
	return !slices.Contains([]mount.Propagation{"", mount.PropagationPrivate, mount.PropagationRPrivate}, b.options().Propagation)
}

// key is the path as the daemon will use it, under the resource that it needs. Relabelling
// changes the host's files, and "ro" does not reach mounts that propagate in later.
func (b bind) key() Need {
	writable := !b.ReadOnly || b.relabel || b.invalid || b.propagates() || b.options().ReadOnlyNonRecursive && !b.options().NonRecursive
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

func (s *survey) bind(flag string, b bind) {
	if s.socket(b.Source) {
		return
	}
	s.when(isShared(b.options().Propagation), mountPropagation, flag)
	b.relabel = b.relabel && !s.defaults().Lacks(daemon.SELinux)
	need := b.key()
	need.confine, need.instead = true, s.socketAdvice(b.Source)
	switch {
	case b.invalid:
		need.exact = "its mode is not valid"
	case b.propagates():
		need.exact = "only the folder itself can be mounted with propagation"
	case s.inService:
		need.exact = "a service can mount only the folder itself"
	}
	s.hostPath(flag, need)
}

func (s *survey) hostPath(flag string, need Need) {
	need.Flag = flag
	if s.holder != "" {
		need.confine, need.exact = false, "a symlink could lead it elsewhere: create it again through the gateway"
	}
	switch {
	case len(need.Name) > maxPathLength || strings.Count(need.Name, "/") > maxPathDepth:
		s.ok(engine.Errorf(http.StatusBadRequest, "%s: a host path may have at most %d bytes and %d folders", flag, maxPathLength, maxPathDepth))
	case !path.IsAbs(need.Name):
		s.never(flag, "a host path must be absolute")
	default:
		s.add(need)
	}
}

func (s *survey) volumeCreate(body *volume.CreateOptions) {
	s.reserved(body.Name)
	s.volumeDriver("--driver", body.Driver)
	s.driverOptions("--opt", body.DriverOpts, true) // each mount of it is judged again, by its own mode
	s.when(body.ClusterVolumeSpec != nil, volumeOptions, "a cluster volume")
}

func (s *survey) mountsVolume(name string, readOnly bool) {
	s.reserved(name)
	if !readOnly && s.holder == "" {
		s.written = with(s.written, name)
	}
}

// reserved keeps the volumes of [Grant.Apply] out of callers' hands.
func (s *survey) reserved(name string) {
	if strings.HasPrefix(name, carrierPrefix) && s.holder == "" {
		s.never("the volume "+show(name), "names that start with "+carrierPrefix+" are the gateway's; mount the host path itself")
	}
}

func (s *survey) volumeDriver(flag, driver string) {
	if driver != "" && driver != "local" {
		s.privilege(volumeOptions, flag+" "+show(driver))
	}
}

// plainBindFlags change nothing about what a bind reaches, or narrow it.
var plainBindFlags = []string{"bind", "rbind", "ro", "rw", "nosuid", "nodev", "noexec", "noatime", "private", "rprivate"}

var plainTmpfsFlags = regexp.MustCompile(`^((r[ow]|(no)?exec|nosuid|nodev|noatime|(size|mode|uid|gid|nr_inodes)=\w+%?)(,|$))*$`)

// isPlainTmpfs reports whether the local driver's options make what --tmpfs makes.
func isPlainTmpfs(options map[string]string) bool {
	return options["type"] == "tmpfs" && options["device"] == "tmpfs" && plainTmpfsFlags.MatchString(options["o"]) &&
		!leavesOut([]string{"type", "device", "o"}, sortedKeys(options))
}

// driverOptions judges what the local driver hands to the host's mount call. Messages leave the
// flags out, as they can hold a password.
func (s *survey) driverOptions(flag string, options map[string]string, readOnly bool) {
	if isPlainTmpfs(options) {
		return
	}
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
