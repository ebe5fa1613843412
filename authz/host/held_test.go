package host_test

import (
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"

	"dockgate/authz"
	"dockgate/authz/host"
	"dockgate/authz/policy"
	"dockgate/engine"
	"dockgate/internal/journal"
	"dockgate/proxy/api"
	"dockgate/proxy/namespace"
)

const dockerMasks = `"MaskedPaths":["/proc/asound","/proc/acpi","/proc/kcore","/proc/keys","/proc/latency_stats","/proc/timer_list","/proc/timer_stats","/proc/sched_debug","/proc/scsi","/sys/firmware"],
	"ReadonlyPaths":["/proc/bus","/proc/fs","/proc/irq","/proc/sys","/proc/sysrq-trigger"]`

func hostWith(objects map[string]string) map[string]string {
	all := maps.Clone(onHost)
	maps.Copy(all, objects)
	return all
}

func TestTouchingAContainerNeedsWhatItHolds(t *testing.T) {
	for _, c := range []struct{ needs, inspect string }{
		{"", `"HostConfig":{"Runtime":"runsc","CgroupnsMode":"host","Ulimits":[{"Name":"rtprio","Hard":9}],"LogConfig":{"Type":"syslog","Config":{"syslog-address":"x"}},` + dockerMasks + `}`},
		{"", `"HostConfig":{"PidMode":"container:plain","SecurityOpt":["label=user:system_u","label=type:container_t","label=level:s0:c1"]}`},
		{"", `"HostConfig":{"NetworkMode":"container:gone"}`},
		{"", `"HostConfig":{"NetworkMode":"container:c"}`},
		{"", `"HostConfig":{` + volumeMount(`"Name":"ignored"`) + `},"Mounts":[{"Type":"volume","Name":"data","RW":true}],"NetworkSettings":{"Networks":{"back":{},"removed":null}}`},
		{"privileges runtime", `"HostConfig":{"Runtime":"runc"}`},
		{"privileges log-driver", `"HostConfig":{"LogConfig":{"Type":"gelf"}}`},
		{"privileges unconfined", `"HostConfig":{"MaskedPaths":[]}`},
		{"privileges unconfined", `"HostConfig":{"SecurityOpt":["label=disable"]}`},
		{"privileges unconfined", `"HostConfig":{"PidMode":"container:plain","SecurityOpt":["label=type:spc_t"]}`},
		{"privileges host-pid", `"HostConfig":{"PidMode":"host","SecurityOpt":["label=disable"]}`},
		{"privileges privileged", `"HostConfig":{"IpcMode":"container:root"}`},
		{"privileges host-network", `"State":{"Running":true},"HostConfig":{"NetworkMode":"container:gone"}`},
		{"privileges network-options", `"NetworkSettings":{"Networks":{"lan":{}}}`},
		{"privileges network-options", `"NetworkSettings":{"Networks":{"db":{}}}`},
		{"privileges volume-options", `"Mounts":[{"Type":"volume","Name":"nfs"}]`},
		{"hostpaths /etc", `"HostConfig":{"Binds":["/etc:/e"]}`},
		{"hostpaths /etc", `"Mounts":[{"Type":"volume","Name":"etc","RW":true}]`},
		{"hostpaths/readonly /etc", `"HostConfig":{"VolumesFrom":["gone"]},"Mounts":[{"Type":"bind","Source":"/etc","Propagation":"rslave"}]`},
		{"hostpaths/readonly /srv", `"Mounts":[{"Type":"volume","Name":"dockgate-hostpath-00"}]`},
	} {
		objects := hostWith(map[string]string{
			"/info":                         `{"DefaultRuntime":"runsc","LoggingDriver":"syslog"}`,
			"/containers/c/json":            `{"Id":"c","Name":"/web",` + c.inspect + `}`,
			"/containers/plain/json":        `{"Id":"plain"}`,
			"/containers/root/json":         `{"Id":"root","HostConfig":{"Privileged":true}}`,
			"/exec/e/json":                  `{"ContainerID":"c"}`,
			"/volumes/dockgate-hostpath-00": `{"Name":"dockgate-hostpath-00","Driver":"local","Options":{"type":"none","o":"rbind,rslave","device":"/srv"}}`,
		})
		for _, request := range []string{
			"POST /containers/c/start", "POST /containers/c/exec {}", "POST /exec/e/start {}", "GET /containers/c/archive", "POST /commit?container=c",
			`POST /networks/back/connect {"Container":"c"}`, create(`"VolumesFrom":["c:ro"]`), create(`"PidMode":"container:c"`),
		} {
			needs(t, request, objects, c.needs)
		}
		for _, request := range []string{"GET /containers/c/json", "GET /containers/c/logs", "POST /containers/c/stop", "DELETE /containers/c"} {
			needs(t, request, objects, "")
		}
	}
}

