package host

import (
	"cmp"
	"encoding/json"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/filters"
	"github.com/docker/docker/api/types/mount"
	"github.com/docker/docker/api/types/network"
	"github.com/docker/docker/api/types/swarm"

	"dockgate/authz"
	"dockgate/engine"
)

// A local network's ID has 64 hexadecimal digits, and a Swarm network's 25 letters and digits.
var startOfID = regexp.MustCompile(`^([0-9a-f]{1,63}|[0-9a-z]{1,24})$`)

// HelperPrefix starts the name of each container in which the gateway works on the host. Users' data
// passes through those, so they count as privileged, however little they hold.
const HelperPrefix = "dockgate-helper-"

func touchesAny(call *authz.Call) bool {
	return slices.ContainsFunc(call.Refs, func(ref *engine.Ref) bool { return ref.Touches })
}

// touched adds what the objects that the request touches hold already.
func (s *collector) touched() {
	var refs []*engine.Ref
	for _, ref := range s.call.Refs {
		switch {
		case !ref.Touches:
		case ref.Main && s.call.Recreates: // the create of its successor was judged instead
		case ref.Kind == engine.Network && engine.PredefinedNetwork(ref.Typed):
			s.when(ref.Typed == "host", HostNetwork, "--network host")
		case !ref.Borrowed: // which was granted by name, with whatever it holds
			refs = append(refs, ref)
		}
	}
	if len(refs) == 0 || s.err != nil || mayUseEverything(s.ctx, s.call) {
		return
	}
	for _, ref := range refs {
		object, err := s.call.Objects.Lookup(s.ctx, ref)
		if !s.ok(err) {
			return
		}
		if object == nil {
			continue
		}
		s.held(ref, object)
		if s.restartsRunning(object) {
			s.needs = slices.DeleteFunc(s.needs, func(need Need) bool { return !s.couldRedirect(need) })
		}
	}
}

// restartsRunning reports whether the call only restarts a container that runs now, which gives
// nobody anything new. For one that is stopped or paused, a restart is a start.
func (s *collector) restartsRunning(object *engine.Object) bool {
	var c struct {
		State struct{ Running, Paused bool }
	}
	return s.call.Route.Has(engine.Restarts) && s.decode(object.JSON, &c) && c.State.Running && !c.State.Paused
}

// couldRedirect reports whether need is a host path below a folder that the caller can write to. They
// could have replaced it with a symlink, which the daemon follows anew at a restart.
func (s *collector) couldRedirect(need Need) bool {
	if need.Resource != hostPaths && need.Resource != hostPathsReadOnly {
		return false
	}
	parent := Need{Resource: hostPaths, Name: path.Dir(need.Name)}
	answer := Ask(s.ctx, s.call.Checker, parent.question(s.call.User))
	return answer.Allowed() || answer.Err != nil
}

func (s *collector) held(ref *engine.Ref, object *engine.Object) {
	kind := ref.Kind
	if kind == engine.Exec {
		var exec struct{ ProcessConfig struct{ Privileged bool } }
		s.when(s.decode(object.Exec, &exec) && exec.ProcessConfig.Privileged, Privileged, "the exec (--privileged)")
		kind = engine.Container
	}
	s.holder = "the " + strings.TrimSuffix(string(kind), "s") + " " + strconv.Quote(ref.Name())
	switch kind {
	case engine.Container:
		s.heldByContainer(object.JSON)
	case engine.Volume:
		s.heldByVolume(object.JSON, !s.written[ref.Typed])
	case engine.Network:
		s.heldByNetwork(object.JSON)
		if s.inService {
			s.call.Objects.Pin(ref) // should it go, its name could be the start of a Swarm network's ID
		}
		s.lookalikes(ref.Address)
	case engine.Service:
		s.heldByService(object.JSON)
	}
	s.holder = ""
}

func (s *collector) decode(description json.RawMessage, into any) bool {
	return description != nil && s.ok(json.Unmarshal(description, into))
}

// inspect looks up an object that another one refers to. It returns nil if there is none.
func (s *collector) inspect(kind engine.Kind, name string) json.RawMessage {
	description, err := s.call.Daemon.Inspect(s.ctx, kind, name)
	if engine.IsNotFound(err) || !s.ok(err) {
		return nil
	}
	return description
}

func (s *collector) heldByContainer(description json.RawMessage) {
	var c struct {
		ID, Name        string
		State           struct{ Running bool }
		Config          struct{ Env []string }
		HostConfig      container.HostConfig
		Mounts          []container.MountPoint
		NetworkSettings struct {
			Networks map[string]*network.EndpointSettings
		}
	}
	if !s.decode(description, &c) || s.visited[c.ID] {
		return
	}
	s.visited = with(s.visited, c.ID)
	s.when(strings.HasPrefix(c.Name, "/"+HelperPrefix), Privileged, "one of dockgate's helpers")
	forgetDefaults(&c.HostConfig)
	forgetNamespaceCgroup(c.Name, &c.HostConfig)
	s.hostConfig(&c.HostConfig)
	s.environment(&c.HostConfig, c.Config.Env)
	for _, m := range c.Mounts {
		switch {
		case m.Type == mount.TypeVolume && !s.borrows(engine.Volume, m.Name):
			s.heldByVolume(s.inspect(engine.Volume, m.Name), !m.RW)
		case m.Type == mount.TypeBind && len(c.HostConfig.VolumesFrom) > 0 && !s.socket(m.Source): // it may be inherited
			flag := "a mount of " + show(m.Source)
			s.when(isShared(m.Propagation), mountPropagation, flag)
			s.hostPath(flag, pathNeed(m.Source, !m.RW))
		}
	}
	for _, name := range sortedKeys(c.NetworkSettings.Networks) {
		endpoint := cmp.Or(c.NetworkSettings.Networks[name], &network.EndpointSettings{})
		s.endpoint(endpoint)
		if !engine.PredefinedNetwork(name) {
			s.joined(cmp.Or(endpoint.NetworkID, name))
		}
	}
	s.shared(string(c.HostConfig.NetworkMode), c.State.Running, HostNetwork)
	s.shared(string(c.HostConfig.PidMode), c.State.Running, hostPID)
	s.shared(string(c.HostConfig.IpcMode), c.State.Running, hostIPC)
}

