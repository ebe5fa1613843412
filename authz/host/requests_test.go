package host_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"dockgate/authz"
	"dockgate/authz/host"
)

func task(containerSpec string) string {
	return `"TaskTemplate":{"ContainerSpec":{` + containerSpec + `}}`
}

func volumeMount(driverConfig string) string {
	return `"Mounts":[{"Type":"volume","Source":"v","Target":"/v","VolumeOptions":{"DriverConfig":{` + driverConfig + `}}}]`
}

// onlyInServices stands in the place of a setting that a container cannot say.
const onlyInServices = `"Init":true`

// settings are spelled for a HostConfig and for a ServiceSpec. A service of "=" has the same
// spelling in its ContainerSpec; none means that a service cannot say it.
var settings = []struct{ needs, container, service string }{
	{"privileges privileged", `"Privileged":true`, ""},
	{"privileges privileged", `"privileged":true`, ""},
	{"privileges host-network", `"NetworkMode":"host"`, `"TaskTemplate":{"Networks":[{"Target":"host"}]}`},
	{"privileges host-network", `"NetworkMode":"hostid"`, `"Networks":[{"Target":"hostid"}]`},
	{"privileges network-options", `"NetworkMode":"lan"`, `"TaskTemplate":{"Networks":[{"Target":"lan"}]}`},
	{"privileges host-pid", `"PidMode":"host"`, ""},
	{"privileges host-ipc", `"IpcMode":"host"`, ""},
	{"privileges host-uts", `"UTSMode":"host"`, ""},
	{"privileges host-userns", `"UsernsMode":"host"`, ""},
	{"privileges host-cgroups", `"CgroupnsMode":"host"`, ""},
	{"privileges host-cgroups", `"CgroupParent":"/"`, ""},
	{"privileges unconfined", `"SecurityOpt":["seccomp=unconfined"]`, task(`"Privileges":{"Seccomp":{"Mode":"unconfined"}}`)},
	{"privileges unconfined", `"SecurityOpt":["seccomp:{}"]`, task(`"Privileges":{"Seccomp":{"Profile":"e30="}}`)},
	{"privileges unconfined", `"SecurityOpt":["apparmor=unconfined"]`, task(`"Privileges":{"AppArmor":{"Mode":"disabled"}}`)},
	{"privileges unconfined", `"SecurityOpt":["disable"]`, task(`"Privileges":{"SELinuxContext":{"Disable":true}}`)},
	{"privileges unconfined", `"SecurityOpt":["credentialspec=file://x"]`, task(`"Privileges":{"CredentialSpec":{"File":"x"}}`)},
	{"privileges unconfined", `"SecurityOpt":["no-new-privileges=false"]`, ""},
	{"privileges unconfined", `"SecurityOpt":["writable-cgroups"]`, ""},
	{"privileges unconfined", `"MaskedPaths":[]`, ""},
	{"privileges unconfined", `"ReadonlyPaths":["/proc/bus"]`, ""},
	{"privileges devices", `"Devices":[{"PathOnHost":"/dev/sda"}]`, ""},
	{"privileges devices", `"DeviceCgroupRules":["b 8:* rmw"]`, ""},
	{"privileges devices", `"DeviceRequests":[{"Driver":"cdi","DeviceIDs":["a/b=c"]}]`, ""},
	{"gpus all", `"DeviceRequests":[{"Count":-1}]`, ""},
	{"privileges gpus", onlyInServices, `"TaskTemplate":{"Resources":{"Reservations":{"GenericResources":[{"DiscreteResourceSpec":{"Kind":"gpu","Value":1}}]}}}`},
	{"privileges runtime", `"Runtime":"other"`, `"TaskTemplate":{"Runtime":"attachment"}`},
	{"privileges runtime", `"Annotations":{"a":"b"}`, `"TaskTemplate":{"NetworkAttachmentSpec":{"ContainerID":"c"}}`},
	{"privileges sysctls", `"Sysctls":{"net.netfilter.nf_conntrack_max":"1"}`, "="},
	{"privileges priority", `"OomScoreAdj":-1`, "="},
	{"privileges priority", `"Ulimits":[{},{"Name":"rtprio","Hard":99}]`, "="},
	{"privileges priority", `"OomKillDisable":true`, ""},
	{"privileges priority", `"CpuRealtimeRuntime":1`, ""},
	{"privileges priority", `"CpuRealtimePeriod":1`, ""},
	{"privileges log-driver", `"LogConfig":{"Type":"syslog"}`, `"TaskTemplate":{"LogDriver":{"Name":"syslog"}}`},
	{"privileges log-driver", `"LogConfig":{"Config":{"syslog-address":"x"}}`, `"TaskTemplate":{"LogDriver":{"Options":{"syslog-address":"x"}}}`},
	{"privileges low-ports", `"PortBindings":{"80/tcp":[{"HostPort":"1023"}]}`, `"EndpointSpec":{"Ports":[{"PublishedPort":1023}]}`},
	{"privileges low-ports", `"PortBindings":{"80/tcp":[{"HostPort":"0-2000"}]}`, `"EndpointSpec":{"Ports":[{"PublishedPort":65616}]}`},
	{"privileges low-ports", `"PortBindings":{"80/tcp":[{"HostPort":"00080"}]}`, ""},
	{"capabilities SYS_ADMIN", `"CapAdd":["cap_sys_admin"],"CapDrop":["ALL"]`, task(`"CapabilityAdd":["CAP_SYS_ADMIN"]`)},
	{"capabilities ALL", `"CapAdd":"all"`, task(`"CapabilityAdd":["ALL"]`)},
	{"hostpaths /etc", `"Binds":["/srv/../etc/:/e"]`, ""},
	{"hostpaths /etc", `"Binds":["/etc:/e:ro,Z"]`, ""},
	{"hostpaths /etc", `"Binds":["/etc:/e:ro,rslave"]`, ""},
	{"hostpaths /etc", `"Binds":["/etc:/e:ro,rw"]`, ""},
	{"hostpaths/readonly /etc", `"Binds":["/etc:/e:ro"]`, ""},
	{"hostpaths /etc", `"Mounts":[{"Type":"bind","Source":"/etc","Target":"/e"}]`, "="},
	{"hostpaths/readonly /etc", `"Mounts":[{"Type":"bind","Source":"/etc","ReadOnly":true}]`, "="},
	{"hostpaths /etc", `"Mounts":[{"Type":"bind","Source":"/etc","ReadOnly":true,"BindOptions":{"ReadOnlyNonRecursive":true}}]`, "="},
	{"hostpaths /etc, privileges mount-propagation", `"Mounts":[{"Type":"bind","Source":"/etc","BindOptions":{"Propagation":"RSHARED"}}]`, "="},
	{"hostpaths /etc, privileges mount-propagation", `"Binds":["/etc:/e:shared"]`, ""},
	{"hostpaths /", `"Mounts":[{"Type":"BIND","Source":"/etc"}]`, "="},
	{"hostpaths /", `"Mounts":[{"Source":"/etc"}]`, "="},
	{"hostpaths /", `"Mounts":[{"Type":"bind","Source":"\\etc"}]`, "="},
	{"hostpaths /etc", volumeMount(`"Options":{"type":"none","o":"bind,ro","device":"/etc"}`), "="},
	{"hostpaths /", volumeMount(`"Options":{"type":"none","o":"bind","device":"/srv/link/.."}`), "="},
	{"hostpaths /etc, privileges volume-options", volumeMount(`"Options":{"type":"none","o":"bind,shared","device":"/etc"}`), "="},
	{"privileges volume-options", volumeMount(`"Options":{"type":"ext4","device":"/dev/sda1"}`), "="},
	{"privileges volume-options", volumeMount(`"Name":"plugin"`), "="},
	{"privileges volume-options", `"Mounts":[{"Type":"cluster","Source":"v"}]`, "="},
	{"privileges volume-options", `"Mounts":[{"Type":"volume","Source":"nfs"}]`, "="},
	{"privileges volume-options", `"VolumeDriver":"plugin"`, ""},
	{"privileges volume-options", `"Tmpfs":{"/t":"rbind"}`, ""},
	{"hostpaths /etc", `"Binds":["etc:/a:ro","etc:/b"]`, ""},
	{"hostpaths /etc", `"Mounts":[{"Type":"volume","Source":"etc","ReadOnly":true}]`, "="},
	{"hostpaths/readonly /etc", `"Mounts":[{"Type":"volume","Source":"etc-ro","ReadOnly":true}]`, "="},
	{"hostpaths /etc", `"Binds":["etc-ro:/a:ro","etc-ro:/b"]`, ""},
	{"hostpaths /", `"Mounts":[{"Type":"volume","Source":"dockgate-hostpath-00"}]`, "="},
	{"hostpaths /", `"Binds":["dockgate-hostpath-00:/x"]`, ""},
	{"privileges unknown-fields", `"NextYear":{"On":true}`, "="},

	{"", `"Privileged":false,"MaskedPaths":null,"NextYear":null`, ""},
	{"", `"Runtime":"runc","LogConfig":{"Type":"local","Config":{"max-size":"1m"}}`, `"TaskTemplate":{"Runtime":"container","LogDriver":{"Name":"json-file"}}`},
	{"", `"CapAdd":["net_bind_service"],"CapDrop":["ALL"]`, task(`"CapabilityAdd":["CAP_CHOWN"]`)},
	{"", `"SecurityOpt":["no-new-privileges:true"]`, task(`"Privileges":{"NoNewPrivileges":true,"Seccomp":{"Mode":"default"},"AppArmor":{},"SELinuxContext":{}}`)},
	{"", `"PortBindings":{"80/tcp":[{"HostPort":"1024"},{"HostPort":""},{"HostPort":"0"},{"HostPort":"8000-8010"}]}`, `"EndpointSpec":{"Ports":[{"TargetPort":80},{"PublishedPort":1024}]}`},
	{"", `"Sysctls":{"net.ipv4.ip_unprivileged_port_start":"0"},"OomScoreAdj":500,"Ulimits":[{"Name":"memlock","Soft":-1,"Hard":-1}]`, "="},
	{"", `"Mounts":[{"Type":"tmpfs","Target":"/t"},{"Type":"volume","Source":"data"},{"Type":"volume","Target":"/anonymous"}]`, "="},
	{"", `"Binds":["data:/d","/anonymous"],"Tmpfs":{"/t":"rw,exec,size=1m"},"NetworkMode":"back","IpcMode":"shareable","CgroupnsMode":"private"`, `"TaskTemplate":{"Networks":[{"Target":"back"}]}`},
}