func TestStartingAPrivilegedExecNeedsThePrivilege(t *testing.T) {
	needs(t, "POST /exec/e/start {}", map[string]string{
		"/exec/e/json": `{"ContainerID":"c","ProcessConfig":{"privileged":true}}`, "/containers/c/json": `{"Id":"c"}`,
	}, "privileges privileged")
}

func TestUpdatingAServiceNeedsWhatItHoldsAndRollingBackWhatItHeld(t *testing.T) {
	objects := hostWith(map[string]string{"/services/web": `{"ID":"1",
		"Spec":{"Networks":[{"Target":"hostid"}],` + task(`"Image":"ghcr.io/new"`) + `},
		"PreviousSpec":{` + task(`"Image":"ghcr.io/old","Mounts":[{"Type":"volume","Source":"etc"}]`) + `}}`})
	needs(t, "POST /services/web/update {}", objects, "privileges host-network")
	needs(t, "POST /services/web/update?rollback=previous {}", objects, "privileges host-network, hostpaths /etc, registries ghcr.io")
}

func TestAServiceGetsTheNetworkThatWasJudged(t *testing.T) {
	o := check(t, `POST /services/create {"TaskTemplate":{"Networks":[{"Target":"back"}]}}`, granted{}, &fakeDaemon{objects: onHost})
	if _, body, err := o.sent(t.Context()); o.err != nil || err != nil || !strings.Contains(string(body), `"Target":"1"`) {
		t.Errorf("sent %s: %v, %v", body, o.err, err)
	}
}

func TestABindThatWasNotConfinedIsNotCoveredByAFolderAboveIt(t *testing.T) {
	d := &fakeDaemon{objects: map[string]string{"/containers/c/json": `{"Id":"c","Name":"/web","HostConfig":{"Binds":["/srv/a:/a"]}}`}}
	wantError(t, check(t, "POST /containers/c/restart", granted{"hostpaths /srv", "hostpaths /srv/a"}, d).err, http.StatusForbidden,
		`the container "web" (-v /srv/a:/a) is below the granted folder "/srv", and a symlink could lead it elsewhere`)
}

func TestARestartOfWhatRunsNeedsNothingUnlessTheCallerCouldRedirectABind(t *testing.T) {
	d := &fakeDaemon{objects: map[string]string{
		"/containers/c/json": `{"Id":"c","State":{"Running":true},"HostConfig":{"Privileged":true,"Binds":["/srv/a:/a"]}}`,
	}}
	for _, grants := range []granted{{}, {"hostpaths /srv/a"}, {"hostpaths/readonly /srv"}} {
		if err := check(t, "POST /containers/c/restart", grants, d).err; err != nil {
			t.Errorf("with %q: %v", grants, err)
		}
	}
	wantError(t, check(t, "POST /containers/c/restart", granted{"hostpaths /srv"}, d).err, http.StatusForbidden, "a symlink could lead it")
}

