package integration

import (
	"cmp"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"dockgate/integration/testbed"
)

func hostWideEditor(t *testing.T, gate *testbed.Gateway) *testbed.Client {
	t.Helper()
	return gate.AddUser(t, testbed.Name("editor"), "--role", "edit", "--host-wide")
}

// grantAsAdvised runs a docker command that must be refused for want of right ("RESOURCE NAME")
// without reaching the daemon, and then the grant that the refusal quotes. marker is a text that
// only this request carries.
func grantAsAdvised(t *testing.T, gate *testbed.Gateway, user *testbed.Client, right, marker string, args ...string) {
	t.Helper()
	advice := "grant " + user.Name + " use " + right
	user.Refused(t, "dockgate "+advice, args...)
	gate.Engine.NeverSaw(t, "POST", marker)
	gate.Run(t, strings.Fields(advice)...)
}

func TestEachContainerPrivilegeNeedsItsGrant(t *testing.T) {
	t.Parallel()
	gate := testbed.SharedGateway(t)
	user := hostWideEditor(t, gate)
	for _, c := range []struct{ right, flags, command, want string }{
		{"privileges privileged", "--privileged", "grep Seccomp: /proc/self/status", "0"},
		{"privileges host-network", "--network host", "ip address", testbed.HostIP},
		{"privileges host-pid", "--pid host", "ps", "dockerd"},
		{"privileges host-ipc", "--ipc host", "", ""},
		{"privileges host-uts", "--uts host", "", ""},
		{"privileges unconfined", "--security-opt seccomp=unconfined --security-opt systempaths=unconfined", "grep Seccomp: /proc/self/status", "0"},
		{"privileges devices", "--device /dev/ptmx:/dev/lent", "ls /dev/lent", "lent"},
		{"privileges runtime", "--annotation a=b", "", ""},
		{"privileges sysctls", "--sysctl net.ipv4.ipfrag_time=21", "cat /proc/sys/net/ipv4/ipfrag_time", "21"},
		{"privileges priority", "--oom-kill-disable --memory 64m", "", ""},
		{"privileges log-driver", "--log-driver gelf --log-opt gelf-address=udp://127.0.0.1:" + testbed.Port(), "", ""},
		{"privileges low-ports", "--publish 127.0.0.1:981:80", "", ""},
		{"privileges volume-options", "--mount dst=/v,volume-opt=type=tmpfs,volume-opt=device=lent", "grep /v /proc/mounts", "lent"},
		{"capabilities NET_ADMIN", "--cap-add net_admin", "ip address add 192.0.2.1/32 dev lo", ""},
	} {
		t.Run(strings.Fields(c.right)[1], func(t *testing.T) {
			t.Parallel()
			name := testbed.Name("asks")
			if !strings.Contains(c.flags, "--network") && !strings.Contains(c.flags, "--publish") {
				c.flags += " --network none"
			}
			args := strings.Fields("run --rm --name " + name + " " + c.flags + " " + testbed.Image + " " + cmp.Or(c.command, "echo ran"))
			grantAsAdvised(t, gate, user, c.right, name, args...)
			if c.command == "" {
				c.want = "ran"
			}
			if out := user.Docker(t, args...); !strings.Contains(out, c.want) {
				t.Errorf("got %q, want %q", out, c.want)
			}
		})
	}
}