var onHost = map[string]string{
	"/networks/back":   `{"Id":"1","Name":"back","Driver":"bridge"}`,
	"/networks/lan":    `{"Id":"2","Name":"lan","Driver":"macvlan"}`,
	"/networks/hostid": `{"Id":"hostid","Name":"host","Driver":"host"}`,
	"/volumes/data":    `{"Name":"data","Driver":"local"}`,
	"/volumes/etc":     `{"Name":"etc","Driver":"local","Options":{"type":"none","o":"bind","device":"/etc"}}`,
	"/volumes/etc-ro":  `{"Name":"etc-ro","Driver":"local","Options":{"type":"none","o":"bind,ro","device":"/etc"}}`,
	"/networks":        `[{"Id":"db01","Name":"lan","Driver":"macvlan"},{"Id":"xy01","Name":"wide","Driver":"macvlan"},{"Id":"fe01","Name":"host","Driver":"host"}]`,
	"/networks/db":     `{"Id":"3","Name":"db","Driver":"overlay"}`,
	"/networks/xy":     `{"Id":"5","Name":"xy","Driver":"overlay"}`,
	"/networks/fe":     `{"Id":"4","Name":"fe","Driver":"bridge"}`,
	"/volumes/nfs":     `{"Name":"nfs","Driver":"local","Options":{"type":"nfs","o":"addr=h,password=hunter2","device":":/x"}}`,
	"/services/web":    `{"ID":"1","Spec":{"Name":"web"}}`,
	"/nodes/worker":    `{"ID":"1","Spec":{"Role":"worker"}}`,
	"/nodes/manager":   `{"ID":"2","Spec":{"Role":"manager"}}`,
}

