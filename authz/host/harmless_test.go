package host_test

import (
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/docker/docker/api/types/container"
)

func hostThatLists(version string, options ...string) map[string]string {
	list, _ := json.Marshal(options) // strings always encode
	return map[string]string{"/info": `{"DefaultRuntime":"runc","ServerVersion":"` + version + `","SecurityOptions":` + string(list) + `}`}
}

func TestAnOptionNeedsAGrantOnlyWhereItGivesSomething(t *testing.T) {
	const builtin, unconfined = "name=seccomp,profile=builtin", "privileges unconfined"
	plain := hostThatLists("28.5.2", builtin)
	strict := hostThatLists("28.5.2", "name=apparmor", "name=seccomp,profile=/etc/own.json", "name=selinux", "name=userns",
		"name=no-new-privileges")
	for _, c := range []struct{ hostConfig, onPlain, onStrict string }{
		{`"SecurityOpt":["label=disable"]`, "", unconfined},
		{`"SecurityOpt":["label:type:spc_t","disable"]`, "", unconfined},
		{`"SecurityOpt":["apparmor=unconfined"]`, "", unconfined},
		{`"SecurityOpt":["seccomp=builtin"]`, "", unconfined},
		{`"SecurityOpt":["no-new-privileges:0"]`, "", unconfined},
		{`"SecurityOpt":["no-new-privileges=T","writable-cgroups=0","apparmor=","seccomp="]`, "", ""},
		{`"SecurityOpt":["seccomp=unconfined"]`, unconfined, unconfined},
		{`"SecurityOpt":["seccomp:label=disable"]`, unconfined, unconfined},
		{`"SecurityOpt":["writable-cgroups=1"]`, unconfined, unconfined},
		{`"SecurityOpt":["next-year=false"]`, unconfined, unconfined},
		{`"Privileged":true,"SecurityOpt":["label=disable","seccomp=unconfined"]`, "privileges privileged", "privileges privileged"},
		{`"UsernsMode":"host"`, "", "privileges host-userns"},
		{`"IpcMode":"host"`, "privileges host-ipc", "privileges host-ipc, " + unconfined},
		{`"Binds":["/etc:/e:ro,z"]`, "hostpaths/readonly /etc", "hostpaths /etc"},
		{`"Runtime":"io.containerd.runc.v2"`, "", ""},
	} {
		needs(t, create(c.hostConfig), plain, c.onPlain)
		needs(t, create(c.hostConfig), strict, c.onStrict)
	}
	needs(t, create(`"SecurityOpt":["seccomp=unconfined"]`), hostThatLists("28.5.2", "name=seccomp,profile=unconfined"), "")
	needs(t, create(`"SecurityOpt":["no-new-privileges=false"]`), hostThatLists("20.10.24", "name=seccomp,profile=default"), unconfined)
	needs(t, create(`"OomKillDisable":true`), map[string]string{"/info": `{"CgroupVersion":"2"}`}, "")
	// A task may run on a node that has SELinux.
	needs(t, "POST /services/create {"+task(`"Privileges":{"SELinuxContext":{"Disable":true}}`)+"}", plain, unconfined)
}

