package integration

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"dockgate/integration/testbed"
	"dockgate/proxy"
)

var sharedPublicCLI testbed.Shared[string]

// asAccount prepares a docker command that runs under another user ID.
func asAccount(t *testing.T, uid, host string, args ...string) *testbed.Cmd {
	t.Helper()
	cli := sharedPublicCLI.Get(t, func(t testing.TB) *string {
		path := socketDir(t) + "/docker" // the cache may be closed to other accounts
		testbed.Command("install", testbed.CachePath(t, "engine-28")+"/usr/bin/docker", path).OK(t)
		return &path
	})
	return testbed.Command("setpriv", append([]string{"--reuid", uid, "--regid", uid, "--clear-groups", *cli, "--config", "/nonexistent", "-H", host}, args...)...)
}

func TestLocalSocketKnowsItsCaller(t *testing.T) {
	t.Parallel()
	path := socketDir(t) + "/new/docker.sock"
	host := "unix://" + path
	gate := newSocketGateway(t, testbed.GatewayOptions{Env: []string{"DOCKGATE_SOCKET=" + path}})
	const uid = "54321"
	account, group, team := testbed.Name("dana"), testbed.Name("ops"), testbed.Name("team")
	testbed.Command("sh", "-euc", `groupadd $1; useradd --no-log-init --uid $2 --groups $1 $0`, account, group, uid).OK(t)
	dana := func(args ...string) *testbed.Cmd { return asAccount(t, uid, host, args...) }

	testbed.NewClient(t, host, "").Refused(t, `User "unix:root" cannot list`, "ps")
	asAccount(t, "54399", host, "ps").Fails(t, "Unauthorized")
	// One account's silent connections do not keep another out.
	root := testbed.NewClient(t, host, "")
	for range proxy.DefaultLimits.Unauthenticated {
		root.Dial(t)
	}
	dana("version").OK(t)
	// A certificate's user of the same name is someone else.
	gate.AddUser(t, account, "--role", "view", "--host-wide")
	dana("ps").Fails(t, `User "unix:`+account+`" cannot list`)

	gate.Run(t, "user", "add", "unix:"+account)
	gate.Run(t, "user", "add", "unix:"+account, "--namespace", team)
	gate.Run(t, "grant", "unix:"+account, "use", "privileges", "shell-and-containers")
	id := dana("run", "-d", "--name", "job", "--network", "none", "-v", path+":"+daemonSocket, cliImage, "sleep", "1000").OK(t)
	j := job{id, gate.Engine.Raw(t)}
	t.Cleanup(func() { j.raw.Docker(t, "rm", "-f", id) })
	j.raw.Docker(t, "inspect", "ns-"+team+"__job")
	j.wantActsAs(t, "unix:"+account)
	if out := dana("exec", "job", "sh", "-c", "sleep 1; echo hi").OK(t); out != "hi" {
		t.Errorf("exec without -i printed %q", out)
	}
	if out := dana("exec", "-i", "job", "busybox", "cat").WithStdin("piped").OK(t); out != "piped" {
		t.Errorf("exec -i printed %q", out)
	}

	// A group's rights come and go with the account database.
	gate.WritePolicy(t, "ops.yaml", `
kind: ClusterRole
metadata: {name: ops}
rules: [{verbs: [use], resources: [capabilities], resourceNames: [NET_ADMIN]}]
---
kind: ClusterRoleBinding
metadata: {name: ops}
roleRef: {kind: ClusterRole, name: ops}
subjects: [{kind: Group, name: "unix:`+group+`"}]`)
	capable := dana("create", "--network", "none", "--cap-add", "NET_ADMIN", testbed.Image)
	capable.OK(t)
	gate.Run(t, "can-i", "use", "capabilities/NET_ADMIN", "--as", "unix:"+account)
	testbed.Command("groupdel", group).OK(t)
	testbed.Eventually(t, "the group's right ends", func() bool { return strings.Contains(capable.Run(t).Stderr, "needs capabilities") })

	// A socket that is in use stays, and one that a crash left is replaced.
	other := testbed.NewGateway(t, testbed.GatewayOptions{Env: []string{"DOCKGATE_SOCKET=" + path}, Stopped: true})
	other.Command("serve").Fails(t, "already serving at "+path)
	gate.Process.Kill()
	gate.Start(t)
	dana("ps").OK(t)
	j.wantActsAs(t, "unix:"+account)
	gate.Stop(t)
	if _, err := os.Lstat(path); err == nil {
		t.Error("a clean stop left the socket")
	}
}