func TestEachOtherPrivilegeNeedsItsGrant(t *testing.T) {
	t.Parallel()
	gate := testbed.SharedGateway(t)
	raw := gate.Engine.Raw(t)
	registry := testbed.NewRegistry(t, nil)
	registry.Seed(t, gate.Engine, testbed.Image, "lent:1")
	shared := testbed.Files(t, nil)
	plugin := testbed.Files(t, map[string]string{
		"config.json": `{"entrypoint":["/x"],"interface":{"socket":"x.sock","types":["docker.volumedriver/1.0"]}}`, "rootfs/x": "",
	})
	_, site, _ := strings.Cut(registry.Loopback, ":")
	for _, c := range []struct{ privilege, before, args, undo string }{
		{"host-cgroups", "", "create --name NAME --cgroup-parent lent.slice " + testbed.Image, "rm NAME"},
		{"mount-propagation", "use hostpaths " + shared, "create --name NAME -v " + shared + ":/x:rshared " + testbed.Image, "rm NAME"},
		{"network-options", "", "network create --subnet 10.213.0.0/24 NAME", "network rm NAME"},
		{"local-registry", "", "pull " + registry.Loopback + "/lent:1", "rmi " + registry.Loopback + "/lent:1"},
		{"plugins", "create plugins", "plugin create NAME " + plugin, "plugin rm NAME"},
	} {
		t.Run(c.privilege, func(t *testing.T) {
			t.Parallel()
			user, name := hostWideEditor(t, gate), testbed.Name("asks")
			if c.before != "" {
				gate.Run(t, strings.Fields("grant "+user.Name+" "+c.before)...)
			}
			args, marker := strings.Fields(strings.ReplaceAll(c.args, "NAME", name)), name
			if c.privilege == "local-registry" {
				marker = "127.0.0.1%3A" + site
			}
			grantAsAdvised(t, gate, user, "privileges "+c.privilege, marker, args...)
			user.Docker(t, args...)
			raw.Docker(t, strings.Fields(strings.ReplaceAll(c.undo, "NAME", name))...)
		})
	}

	t.Run("local-registry by name", func(t *testing.T) {
		t.Parallel()
		user, image := newTenant(t, gate, "alice"), "loopback.test:"+site+"/lent:1"
		user.Command("build", testbed.Files(t, map[string]string{"Dockerfile": "FROM " + image})).Fails(t, "loopback.test resolves to a loopback")
		grantAsAdvised(t, gate, user.Client, "privileges local-registry", "loopback.test", "pull", image)
		gate.Engine.NeverSaw(t, "/distribution/loopback.test")
		user.Docker(t, "pull", image)
		user.Docker(t, "rmi", image)
	})

	t.Run("remote-fetch", func(t *testing.T) {
		t.Parallel()
		user, name, address := hostWideEditor(t, gate), testbed.Name("imported"), "127.0.0.1:"+testbed.Port()
		dir := testbed.Files(t, map[string]string{"hello": "hello"})
		testbed.Command("tar", "cf", "root.tar", "hello").In(dir).OK(t)
		server := &http.Server{Addr: address, Handler: http.FileServerFS(os.DirFS(dir)), ReadHeaderTimeout: testbed.Patience}
		go func() { _ = server.ListenAndServe() }() // ends with Close
		defer server.Close()
		user.Docker(t, "rmi", user.Docker(t, "import", filepath.Join(dir, "root.tar")))
		args := []string{"import", "http://" + address + "/root.tar", name}
		grantAsAdvised(t, gate, user, "privileges remote-fetch", name, args...)
		user.Docker(t, args...)
		raw.Docker(t, "rmi", name)
	})

	t.Run("unknown-fields", func(t *testing.T) {
		t.Parallel()
		user, name := hostWideEditor(t, gate), testbed.Name("future")
		body := `{"Name":"` + name + `","NextYear":true}`
		if reply := user.Do(t, "POST", "/volumes/create", body); reply.Status != http.StatusForbidden || !strings.Contains(reply.Body, "the field NextYear") {
			t.Errorf("without the grant: %v", reply)
		}
		gate.Engine.NeverSaw(t, name)
		gate.Run(t, "grant", user.Name, "use", "privileges", "unknown-fields")
		if reply := user.Do(t, "POST", "/volumes/create", body); reply.Status != http.StatusCreated {
			t.Errorf("with the grant: %v", reply)
		}
		raw.Docker(t, "volume", "rm", name)
	})
}

func TestCoreEditorUsesOwnContainersButNotOnesWithHostAccess(t *testing.T) {
	t.Parallel()
	gate := testbed.SharedGateway(t)
	user, raw := hostWideEditor(t, gate), gate.Engine.Raw(t)
	own := user.Sleeper(t, strings.Fields(`--init --tmpfs /t -v /anonymous --memory 64m --pids-limit 50 --add-host db:192.0.2.1 --group-add 7
		--security-opt no-new-privileges --cap-drop ALL --health-cmd true --log-opt max-size=1m --publish `+testbed.Port()+":80")...)
	user.Docker(t, "exec", own, "true")
	user.Docker(t, "cp", own+":/etc/hosts", filepath.Join(t.TempDir(), "hosts"))
	user.Docker(t, "run", "--rm", "--volumes-from", own, "--network", "container:"+own, "--pid", "container:"+own, testbed.Image, "true")
	user.Refused(t, `--privileged needs privileges "privileged"`, "exec", "--privileged", own, "true")

	var exec struct{ ID string }
	raw.Do(t, "POST", "/containers/"+own+"/exec", `{"Cmd":["true"],"Privileged":true}`).Decode(t, &exec)
	if reply := user.Do(t, "POST", "/exec/"+exec.ID+"/start", `{"Detach":true}`); reply.Status != http.StatusForbidden {
		t.Errorf("starting another's privileged exec: %v", reply)
	}
	gate.Engine.NeverSaw(t, "POST", exec.ID)

	dir := testbed.Files(t, map[string]string{"note": "the host's"})
	mounted := raw.Sleeper(t, "--network", "none", "-v", dir+":/host")
	heir := raw.Sleeper(t, "--network", "none", "--volumes-from", mounted)
	for _, args := range []string{
		"exec " + mounted + " true", "exec " + heir + " true", "cp " + mounted + ":/host/note -", "start " + mounted,
		"create --volumes-from " + mounted + " " + testbed.Image, "create --pid container:" + mounted + " " + testbed.Image,
	} {
		user.Refused(t, `needs hostpaths "`+dir+`"`, strings.Fields(args)...)
	}
	id := user.Docker(t, "inspect", "--format", "{{.Id}}", mounted)
	gate.Engine.NeverSaw(t, "POST /", id, "/exec")
	gate.Run(t, "grant", user.Name, "use", "hostpaths", dir)
	if note := user.Docker(t, "exec", heir, "cat", "/host/note"); note != "the host's" {
		t.Errorf("with the grant: %q", note)
	}
}