func TestWhatStaysInsideTheContainerNeedsNoGrant(t *testing.T) {
	const sysctls = "privileges sysctls"
	for hostConfig, want := range map[string]string{
		`"Sysctls":{"net.core.somaxconn":"1024","net/ipv4/ip_forward":"1","net.ipv6.conf.all.disable_ipv6":"0"}`: "",
		`"Sysctls":{"kernel.shmmax":"1","kernel.sem":"1 1 1 1","fs.mqueue.msg_max":"1","kernel.domainname":"a"}`: "",
		`"Sysctls":{"kernel.shmmax":"1"},"IpcMode":"container:c"`:                                                sysctls,
		`"Sysctls":{"kernel.domainname":"a"},"UTSMode":"host"`:                                                   "privileges host-uts, " + sysctls,
		`"Sysctls":{"net.ipv4.ip_forward":"1"},"NetworkMode":"host"`:                                             "privileges host-network, " + sysctls,
		`"Sysctls":{"net/../kernel/core_pattern":"x"}`:                                                           sysctls,
		`"Sysctls":{"net.ipv4.ipfrag_high_thresh":"1"}`:                                                          sysctls,
		`"Sysctls":{"vm.max_map_count":"1"}`:                                                                     sysctls,

		`"Devices":[{"PathOnHost":"/dev/urandom"}],"DeviceCgroupRules":["c 1:3 mr"]`: "",
		`"Devices":[{"PathOnHost":"/dev/null/../mem"}]`:                              "privileges devices",
		`"DeviceCgroupRules":["c 1:1 rwm"]`:                                          "privileges devices",
		`"Ulimits":[{"Name":"nice","Soft":20,"Hard":20}]`:                            "",
		`"Ulimits":[{"Name":"nice","Soft":20,"Hard":-1}]`:                            "privileges priority",

		volumeMount(`"Options":{"type":"tmpfs","device":"tmpfs","o":"size=100m,uid=1000"}`): "privileges volume-options",
		volumeMount(`"Options":{"type":"tmpfs","device":"tmpfs","o":"size=1m,remount"}`):    "privileges volume-options",
	} {
		needs(t, create(hostConfig), nil, want)
	}
	const network = `POST /networks/create {"Options":{"com.docker.network.bridge.`
	needs(t, network+`host_binding_ipv4":"127.0.0.1","com.docker.network.bridge.gateway_mode_ipv4":"nat"}}`, nil, "")
	needs(t, network+`gateway_mode_ipv4":"nat-unprotected"}}`, nil, "privileges network-options")
	const endpoint = `POST /networks/back/connect {"EndpointConfig":{"DriverOpts":{"com.docker.network.endpoint.sysctls":`
	needs(t, endpoint+`"net.ipv4.conf.IFNAME.log_martians=1,net.ipv6.conf.IFNAME.disable_ipv6=0"}}}`, onHost, "")
}

func TestAnotherEnginesMasksUnmaskNothing(t *testing.T) {
	masks := func(hostConfig string, grants granted) []string {
		t.Helper()
		o := check(t, create(hostConfig), grants, &fakeDaemon{objects: map[string]string{"/info": `{"NCPU":2}`}})
		_, data, err := o.sent(t.Context())
		var body container.CreateRequest
		if o.err != nil || err != nil || json.Unmarshal(data, &body) != nil || len(o.refused()) > 0 {
			t.Fatalf("%v, %v, %s", o.err, err, data)
		}
		return body.HostConfig.MaskedPaths
	}
	if got := masks(dockerMasks, nil); got != nil {
		t.Errorf("the daemon is not left to fill in its own: %q", got)
	}
	got := masks(strings.Replace(dockerMasks, `[`, `["/dev",`, 1), nil)
	if !slices.Contains(got, "/proc/interrupts") || !slices.Contains(got, "/sys/devices/system/cpu/cpu1/thermal_throttle") ||
		slices.Index(got, "/dev") != len(got)-1 {
		t.Errorf("with a path of the caller's: %q", got)
	}
	if got := masks(dockerMasks, granted{"privileges unconfined"}); len(got) != 10 {
		t.Errorf("a holder of unconfined does not get their own list: %q", got)
	}
	needs(t, create(strings.Replace(dockerMasks, `"/proc/kcore",`, "", 1)), nil, "privileges unconfined")
}

