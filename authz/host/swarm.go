package host

import (
	"slices"
	"strconv"
	"strings"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"
	"github.com/docker/docker/api/types/swarm"

	"dockgate/engine"
)

// service judges a service by the containers that it becomes, whose creation the gateway never sees.
func (s *collector) service(spec *swarm.ServiceSpec) {
	s.inService = true
	task := &spec.TaskTemplate
	s.when(task.PluginSpec != nil || task.Runtime == swarm.RuntimePlugin, plugins, "a plugin service")
	knownRuntime := slices.Contains([]swarm.RuntimeType{"", swarm.RuntimeContainer, swarm.RuntimePlugin}, task.Runtime)
	s.when(task.NetworkAttachmentSpec != nil || !knownRuntime, runtime, "TaskTemplate.Runtime")
	if task.PluginSpec != nil && s.pulls() {
		s.image("the plugin", task.PluginSpec.Remote)
	}
	if task.LogDriver != nil {
		s.logging(task.LogDriver.Name, task.LogDriver.Options)
	}
	if task.Resources != nil && task.Resources.Reservations != nil {
		s.when(len(task.Resources.Reservations.GenericResources) > 0, gpus, "--generic-resource")
	}
	for _, attachment := range attachments(spec) {
		s.endpointOptions(attachment.DriverOpts)
	}
	if spec.EndpointSpec != nil {
		for _, port := range spec.EndpointSpec.Ports {
			published := strconv.FormatUint(uint64(port.PublishedPort), 10)
			s.when(isLowPort(published), lowPorts, "-p "+published+":"+strconv.FormatUint(uint64(port.TargetPort), 10))
		}
	}
	if task.ContainerSpec != nil {
		s.task(task.ContainerSpec)
	}
}

// pulls reports whether the spec at hand is one that the request may put in force.
func (s *collector) pulls() bool { return s.holder == "" || s.rollsBack() }

func (s *collector) rollsBack() bool { return s.query("rollback") == "previous" }

func attachments(spec *swarm.ServiceSpec) []swarm.NetworkAttachmentConfig {
	return slices.Concat(spec.TaskTemplate.Networks, spec.Networks) //nolint:staticcheck // The daemon reads both below API 1.44.
}

func (s *collector) task(c *swarm.ContainerSpec) {
	if c.Image != "" && s.pulls() {
		s.image("the image", c.Image)
	}
	s.hostConfig(&container.HostConfig{
		Mounts: c.Mounts, CapAdd: c.CapabilityAdd, Sysctls: c.Sysctls, OomScoreAdj: int(c.OomScoreAdj),
		Resources: container.Resources{Ulimits: c.Ulimits},
	})
	s.taskEnvironment(c.Env)
	for _, m := range c.Mounts {
		if isTemplated(m) {
			s.never("--mount src="+show(m.Source), "a template is filled in on the node, where it could name any volume or path")
		}
	}
	if c.Privileges != nil {
		s.taskConfinement(c.Privileges)
	}
}

// taskConfinement takes every security module to be on, as the task may run on any node.
func (s *collector) taskConfinement(p *swarm.Privileges) {
	s.when(p.SELinuxContext != nil && *p.SELinuxContext != swarm.SELinuxContext{}, unconfined, "Privileges.SELinuxContext")
	s.when(p.CredentialSpec != nil && *p.CredentialSpec != swarm.CredentialSpec{}, unconfined, "--credential-spec")
	if p.Seccomp != nil {
		otherMode := p.Seccomp.Mode != "" && p.Seccomp.Mode != swarm.SeccompModeDefault
		s.when(otherMode || len(p.Seccomp.Profile) > 0, unconfined, "Privileges.Seccomp")
	}
	if p.AppArmor != nil {
		s.when(p.AppArmor.Mode != "" && p.AppArmor.Mode != swarm.AppArmorModeDefault, unconfined, "Privileges.AppArmor")
	}
}

func isTemplated(m mount.Mount) bool {
	templated := strings.Contains(m.Source, "{{")
	if m.VolumeOptions != nil && m.VolumeOptions.DriverConfig != nil {
		for _, value := range m.VolumeOptions.DriverConfig.Options {
			templated = templated || strings.Contains(value, "{{")
		}
	}
	return templated
}

// Whoever manages a Swarm runs what they like on its nodes, and its settings choose who may join.
func (s *collector) swarmSettings(command string, spec *engine.SwarmSpec) {
	s.privilege(swarmControl, command)
	if driver := spec.TaskDefaults.LogDriver; driver != nil {
		s.logging(driver.Name, driver.Options)
	}
}

func (s *collector) nodeUpdate(spec *swarm.NodeSpec) {
	if !strings.EqualFold(string(spec.Role), string(swarm.NodeRoleManager)) {
		return
	}
	var node struct{ Spec swarm.NodeSpec }
	object, err := s.call.Objects.Lookup(s.ctx, s.call.Target())
	if s.ok(err) && object != nil && s.decode(object.JSON, &node) {
		s.when(node.Spec.Role != swarm.NodeRoleManager, swarmControl, "docker node promote")
	}
}