func TestPinnedListenerIsOneUser(t *testing.T) {
	t.Parallel()
	path, address, tool := socketDir(t)+"/tool.sock", "127.0.0.1:"+testbed.Port(), testbed.Name("tool")
	gate := testbed.NewGateway(t, testbed.GatewayOptions{Stopped: true, Env: []string{fmt.Sprintf("DOCKGATE_PINNED=%s=unix://%s,%[1]s=tcp://%[3]s", tool, path, address)}})
	gate.Run(t, "init")
	gate.AddUser(t, tool)
	gate.Start(t)

	overUnix := testbed.NewClient(t, "unix://"+path, "")
	overTCP := func(args ...string) *testbed.Cmd { return asAccount(t, "65534", "tcp://"+address, args...) }
	overUnix.Docker(t, "volume", "create", "data")
	if seen := overTCP("volume", "ls", "-q").OK(t); seen != "data" {
		t.Errorf("the TCP listener shows %q, want the namespace's one volume", seen)
	}
	asAccount(t, "65534", "unix://"+path, "ps").Fails(t, "permission denied")

	// What a browser would send for a web page.
	marker := testbed.Name("marker")
	for _, header := range [][2]string{
		{"Origin", "http://page.test"}, {"Sec-Fetch-Site", "cross-site"}, {"User-Agent", "Mozilla/5.0"}, {"Host", "page.test:2375"},
	} {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, "http://"+address+"/volumes/create", strings.NewReader(`{"Name": "`+marker+`"}`))
		testbed.Check(t, err)
		request.Header.Set("Content-Type", "application/json")
		request.Header.Set(header[0], header[1])
		if header[0] == "Host" {
			request.Host = header[1]
		}
		reply, err := http.DefaultClient.Do(request)
		testbed.Check(t, err)
		testbed.Check(t, reply.Body.Close())
		if reply.StatusCode != http.StatusForbidden {
			t.Errorf("with %v: got %s, want 403", header, reply.Status)
		}
	}
	gate.Engine.NeverSaw(t, marker)

	gate.Run(t, "user", "revoke", tool)
	testbed.Eventually(t, "revoking ends the listener's rights", func() bool { return strings.Contains(overTCP("ps").Run(t).Stderr, "Unauthorized") })
	overUnix.Refused(t, "Unauthorized", "ps")
}

func TestPinnedUsersShareNoConnectionToTheDaemon(t *testing.T) {
	t.Parallel()
	var names sync.Map
	daemon := testbed.ServeUnix(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		name, _ := names.LoadOrStore(r.Context().Value(http.LocalAddrContextKey), testbed.Name("connection")) // each has its own pointer
		_, _ = fmt.Fprint(w, name)
	}))
	one, other := "127.0.0.1:"+testbed.Port(), "127.0.0.1:"+testbed.Port()
	testbed.NewGateway(t, testbed.GatewayOptions{Upstream: "unix://" + daemon, Env: []string{"DOCKGATE_PINNED=one=tcp://" + one + ",other=tcp://" + other}})
	users := map[string]string{}
	for _, address := range []string{one, one, other, other} {
		status, connection := plainGet(t, "http://"+address+"/_ping")
		if last, used := users[connection]; status != http.StatusOK || used && last != address {
			t.Errorf("%s got %d, over a connection of %q", address, status, last)
		}
		users[connection] = address
	}
}

func TestUnsafeSocketSettingsStopTheStart(t *testing.T) {
	t.Parallel()
	gate := testbed.NewGateway(t, testbed.GatewayOptions{Stopped: true})
	dir := socketDir(t)
	file, open := filepath.Join(dir, "file"), filepath.Join(dir, "open")
	testbed.Command("sh", "-euc", `echo keep >$0; mkdir -m 777 $1`, file, open).OK(t)
	for setting, want := range map[string]string{
		"PINNED=tool=tcp://0.0.0.0:" + testbed.Port():                           "loopback or private address",
		"PINNED=tool=tcp://" + net.JoinHostPort(testbed.HostIP, testbed.Port()): "loopback or private address",
		"PINNED=tool=tcp://:2375":                                               "must look like",
		"PINNED=admin=unix://" + dir + "/a":                                     "system:masters",
		"PINNED=system:dockgate=unix://" + dir + "/a":                           "reserved",
		"PINNED=unix:root=unix://" + dir + "/a":                                 "local accounts",
		"SOCKET=" + file:                                                        "is not a socket",
		"SOCKET=docker.sock":                                                    "absolute path",
		"WORKLOAD_DIR=" + open:                                                  "other accounts can write",
		"WORKLOAD_DIR=" + dir + "/" + strings.Repeat("x", 70):                   "too long",
	} {
		gate.Command("serve").WithEnv("DOCKGATE_"+setting).Fails(t, want)
	}
	testbed.Command("grep", "keep", file).OK(t)
}