func TestPrivilegesOnAnEngineWithOtherDefaultsAndASwarm(t *testing.T) {
	t.Parallel()
	engine := testbed.NewEngine(t, testbed.EngineOptions{Flags: strings.Fields(`--experimental --add-runtime house=runc --default-runtime house
		--log-driver gelf --log-opt gelf-address=udp://127.0.0.1:12201 --default-cgroupns-mode host --default-ulimit nofile=512:512`)})
	gate := testbed.NewGateway(t, testbed.GatewayOptions{Engine: engine})
	user, raw := hostWideEditor(t, gate), engine.Raw(t)

	own := user.Sleeper(t, "--network", "none", "--cgroupns", "host", "--runtime", "house") // as an updater repeats them
	user.Docker(t, "exec", own, "true")
	user.Refused(t, `--runtime runc needs privileges "runtime"`, "create", "--runtime", "runc", testbed.Image)
	user.Refused(t, `--log-opt gelf-address needs privileges "log-driver"`, "create", "--log-opt", "gelf-address=udp://127.0.0.1:12202", testbed.Image)

	gate.Run(t, "grant", user.Name, "list", "containers/checkpoints")
	list := []string{"checkpoint", "ls", "--checkpoint-dir", testbed.Files(t, nil), own}
	user.Refused(t, "use privileges checkpoint-dir", list...)
	engine.NeverSaw(t, "/checkpoints")
	gate.Run(t, "grant", user.Name, "use", "privileges", "checkpoint-dir")
	user.Docker(t, list...)

	raw.Docker(t, "network", "create", "--driver", "macvlan", "--opt", "parent=eth0", "lan")
	user.Refused(t, `the network "lan" (--driver macvlan) needs privileges "network-options"`, "create", "--network", "lan", testbed.Image)

	gate.Run(t, "grant", user.Name, "create", "swarm")
	gate.Run(t, "grant", user.Name, "get", "swarm")
	found := []string{"swarm", "init", "--advertise-addr", engine.IP}
	grantAsAdvised(t, gate, user, "privileges swarm", "/swarm/init", found...)
	user.Docker(t, found...)

	dir := testbed.Files(t, nil)
	service := func(verb, rest string) []string {
		return strings.Fields("service " + verb + " --detach --no-resolve-image " + rest)
	}
	user.Docker(t, service("create", "--name web --replicas 0 "+testbed.Image)...)
	for _, c := range []struct{ create, update, want string }{
		{"--cap-add SYS_ADMIN", "--cap-add SYS_ADMIN", `needs capabilities "SYS_ADMIN"`},
		{"--network host", "--network-add host", `needs privileges "host-network"`},
		{"--mount type=bind,dst=/x,src=" + dir, "--mount-add type=bind,dst=/x,src=" + dir, `needs hostpaths "` + dir},
	} {
		user.Refused(t, c.want, service("create", "--name refused "+c.create+" "+testbed.Image)...)
		user.Refused(t, c.want, service("update", c.update+" web")...)
	}
	engine.NeverSaw(t, "/services/create", "refused")
	engine.NeverSaw(t, "/services/", "/update")

	raw.Docker(t, service("update", "--cap-add SYS_ADMIN web")...)
	user.Refused(t, `the service "web" (--cap-add CAP_SYS_ADMIN)`, service("update", "--cap-drop SYS_ADMIN web")...)
	raw.Docker(t, "service", "rollback", "--detach", "web")
	user.Refused(t, `the previous spec of the service "web"`, "service", "rollback", "--detach", "web")
	gate.Run(t, "grant", user.Name, "use", "capabilities", "SYS_ADMIN")
	user.Docker(t, "service", "rollback", "--detach", "web")
}

func gatewayWithoutRegistries(t *testing.T) *testbed.Gateway {
	t.Helper()
	return testbed.NewGateway(t, testbed.GatewayOptions{Policy: map[string]string{"registries.yaml": "# no registry is granted\n"}})
}

func TestOnlyGrantedRegistriesAreContacted(t *testing.T) {
	t.Parallel()
	gate := gatewayWithoutRegistries(t)
	user, registry := hostWideEditor(t, gate), testbed.NewRegistry(t, nil)
	image := registry.Seed(t, gate.Engine, testbed.Image, testbed.Name("app")+":1")
	served := registry.Process.Stdout()
	user.Refused(t, `needs registries "`+registry.Host, "search", registry.Host+"/app")
	user.Command("login", "--username", "u", "--password-stdin", registry.Host).WithStdin("p").Fails(t, `needs registries "`+registry.Host)
	user.Refused(t, `needs registries "`+registry.Host, "push", image)
	user.Refused(t, "use registries "+registry.Host, "pull", image)
	if registry.Process.Stdout() != served {
		t.Errorf("the registry was contacted:\n%s", registry.Process.Stdout())
	}
	gate.Run(t, "grant", user.Name, "use", "registries", registry.Host)
	user.Docker(t, "pull", image)
	user.Docker(t, "push", image)
	user.Docker(t, "rmi", image)
}
