package host

import (
	"cmp"
	"net/http"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/container"

	"dockgate/engine"
	"dockgate/engine/daemon"
)

// maxGPUs bounds a request's count, for which the daemon builds a list of that length.
const maxGPUs = 1024

var (
	// Every container has these devices, and may make nodes for them. The rule spells the same ones by number.
	standardDevices    = []string{"/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"}
	standardDeviceRule = regexp.MustCompile(`^c (1:[35789]|5:0) [rwm]{1,3}$`)

	gpuDrivers = []string{"", "nvidia", "nvidia.cdi", "nvidia.runtime-hook", "amd"}
	// gpuName matches an index, a UUID, "all", or the CDI name of a GPU. Engine 29 and NVIDIA's
	// runtime take any other name with "=" in it for a CDI device, which can bring mounts and hooks.
	gpuName    = regexp.MustCompile(`^((nvidia|runtime\.nvidia|amd)\.com/gpu=)?[\w.:/-]*$`)
	gpuCDIName = regexp.MustCompile(`^(nvidia|amd)\.com/gpu=[\w.:-]+$`)
)

func (s *collector) devices(r *container.Resources) {
	for _, rule := range r.DeviceCgroupRules {
		s.when(!standardDeviceRule.MatchString(rule), Devices, "--device-cgroup-rule")
	}
	for _, device := range r.Devices {
		s.when(!slices.Contains(standardDevices, device.PathOnHost), Devices, "--device "+show(device.PathOnHost))
	}
	for _, request := range r.DeviceRequests {
		s.deviceRequest(request)
	}
}

func (s *collector) deviceRequest(request container.DeviceRequest) {
	names := strings.Join(request.DeviceIDs, ",")
	notGPU := func(name string) bool { return !gpuCDIName.MatchString(name) }
	switch {
	case request.Count > maxGPUs:
		s.ok(engine.Errorf(http.StatusBadRequest, "--gpus %d: a request may ask for at most %d", request.Count, maxGPUs))
	case slices.Contains(gpuDrivers, request.Driver) && names == "":
		s.privilege(gpus, "--gpus")
	case slices.Contains(gpuDrivers, request.Driver):
		s.privilege(forGPUs(names), "--gpus device="+show(names))
	case request.Driver == "cdi" && !slices.ContainsFunc(request.DeviceIDs, notGPU):
		s.privilege(gpus, "--device "+show(names))
	default:
		s.privilege(Devices, "--device "+show(names))
	}
}

// forGPUs returns the privilege for names, separated by commas, that are given in the place of GPUs.
func forGPUs(names string) *Privilege {
	for name := range strings.SplitSeq(names, ",") {
		if !gpuName.MatchString(strings.TrimSpace(name)) {
			return Devices
		}
	}
	return gpus
}

// gpuRuntime is a vendor's wrapper of runc, which gives a container the GPUs that its environment names.
type gpuRuntime struct {
	// vendor starts the runtime's name or its program's.
	vendor string
	// variable names the GPUs. An empty value, or "void", is none.
	variable string
}

var gpuRuntimes = []gpuRuntime{{"nvidia", "NVIDIA_VISIBLE_DEVICES"}, {"amd", "AMD_VISIBLE_DEVICES"}}

// findGPURuntime looks a runtime up by its name, where an empty one is the daemon's default.
func findGPURuntime(defaults daemon.Defaults, name string) (gpuRuntime, bool) {
	name = cmp.Or(name, defaults.DefaultRuntime)
	program := path.Base(defaults.Runtimes[name].Path)
	for _, known := range gpuRuntimes {
		if strings.HasPrefix(name, known.vendor) || strings.HasPrefix(program, known.vendor+"-") {
			return known, true
		}
	}
	return gpuRuntime{}, false
}