func TestSettingsAreJudgedAlikeOnContainersAndServices(t *testing.T) {
	for _, setting := range settings {
		if setting.container != onlyInServices {
			needs(t, create(setting.container), onHost, setting.needs)
		}
		if setting.service == "=" {
			setting.service = task(setting.container)
		}
		if setting.service != "" {
			needs(t, "POST /services/create {"+setting.service+"}", onHost, setting.needs)
			needs(t, "POST /services/web/update {"+setting.service+"}", onHost, setting.needs)
		}
	}
}

var requests = []struct{ needs, request string }{
	{"", `POST /containers/create {"Env":["NVIDIA_VISIBLE_DEVICES=all"]}`},
	{"privileges priority", `POST /containers/c/update {"CpuRealtimeRuntime":5}`},
	{"privileges privileged", `POST /containers/c/exec {"Privileged":true}`},
	{"privileges host-network", `POST /containers/create {"NetworkingConfig":{"EndpointsConfig":{"host":null}}}`},
	{"privileges network-options", `POST /containers/create {"NetworkingConfig":{"EndpointsConfig":{"back":{"NetworkID":"lan"}}}}`},
	{"privileges sysctls", `POST /containers/create {"NetworkingConfig":{"EndpointsConfig":{"back":{"DriverOpts":{"com.docker.network.endpoint.sysctls":"a=1"}}}}}`},
	{"privileges network-options", `POST /networks/back/connect {"EndpointConfig":{"DriverOpts":{"a":"b"}}}`},
	{"privileges network-options", `POST /networks/lan/connect {}`},
	{"privileges network-options", `POST /networks/db/connect {}`},
	{"privileges network-options", `POST /networks/xy/connect {}`},
	{"", `POST /networks/fe/connect {}`},
	{"privileges network-options", `POST /services/create {"TaskTemplate":{"Networks":[{"DriverOpts":{"a":"b"}}]}}`},

	{"", `GET /containers/c/top`},
	{"", `GET /containers/c/top?ps_args=aux+--sort=-%25cpu`},
	{"", `GET /containers/c/top?ps_args=-e+-o+user,pid,lstart,args`},
	{"privileges host-pid", `GET /containers/c/top?ps_args=-eo+lstart,pid`},
	{"privileges host-pid", `GET /containers/c/top?ps_args=-eoppid=PID`},
	{"privileges host-pid", `GET /containers/c/top?ps_args=axh`},
	{"privileges host-pid", `GET /containers/c/top?ps_args=-e+--format+lstart,pid`},

	{"privileges checkpoint-dir", `POST /containers/c/checkpoints {"CheckpointDir":"/x"}`},
	{"privileges checkpoint-dir", `POST /containers/c/checkpoints {"CheckpointID":".."}`},
	{"privileges checkpoint-dir", `POST /containers/c/start?checkpoint=../../x`},
	{"privileges checkpoint-dir", `POST /containers/c/start?checkpoint=a&checkpoint-dir=/x`},
	{"privileges checkpoint-dir", `GET /containers/c/checkpoints?dir=/x`},
	{"privileges checkpoint-dir", `DELETE /containers/c/checkpoints/a?dir=/x`},
	{"", `POST /containers/c/start?checkpoint=a`},

	{"hostpaths /etc", `POST /volumes/create {"DriverOpts":{"type":"none","o":"bind","device":"/etc/"}}`},
	{"hostpaths/readonly /etc", `POST /volumes/create {"DriverOpts":{"type":"none","o":"bind,ro","device":"/etc"}}`},
	{"hostpaths /etc", `POST /volumes/create {"DriverOpts":{"type":"none","o":"bind,ro,rw","device":"/etc"}}`},
	{"hostpaths /etc", `POST /volumes/create {"DriverOpts":{"type":"none","o":"rbind,ro","device":"/etc"}}`},
	{"hostpaths /", `POST /volumes/create {"Name":"dockgate-hostpath-00"}`},
	{"privileges volume-options", `POST /volumes/create {"Driver":"plugin"}`},
	{"privileges volume-options", `POST /volumes/create {"ClusterVolumeSpec":{"Group":"g"}}`},
	{"privileges volume-options", `PUT /volumes/data {"Spec":{"Group":"g"}}`},
	{"", `POST /volumes/create {"Driver":"local","DriverOpts":{"size":"1g"}}`},

	{"privileges network-options", `POST /networks/create {"Driver":"macvlan"}`},
	{"privileges network-options", `POST /networks/create {"Options":{"com.docker.network.bridge.name":"br0"}}`},
	{"privileges network-options", `POST /networks/create {"IPAM":{"Config":[{"Subnet":"10.0.0.0/8"}]}}`},
	{"privileges network-options", `POST /networks/create {"IPAM":{"Driver":"plugin"}}`},
	{"privileges network-options", `POST /networks/create {"IPAM":{"Options":{"a":"b"}}}`},
	{"privileges network-options", `POST /networks/create {"IPAM":{"Config":[{"IPRange":"10.0.0.0/8"}]}}`},
	{"privileges network-options", `POST /networks/create {"IPAM":{"Config":[{"Gateway":"10.0.0.1"}]}}`},
	{"privileges network-options", `POST /networks/create {"IPAM":{"Config":[{"AuxiliaryAddresses":{"a":"10.0.0.2"}}]}}`},
	{"privileges network-options", `POST /networks/create {"Ingress":true}`},
	{"privileges network-options", `POST /networks/create {"ConfigOnly":true}`},
	{"privileges network-options", `POST /networks/create {"ConfigFrom":{"Network":"back"}}`},
	{"", `POST /networks/create {"Driver":"overlay","Internal":true,"Options":{"com.docker.network.driver.mtu":"1400"},"IPAM":{"Config":[{}]}}`},

	{"registries docker.io", `POST /images/create?fromImage=busybox&tag=1`},
	{"registries ghcr.io", `POST /images/GHCR.io/a/b/push`},
	{"registries localhost:5000, privileges local-registry", `GET /distribution/localhost:5000/a/json`},
	{"registries docker.io", `GET /images/search?term=team/app`},
	{"registries 127.0.0.1:80, privileges local-registry", `GET /images/search?term=a@127.0.0.1:80/x`},
	{"registries docker.io", `POST /auth {"serveraddress":"https://index.docker.io/v1/"}`},
	{"registries docker.io", `POST /auth {}`},
	{"registries [::1]:80, privileges local-registry", `POST /auth {"serveraddress":"http://[::1]:80"}`},
	{"privileges remote-fetch", `POST /images/create?fromSrc=http://example.com/a.tar`},
	{"", `POST /images/create?fromSrc=-`},

	{"", `POST /grpc`},
	{"", `POST /session`},
	{"privileges remote-fetch", `POST /build?version=2&remote=https://example.com/app.git`},
	{"", `POST /build?version=2&remote=client-session&ulimits=null&networkmode=default`},
	{"privileges unchecked-build, privileges host-network, privileges remote-fetch, privileges host-cgroups, privileges priority, privileges unconfined",
		`POST /build?networkmode=host&remote=example.com/a&cgroupparent=/&securityopt=disable&ulimits=[{"Name":"nice","Hard":40}]`},

	{"registries ghcr.io", `POST /services/create {` + task(`"Image":"ghcr.io/a"`) + `}`},
	{"hostpaths /", `POST /services/create {` + task(`"Mounts":[{"Type":"volume","Source":"{{.Service.Name}}"}]`) + `}`},
	{"privileges plugins, registries docker.io", `POST /services/create {"TaskTemplate":{"Runtime":"plugin","PluginSpec":{"remote":"a/b"}}}`},
	{"privileges plugins", `POST /secrets/create {"Driver":{"Name":"vault"}}`},
	{"privileges swarm", `POST /swarm/init {}`},
	{"privileges swarm", `POST /swarm/join {}`},
	{"privileges swarm, privileges log-driver", `POST /swarm/update {"TaskDefaults":{"LogDriver":{"Name":"gelf"}}}`},
	{"privileges swarm", `POST /nodes/worker/update {"Role":"MANAGER"}`},
	{"", `POST /nodes/manager/update {"Role":"manager"}`},

	{"registries ghcr.io", `GET /plugins/privileges?remote=ghcr.io/p`},
	{"registries ghcr.io", `POST /plugins/ghcr.io/p/push`},
	{"privileges plugins, registries ghcr.io", `POST /plugins/pull?remote=ghcr.io/p []`},
	{"privileges plugins, registries ghcr.io", `POST /plugins/p/upgrade?remote=ghcr.io/p []`},
	{"privileges plugins", `POST /plugins/create?name=p`},
	{"privileges plugins", `POST /plugins/p/enable`},
	{"privileges plugins", `POST /plugins/p/set ["a=b"]`},
}

