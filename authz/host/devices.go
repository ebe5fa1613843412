package host

import (
	"cmp"
	"context"
	"net/http"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/docker/docker/api/types/container"

	"dockgate/authz"
	"dockgate/engine"
	"dockgate/engine/daemon"
)

const (
	// GPUs is the resource whose use gives a container one device. The privilege of that name covers them all.
	GPUs = "gpus"
	// AllGPUs is the name that stands for each.
	AllGPUs = "all"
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
	gpuName    = regexp.MustCompile(`^(?:(?:nvidia|runtime\.nvidia|amd)\.com/gpu=)?([\w.:/-]*)$`)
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
		s.gpus("--gpus", firstGPUs(request.Count), "Name the devices that you may use, as with --gpus device=0.")
	case slices.Contains(gpuDrivers, request.Driver):
		s.gpus("--gpus device="+show(names), names, "")
	case request.Driver == "cdi" && !slices.ContainsFunc(request.DeviceIDs, notGPU):
		s.gpus("--device "+show(names), names, "")
	default:
		s.privilege(Devices, "--device "+show(names))
	}
}

// firstGPUs names the devices that the daemon gives for a count. For a count of zero, older engines
// leave the choice to the container's environment.
func firstGPUs(count int) string {
	if count <= 0 {
		return AllGPUs
	}
	names := make([]string, count)
	for i := range names {
		names[i] = strconv.Itoa(i)
	}
	return strings.Join(names, ",")
}

// gpus adds the needs for names, separated by commas, that are given in the place of GPUs.
func (s *collector) gpus(flag, names, instead string) {
	for typed := range strings.SplitSeq(names, ",") {
		need := Devices.For(flag)
		if name, isGPU := GPUName(typed); isGPU {
			need = Need{Flag: flag, Resource: GPUs, Name: show(name)}
		}
		need.instead = instead
		s.add(need)
	}
}

// GPUName returns the name by which a GPU is granted and counted: its index or UUID, or [AllGPUs].
// It reports false, with the text as it is, for another kind of device.
func GPUName(typed string) (name string, isGPU bool) {
	match := gpuName.FindStringSubmatch(strings.TrimSpace(typed))
	switch {
	case match == nil:
		return typed, false
	case match[1] == "" || strings.EqualFold(match[1], AllGPUs):
		return AllGPUs, true
	}
	return match[1], true
}

// GPUsOf lists the GPUs that a container gets when it starts.
func GPUsOf(ctx context.Context, lookups *daemon.Client, config *container.HostConfig, env []string) (names []string, err error) {
	s := &collector{ctx: ctx, call: &authz.Call{Daemon: lookups}}
	s.devices(&config.Resources)
	s.environment(config, env)
	for _, need := range s.needs {
		if need.Resource == GPUs && need.Name != "none" { // which is the driver without a device
			names = appendNew(names, need.Name)
		}
	}
	return names, s.err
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
		need.instead = `Use --gpus in the place of --runtime: it needs only a grant of the GPUs.`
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
		switch {
		case ref.Kind != engine.Image || ref.Typed != body.Image:
		case ref.Object != nil:
			s.decode(ref.Object.JSON, &image)
		default:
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
	s.environment(&body.HostConfig, env)
}

// environment judges the variables by which a container asks its runtime for GPUs.
func (s *collector) environment(config *container.HostConfig, env []string) {
	if !slices.ContainsFunc(env, mayNameGPUs) {
		return
	}
	vendor, wrapped := findGPURuntime(s.defaults(), config.Runtime)
	if !wrapped && len(config.DeviceRequests) == 0 { // for which the daemon runs the vendor's hook
		return
	}
	var instead string
	if wrapped {
		instead = "Set " + vendor.variable + " (-e) to the devices that you may use, or to void for none."
	}
	for _, entry := range env {
		key, value, _ := strings.Cut(entry, "=")
		selects := wrapped && key == vendor.variable || strings.HasPrefix(key, swarmResourcePrefix)
		if selects && value != "" && value != "void" {
			s.gpus("the variable "+show(entry), value, instead)
		}
	}
	// NVIDIA's runtime gives every GPU to an image that has a CUDA version and states no requirement.
	requires := sets(env, "NVIDIA_REQUIRE_CUDA") && !slices.Contains(env, "NVIDIA_REQUIRE_CUDA=")
	if vendor.vendor == "nvidia" && sets(env, "CUDA_VERSION") && !requires && !sets(env, vendor.variable) {
		s.gpus("the variable CUDA_VERSION, without "+vendor.variable+",", AllGPUs, instead)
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
	s.environment(&container.HostConfig{}, env)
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