// runtime lets a container name the daemon's default, and plain runc where the default only adds GPUs to it.
func (s *collector) runtime(name string) {
	if name == "" {
		return
	}
	defaults := s.defaults()
	isRunc := func(name string) bool { return name == "runc" || name == "io.containerd.runc.v2" }
	_, wrapsRunc := findGPURuntime(defaults, "")
	if name == defaults.DefaultRuntime || isRunc(name) && (wrapsRunc || isRunc(defaults.DefaultRuntime)) {
		return
	}
	need := runtime.For("--runtime " + show(name))
	if _, ok := findGPURuntime(defaults, name); ok {
		need.instead = `Use --gpus in the place of --runtime: it needs only privileges "gpus".`
	}
	s.add(need)
}

// newEnvironment judges the environment that a new container would have. The image could change
// before the daemon reads it, but the start judges the container's own.
func (s *collector) newEnvironment(body *engine.ContainerCreate) {
	if mayUseEverything(s.ctx, s.call) {
		return
	}
	var image struct{ Config struct{ Env []string } }
	for _, ref := range s.call.Refs {
		if ref.Kind == engine.Image && ref.Typed == body.Image {
			s.decode(s.inspect(engine.Image, ref.Address), &image)
		}
	}
	overridden := map[string]bool{}
	for _, entry := range body.Env {
		key, _, _ := strings.Cut(entry, "=")
		overridden[key] = true
	}
	env := slices.Clone(body.Env)
	for _, entry := range image.Config.Env {
		key, _, _ := strings.Cut(entry, "=")
		if !overridden[key] {
			env = append(env, entry)
		}
	}
	s.environment(body.HostConfig.Runtime, env)
}

// environment judges the variables by which a container asks its runtime for GPUs.
func (s *collector) environment(runtimeName string, env []string) {
	if !slices.ContainsFunc(env, mayNameGPUs) {
		return
	}
	vendor, ok := findGPURuntime(s.defaults(), runtimeName)
	if !ok {
		return
	}
	ask := func(p *Privilege, flag string) {
		need := p.For(flag)
		need.instead = "To run without GPUs, set " + vendor.variable + "=void (-e)."
		s.add(need)
	}
	for _, entry := range env {
		key, value, _ := strings.Cut(entry, "=")
		selects := key == vendor.variable || strings.HasPrefix(key, swarmResourcePrefix)
		if selects && value != "" && value != "void" {
			ask(forGPUs(value), "the variable "+show(entry))
		}
	}
	// NVIDIA's runtime gives every GPU to an image that has a CUDA version and states no requirement.
	requires := sets(env, "NVIDIA_REQUIRE_CUDA") && !slices.Contains(env, "NVIDIA_REQUIRE_CUDA=")
	if vendor.vendor == "nvidia" && sets(env, "CUDA_VERSION") && !requires && !sets(env, vendor.variable) {
		ask(gpus, "the variable CUDA_VERSION, without "+vendor.variable+",")
	}
}

// A vendor's runtime can be set to read the GPUs from the variables that a Swarm sets for a task.
const swarmResourcePrefix = "DOCKER_RESOURCE_"

func mayNameGPUs(entry string) bool {
	key, _, _ := strings.Cut(entry, "=")
	return strings.HasSuffix(key, "_VISIBLE_DEVICES") || strings.HasPrefix(key, swarmResourcePrefix) || key == "CUDA_VERSION"
}

func sets(env []string, key string) bool {
	return slices.ContainsFunc(env, func(entry string) bool { return strings.HasPrefix(entry, key+"=") })
}

// taskEnvironment judges a service's, whose image the gateway cannot read: its nodes pull it.
func (s *collector) taskEnvironment(env []string) {
	s.environment("", env)
	vendor, ok := findGPURuntime(s.defaults(), "")
	if ok && !sets(env, vendor.variable) {
		need := gpus.For("a service whose image may set " + vendor.variable)
		need.instead = "To run without GPUs, set " + vendor.variable + "=void (--env)."
		s.add(need)
	}
}

// classicSteps judges the containers of a classic build. They run with the daemon's default
// runtime, and with any variable that the Dockerfile or a base image sets.
func (s *collector) classicSteps() {
	vendor, ok := findGPURuntime(s.defaults(), "")
	if ok {
		need := gpus.For("a classic build, whose steps may set " + vendor.variable + ",")
		need.instead = "Build with BuildKit, whose steps get no GPUs: docker buildx build."
		s.add(need)
	}
}