// joined judges a container's network by what the daemon will join: an endpoint's ID overrides its name.
func (s *collector) joined(address string) {
	if address == s.call.Objects.DefaultNetwork() { // which needs no grant
		return
	}
	var n struct{ Name string }
	description := s.inspect(engine.Network, address)
	if !s.decode(description, &n) || !s.borrows(engine.Network, n.Name) {
		s.heldByNetwork(description)
		s.lookalikes(address)
	}
}

// borrows reports whether the caller's namespace may use a host object that a container has. Even
// a grant on every name covers nothing that the namespace or the gateway made.
func (s *collector) borrows(kind engine.Kind, stored string) bool {
	return !strings.HasPrefix(stored, SubpathVolumePrefix) && s.call.Objects.Borrows(s.ctx, kind, stored)
}

// shared follows a mode "container:ID". A namespace can outlive its container, and nothing then
// tells whether it was the host's.
func (s *collector) shared(mode string, running bool, worst *Privilege) {
	if id, ok := strings.CutPrefix(mode, "container:"); ok {
		description := s.inspect(engine.Container, id)
		s.when(description == nil && running, worst, "a namespace of a removed container")
		s.heldByContainer(description)
	}
}

// forgetDefaults removes from an inspected container what the daemon may have filled in, which
// its creator needed no grant for.
func forgetDefaults(h *container.HostConfig) {
	h.CgroupnsMode = ""
	h.Ulimits = nil
	h.LogConfig.Config = nil
	h.SecurityOpt = slices.DeleteFunc(h.SecurityOpt, func(option string) bool {
		// Sharing a namespace copies the other container's SELinux label.
		part, _, _ := strings.Cut(option, ":")
		copied := option == "label=type:container_t" || slices.Contains([]string{"label=user", "label=role", "label=level"}, part)
		return copied && (h.PidMode.IsContainer() || h.IpcMode.IsContainer())
	})
	// A mount's options count only if it created the volume, so the volume itself is looked up.
	h.Mounts = slices.DeleteFunc(h.Mounts, func(m mount.Mount) bool { return m.Type == mount.TypeVolume })
}

func (s *collector) heldByVolume(description json.RawMessage, readOnly bool) {
	var v struct {
		Name, Driver string
		Options      map[string]string
	}
	if !s.decode(description, &v) {
		return
	}
	s.volumeDriver("volume driver", v.Driver)
	if strings.HasPrefix(v.Name, SubpathVolumePrefix) && v.Options["device"] != "" {
		s.hostPath("a mount below "+show(v.Options["device"]), pathNeed(v.Options["device"], readOnly))
	} else {
		s.driverOptions("volume option", v.Options, readOnly)
	}
}

func (s *collector) heldByNetwork(description json.RawMessage) {
	var n struct{ Driver string }
	if s.decode(description, &n) {
		s.networkDriver(n.Driver)
	}
}

// lookalikes adds the networks whose IDs start with a network's name. The daemon joins one of
// those if the named one has gone by the start, or is known only to the Swarm. It refuses to join
// the host's network that way.
func (s *collector) lookalikes(name string) {
	if !startOfID.MatchString(name) {
		return
	}
	var networks []struct{ ID, Name, Driver string }
	s.ok(s.call.Daemon.Get(s.ctx, "/networks", engine.FilterQuery(filters.NewArgs(filters.Arg("id", name))), &networks))
	for _, n := range networks {
		if strings.HasPrefix(n.ID, name) && n.Driver != "host" && !slices.Contains(safeNetworkDrivers, n.Driver) {
			s.privilege(networkOptions, strconv.Quote(name)+" is also the start of the ID of the network "+strconv.Quote(n.Name))
		}
	}
}

func (s *collector) heldByService(description json.RawMessage) {
	var service struct{ Spec, PreviousSpec *swarm.ServiceSpec }
	if !s.decode(description, &service) {
		return
	}
	s.heldBySpec(service.Spec)
	if s.rollsBack() {
		s.holder = "the previous spec of " + s.holder
		s.heldBySpec(service.PreviousSpec)
	}
}

func (s *collector) heldBySpec(spec *swarm.ServiceSpec) {
	if spec == nil {
		return
	}
	s.service(spec)
	for _, attachment := range attachments(spec) {
		s.heldByNetwork(s.inspect(engine.Network, attachment.Target))
	}
	if task := spec.TaskTemplate.ContainerSpec; task != nil {
		for _, m := range task.Mounts {
			if m.Type == mount.TypeVolume && m.Source != "" {
				s.heldByVolume(s.inspect(engine.Volume, m.Source), m.ReadOnly)
			}
		}
	}
}