func TestGPUsGiveNoOtherDevice(t *testing.T) {
	const devices = "privileges devices"
	for request, want := range map[string]string{
		`{"DeviceIDs":["0","GPU-3a23c669-1f69","1:0"]}`: "gpus 0, gpus 1:0, gpus GPU-3a23c669-1f69",
		`{"Count":2}`:             "gpus 0, gpus 1",
		`{"Count":0}`:             "gpus all",
		`{"DeviceIDs":["1,ALL"]}`: "gpus 1, gpus all",
		`{"Driver":"nvidia.cdi","DeviceIDs":["nvidia.com/gpu=0"]}`:             "gpus 0",
		`{"Driver":"cdi","DeviceIDs":["nvidia.com/gpu=all"]}`:                  "gpus all",
		`{"DeviceIDs":["vendor.example/class=x"]}`:                             devices,
		`{"Driver":"amd","DeviceIDs":["0,vendor.example/class=x"]}`:            "gpus 0, " + devices,
		`{"Driver":"nvidia","DeviceIDs":["management.nvidia.com/gpu=all"]}`:    devices,
		`{"Driver":"cdi","DeviceIDs":["nvidia.com/gpu=0","a.example/disk=x"]}`: devices,
	} {
		needs(t, create(`"DeviceRequests":[`+request+`]`), nil, want)
	}
	for _, wider := range []string{"gpus all", "privileges gpus", devices} {
		if o := check(t, create(`"DeviceRequests":[{"Count":2}]`), granted{wider}, &fakeDaemon{}); o.err != nil {
			t.Errorf("%s does not cover each GPU: %v", wider, o.err)
		}
	}
	needs(t, `POST /containers/create {"Image":"app","Env":["DOCKER_RESOURCE_GPU=1"],"HostConfig":{"DeviceRequests":[{"Count":1}]}}`, nil, "gpus 0, gpus 1")
	wantError(t, check(t, create(`"DeviceRequests":[{"Count":2000000000}]`), granted{devices}, &fakeDaemon{}).err, http.StatusBadRequest, "at most")
}

func TestVariablesThatAGPURuntimeObeysNeedTheGrant(t *testing.T) {
	const gpus, first, all = "privileges gpus", "gpus 0", "gpus all"
	objects := map[string]string{
		"/images/cuda/json":   `{"Config":{"Env":["NVIDIA_VISIBLE_DEVICES=all"]}}`,
		"/images/legacy/json": `{"Config":{"Env":["CUDA_VERSION=8.0"]}}`,
		"/containers/c/json":  `{"Id":"c","Config":{"Env":["NVIDIA_VISIBLE_DEVICES=0"]}}`,
	}
	const create = "POST /containers/create "
	for request, want := range map[string]string{
		create + `{"Image":"app"}`:                                                      "",
		create + `{"Image":"app","Env":["NVIDIA_VISIBLE_DEVICES=0"]}`:                   first,
		create + `{"Image":"app","Env":["DOCKER_RESOURCE_GPU=0"]}`:                      first,
		create + `{"Image":"app","Env":["NVIDIA_VISIBLE_DEVICES=0,a.example/b=c"]}`:     "gpus 0, privileges devices",
		create + `{"Image":"cuda"}`:                                                     all,
		create + `{"Image":"cuda","Env":["NVIDIA_VISIBLE_DEVICES=void"]}`:               "",
		create + `{"Image":"cuda","Env":["NVIDIA_VISIBLE_DEVICES"]}`:                    "",
		create + `{"Image":"cuda","HostConfig":{"Runtime":"runc"}}`:                     "",
		create + `{"Image":"legacy"}`:                                                   all,
		create + `{"Image":"legacy","Env":["NVIDIA_VISIBLE_DEVICES"]}`:                  all,
		create + `{"Image":"legacy","Env":["NVIDIA_VISIBLE_DEVICES="]}`:                 "",
		"POST /containers/c/start":                                                      first,
		"POST /build":                                                                   gpus,
		"POST /build?version=2":                                                         "",
		"POST /services/create {" + task(``) + "}":                                      gpus,
		"POST /services/create {" + task(`"Env":["NVIDIA_VISIBLE_DEVICES=void"]`) + "}": "",
	} {
		objects["/info"] = `{"DefaultRuntime":"house","Runtimes":{"house":{"path":"/usr/bin/nvidia-container-runtime"}}}`
		needs(t, request, objects, want)
		objects["/info"] = `{"DefaultRuntime":"runc","Runtimes":{"nvidia":{}}}`
		needs(t, request, objects, "")
	}
	needs(t, create+`{"Image":"cuda","HostConfig":{"Runtime":"nvidia"}}`, objects, "privileges runtime, "+all)
}