func TestANamespaceUsesWhatItBorrowsWithoutThePrivileges(t *testing.T) {
	d := &fakeDaemon{objects: hostWith(map[string]string{
		"/containers/c/json": `{"Id":"c","Mounts":[{"Type":"volume","Name":"nfs"}],"NetworkSettings":{"Networks":{"lan":{}}}}`,
	})}
	for request, admitted := range map[string]bool{
		create(`"Binds":["nfs:/n"],"NetworkMode":"lan"`):                               true,
		"POST /containers/c/start":                                                     true,
		`POST /containers/create {"NetworkingConfig":{"EndpointsConfig":{"host":{}}}}`: false,
	} {
		call, err := newCall(request, granted{"hostvolumes nfs", "hostnetworks lan"}, d)
		if err != nil {
			t.Fatal(err)
		}
		enterAlices(t, call)
		for _, ref := range call.Refs {
			ref.Borrowed = ref.Kind != engine.Container
		}
		if _, err := host.Check(t.Context(), call, nil); (err == nil) != admitted {
			t.Errorf("%s: %v", request, err)
		}
	}
}

func TestOnlyWhatIsReallyTheHostsCountsAsBorrowed(t *testing.T) {
	anonymous := strings.Repeat("a", 64)
	on := func(endpoint string) string { return `"NetworkSettings":{"Networks":{` + endpoint + `}}` }
	with := func(volume string) string { return `"Mounts":[{"Type":"volume","Name":"` + volume + `"}]` }
	for inspect, want := range map[string]string{
		on(`"ns-alice__bridge":{}`):                            "",
		on(`"back":{"NetworkID":"lan"}`):                       "",
		on(`"ns-alice__lan":{}`):                               "privileges network-options",
		on(`"ns-alice__bridge":{"NetworkID":"ns-alice__lan"}`): "privileges network-options",
		on(`"lan":{"NetworkID":"ns-alice__lan"}`):              "privileges network-options",
		with("nfs"):           "",
		with("ns-alice__nfs"): "privileges volume-options",
		with(anonymous):       "privileges volume-options",
	} {
		d := &fakeDaemon{objects: hostWith(map[string]string{
			"/networks/ns-alice__lan": `{"Name":"ns-alice__lan","Driver":"macvlan"}`,
			"/volumes/ns-alice__nfs":  `{"Driver":"nfs"}`,
			"/volumes/" + anonymous:   `{"Driver":"nfs"}`,
			"/containers/c/json":      `{"Id":"c",` + inspect + `}`,
		})}
		call, err := newCall("POST /containers/c/start", granted{"hostnetworks *", "hostvolumes *"}, d)
		if err != nil {
			t.Fatal(err)
		}
		enterAlices(t, call)
		_, err = host.Check(t.Context(), call, nil)
		if got := strings.Join(outcome{Call: call}.refused(), ", "); got != want || (err == nil) != (want == "") || slices.Contains(d.asked, "/networks/ns-alice__bridge") {
			t.Errorf("%s lacks %q, want %q: %v; looked up %q", inspect, got, want, err, d.asked)
		}
	}
}

func TestLookUpsAreSkippedWhereTheyCannotMatter(t *testing.T) {
	d := &fakeDaemon{objects: onHost}
	if o := check(t, create(`"Binds":["nfs:/n"]`), granted{"privileges *", "capabilities *", "hostpaths *"}, d); o.err != nil {
		t.Errorf("a caller who may use everything: %v", o.err)
	}
	if len(d.asked) > 0 {
		t.Errorf("looked up %q", d.asked)
	}
	wantError(t, check(t, create(`"Binds":["etc:/n"]`), granted{"privileges *", "capabilities *"}, d).err, http.StatusForbidden, `hostpaths "/etc"`)
}

// enterAlices makes the call one in the namespace alice.
func enterAlices(t *testing.T, call *authz.Call) {
	manager := namespace.NewManager(namespace.Options{Lookups: call.Daemon, Journal: journal.New(t.TempDir())})
	call.Namespace = "alice"
	call.Objects = manager.Enter(&policy.Namespace{Name: "alice"}, &api.Call{Call: *call})
}