func TestEveryRouteThatReachesTheHostIsJudged(t *testing.T) {
	for _, c := range requests {
		needs(t, c.request, onHost, c.needs)
	}
}

func TestWhatClientsSendEveryDayIsAdmitted(t *testing.T) {
	targets := map[string]string{
		"container-create": "/containers/create", "container-update": "/containers/c/update", "exec-create": "/containers/c/exec",
		"network-create": "/networks/create", "network-connect": "/networks/back/connect", "volume-create": "/volumes/create",
	}
	fallbacks := map[string]string{"probe.json": "gpus all", "privileged.json": "privileges privileged, privileges host-cgroups"}
	files, err := filepath.Glob("../../engine/testdata/bodies/*.json")
	if err != nil || len(files) == 0 {
		t.Fatalf("no bodies: %v", err)
	}
	for _, file := range files {
		words := strings.Split(filepath.Base(file), "-")
		target := targets[words[1]+"-"+strings.TrimSuffix(words[2], ".json")]
		needs(t, "POST "+target+" "+read(t, file), onHost, fallbacks[words[len(words)-1]])
	}
}

func read(t testing.TB, file string) string {
	t.Helper()
	data, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func TestOneRefusalListsEverythingMissing(t *testing.T) {
	o := check(t, create(`"Privileged":true,"PidMode":"host","CapAdd":["net_admin"],"Binds":["/etc:/e","/etc:/f","/it's\n:/g","nfs:/n"]`), granted{"privileges host-pid", "!capabilities NET_ADMIN"}, &fakeDaemon{objects: onHost})
	want := `forbidden: User "alice" cannot use what this request asks of the host:
  --privileged needs privileges "privileged", which is root on the host
  --cap-add net_admin needs capabilities "NET_ADMIN", which is denied: off limits
  -v /etc:/e needs hostpaths "/etc", which is root on the host
  -v /etc:/f needs hostpaths "/etc", which is root on the host
  -v "/it's\n:/g" needs hostpaths "/it's\n"
  the volume "nfs" (volume option device) needs privileges "volume-options", which is root on the host
  the volume "nfs" (volume option o) needs privileges "volume-options", which is root on the host
  the volume "nfs" (volume option type) needs privileges "volume-options", which is root on the host
A bind's path is read on the server, not on your machine. For files of your own, use a volume, docker cp or a build.
If the container only reads it, mount it with :ro (or readonly) and without z, Z or propagation. That needs only:
  dockgate grant alice use hostpaths/readonly '/it'"'"'s'
To allow it, an administrator can run:
  dockgate grant alice use privileges privileged
  dockgate grant alice use hostpaths /etc
  dockgate grant alice use hostpaths '/it'"'"'s'
  dockgate grant alice use privileges volume-options`
	if o.err == nil || o.err.Error() != want {
		t.Errorf("got:\n%v\nwant:\n%s", o.err, want)
	}
}

func TestBuildxFallbackIsToldAboutTheRealCause(t *testing.T) {
	for _, request := range []string{
		"POST /images/create?fromImage=docker.io/moby/buildkit&tag=buildx-stable-1",
		"POST /containers/create " + read(t, "../../engine/testdata/bodies/buildx034-container-create-fallback-privileged.json"),
	} {
		wantError(t, check(t, request, granted{}, &fakeDaemon{}).err, http.StatusForbidden, "For builds, this is enough:\n  dockgate grant alice create builds")
	}
}

func TestAFailedAuthorizerIsNoRefusal(t *testing.T) {
	failing := authz.Func(func(context.Context, authz.Attributes) (authz.Decision, string, error) {
		return authz.NoOpinion, "", errors.New("timed out")
	})
	wantError(t, check(t, create(`"Privileged":true`), failing, &fakeDaemon{}).err, http.StatusInternalServerError, "An authorizer failed")
}

func TestBadInputIsRefusedBeforeAnyQuestion(t *testing.T) {
	var many []string
	for i := range 300 {
		many = append(many, fmt.Sprintf(`"/%d:/%[1]d"`, i))
	}
	for request, want := range map[string]string{
		create(`"Binds":[` + strings.Join(many, ",") + `]`):                               "more than 256",
		create(`"Binds":["` + strings.Repeat("/a", 65) + `:/x"]`):                         "at most 4096 bytes and 64 folders",
		"POST /images/create?fromImage=UPPER":                                             "invalid reference format",
		"POST /services/create {" + task(`"Image":"`+strings.Repeat("a", 2000)+`"`) + "}": "longer than 1024 bytes",
	} {
		o := check(t, request, granted{}, &fakeDaemon{})
		if wantError(t, o.err, http.StatusBadRequest, want); len(o.Answers()) > 0 {
			t.Errorf("%.60s asked %d questions", request, len(o.Answers()))
		}
	}
}

func TestTheDaemonsOwnCgroupModeNeedsNoGrant(t *testing.T) {
	for info, want := range map[string]string{
		`{"CgroupVersion":"1"}`: "",
		`{"CgroupVersion":"2","SecurityOptions":["name=seccomp,profile=builtin"]}`: "",
		`{"CgroupVersion":"1","SecurityOptions":["name=cgroupns"]}`:                "privileges host-cgroups",
		`{"CgroupVersion":"2","SecurityOptions":["name=cgroupns"]}`:                "privileges host-cgroups",
	} {
		needs(t, create(`"CgroupnsMode":"host"`), map[string]string{"/info": info}, want)
	}
}

func TestReadsCostNothing(t *testing.T) {
	for _, request := range []string{"HEAD /_ping", "GET /containers/json", "GET /containers/c/json", "GET /containers/c/logs"} {
		call := check(t, request, nil, nil).Call // a question or a look-up would panic
		if allocations := testing.AllocsPerRun(10, func() { _, _ = host.Check(t.Context(), call, nil) }); allocations > 0 {
			t.Errorf("%s allocates %v times", request, allocations)
		}
	}
}

func BenchmarkCheck(b *testing.B) {
	call := check(b, "POST /containers/create "+read(b, "../../engine/testdata/bodies/cli29-container-create-rm.json"), granted{}, &fakeDaemon{}).Call
	b.ReportAllocs()
	for b.Loop() {
		if _, err := host.Check(b.Context(), call, nil); err != nil {
			b.Fatal(err)
		}
	}
}
