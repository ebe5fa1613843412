package integration

import (
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"testing"

	"dockgate/integration/testbed"
)

func TestCoreOptionsThatGiveNothingNeedNoGrant(t *testing.T) {
	t.Parallel()
	gate := testbed.SharedGateway(t)
	user := newTenant(t, gate, "alice")
	options := gate.Engine.Raw(t).Docker(t, "info", "--format", "{{.SecurityOptions}}")
	flags := `--device /dev/zero:/dev/spare --sysctl net.core.somaxconn=77 --sysctl kernel.msgmax=4321`
	if gate.Engine.RootID != 0 { // in a user namespace, a device can only be bound at its own path
		flags = strings.Replace(flags, ":/dev/spare", "", 1)
	}
	if gate.Engine.Remapped() {
		user.Refused(t, `privileges "host-userns", which is root`, "create", "--userns", "host", testbed.Image)
	} else {
		flags += " --userns host"
	}
	for module, option := range map[string]string{"selinux": "label=disable", "apparmor": "apparmor=unconfined"} {
		if strings.Contains(options, module) {
			user.Refused(t, `privileges "unconfined"`, "create", "--security-opt", option, testbed.Image)
		} else {
			flags += " --security-opt " + option
		}
	}
	if testbed.EngineVersion() != "20.10" {
		flags += " --security-opt seccomp=builtin --security-opt no-new-privileges=false"
	}
	web := user.Sleeper(t, strings.Fields("--network none "+flags)...)
	got := user.Docker(t, "exec", web, "sh", "-c", "cat /proc/sys/net/core/somaxconn /proc/sys/kernel/msgmax; grep Seccomp: /proc/1/status")
	wantLines(t, "the settings in the container", got, "77", "4321", "Seccomp:", "2")

	name := testbed.Name("loose")
	user.Refused(t, `privileges "unconfined"`, "create", "--name", name, "--security-opt", "seccomp=unconfined", testbed.Image)
	gate.Engine.NeverSaw(t, "POST", name)
}

func TestCoreAnOlderEnginesMasksBecomeThisEngines(t *testing.T) {
	t.Parallel()
	gate := testbed.SharedGateway(t)
	user := newTenant(t, gate, "alice")
	masksOf := func(name string) (masks []string) {
		testbed.Check(t, json.Unmarshal([]byte(user.Docker(t, "inspect", "--format", "{{json .HostConfig.MaskedPaths}}", name)), &masks))
		return masks
	}
	create := func(name, masks string) testbed.Reply {
		body := `{"Image":"` + testbed.Image + `","Cmd":["cat","/proc/mounts"],
			"HostConfig":{"NetworkMode":"none","MaskedPaths":[` + masks + `]}}`
		return user.Do(t, "POST", "/containers/create?name="+name, body)
	}
	const of2010 = `"/proc/asound","/proc/acpi","/proc/kcore","/proc/keys","/proc/latency_stats","/proc/timer_list",
		"/proc/timer_stats","/proc/sched_debug","/proc/scsi","/sys/firmware"`
	user.Docker(t, "create", "--name", "plain", "--network", "none", testbed.Image, "cat", "/proc/mounts")
	masked := func(name string) (paths []string) {
		for line := range strings.Lines(user.Docker(t, "start", "--attach", name)) {
			if path := strings.Fields(line)[1]; strings.HasPrefix(path, "/proc/") || strings.HasPrefix(path, "/sys/") {
				paths = append(paths, path)
			}
		}
		return paths
	}
	want := masked("plain")
	for name, masks := range map[string]string{"old": of2010, "more": `"/proc/cmdline",` + of2010} {
		if reply := create(name, masks); reply.Status != http.StatusCreated {
			t.Fatalf("%s: %v", name, reply)
		}
		got := masked(name)
		if slices.ContainsFunc(want, func(path string) bool { return !slices.Contains(got, path) }) ||
			slices.Contains(got, "/proc/cmdline") != (name == "more") {
			t.Errorf("%s covers %q with %q, and a plain container %q", name, got, masksOf(name), want)
		}
	}
	name := testbed.Name("bare")
	if reply := create(name, `"/proc/keys"`); reply.Status != http.StatusForbidden {
		t.Errorf("a list that no engine has: %v", reply)
	}
	gate.Engine.NeverSaw(t, "POST", name)
}
