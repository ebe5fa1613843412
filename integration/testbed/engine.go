package testbed

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httputil"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
)

// Image is on every engine: a static busybox with all its applets, whose default command is sh.
const Image = "busybox:latest"

// HostIP is the tests' own address, as private engines and containers reach it. It is also called gateway.test.
const HostIP = "198.18.0.1"

// EngineOptions describe a private engine. The zero value is one like the shared engine.
type EngineOptions struct {
	Version         string   // "29", "28", "26" or "20.10"; by default EngineVersion()
	ContainerdStore bool     // use the containerd image store, which Engine 29 does by default, as on a new install
	ClassicStore    bool     // keep the classic image store on Engine 29 too
	Remap           bool     // run with userns-remap, and so with the classic image store
	Rootless        bool     // run as an unprivileged account, with no cgroups and a network behind slirp4netns
	StockPools      bool     // keep Docker's own address pools, which end at about 31 networks
	Quiet           bool     // no debug log, for benchmarks; Requests and Saw then do not work
	PKI             *PKI     // also listen at Engine.TLSAddr, for clients of this authority
	Flags           []string // more dockerd flags
	Env             []string // more NAME=value settings for dockerd
}

// Engine is a real dockerd.
type Engine struct {
	Version string
	Socket  string // path of its unix socket
	IP      string // where tests and other engines reach its published ports; a Swarm's --advertise-addr
	TLSAddr string // host:port, if EngineOptions.PKI was set
	RootID  int    // the host's user ID of a container's root: 0, unless the engine remaps user IDs or is rootless

	options EngineOptions
	dir     string
	netns   string // empty for the tests' own
	process *Process
	oldLog  string
	seen    requestLog
}

// EngineVersion is the version under test, from DOCKGATE_TEST_ENGINE.
func EngineVersion() string {
	if chosen := os.Getenv(engineVariable); chosen != "" && chosen != remapMode && chosen != rootlessMode {
		return chosen
	}
	return "28"
}

const (
	engineVariable = "DOCKGATE_TEST_ENGINE"
	// Under these values, every engine that can has EngineOptions.Remap, or EngineOptions.Rootless.
	remapMode    = "remap"
	rootlessMode = "rootless"

	// isolate.sh makes the accounts with these names and IDs.
	remapAccount    = "dockgate-remap"
	firstRemappedID = 500000
	rootlessID      = 64998
)

// Remapped reports whether the engine runs with userns-remap.
func (e *Engine) Remapped() bool { return e.options.Remap }

// Rootless reports whether the engine runs as an unprivileged account.
func (e *Engine) Rootless() bool { return e.options.Rootless }

// SkipIfRootless skips a test that needs what the testbed's rootless engine lacks.
func SkipIfRootless(t testing.TB, lacks string) {
	t.Helper()
	if os.Getenv(engineVariable) == rootlessMode {
		t.Skip("the rootless engine has no " + lacks)
	}
}

// chooseUsers settles whose user IDs the containers get.
func (e *Engine) chooseUsers(t testing.TB) {
	t.Helper()
	if !e.options.Remap && !e.options.Rootless {
		e.options.Remap = os.Getenv(engineVariable) == remapMode && !e.ContainerdStore()
		e.options.Rootless = os.Getenv(engineVariable) == rootlessMode && e.options.PKI == nil // whose port would be out of reach
	}
	switch {
	case e.options.Remap:
		e.RootID = firstRemappedID
	case e.options.Rootless:
		Require(t, "rootless")
		e.RootID = rootlessID
	}
}

var sharedEngine Shared[Engine]

// SharedEngine returns the engine that all tests share. It is on the tests' own loopback.
// Give objects a Name, and do not replace [Image], prune, restart or start a Swarm there.
func SharedEngine(t testing.TB) *Engine {
	t.Helper()
	Require(t, "engine-"+EngineVersion())
	return sharedEngine.Get(t, func(t testing.TB) *Engine { return startEngine(t, &Engine{IP: HostIP}) })
}

// ContainerdStore reports whether the engine uses the containerd image store.
func (e *Engine) ContainerdStore() bool {
	return e.options.ContainerdStore || e.Version >= "29" && !e.options.Remap && !e.options.ClassicStore
}

var machines atomic.Int64

// NewEngine starts an engine for this test alone, in a network namespace of its own.
// One bridge joins it to the tests and to every other engine.
func NewEngine(t testing.TB, options EngineOptions) *Engine {
	t.Helper()
	Require(t, "engine-"+cmp.Or(options.Version, EngineVersion()))
	e := &Engine{options: options}
	e.netns, e.IP = newMachine(t)
	return startEngine(t, e)
}

// newMachine makes a network namespace, with an address on the bridge that joins it to the tests.
func newMachine(t testing.TB) (netns, ip string) {
	t.Helper()
	netns = Name("host")
	ip = newAddress()
	Command("sh", "-euc", `
		ip netns add $0
		ip link add $0 type veth peer name eth0 netns $0
		ip link set $0 master lan up
		ip -n $0 address add $1/24 dev eth0
		ip -n $0 link set eth0 up
		ip -n $0 link set lo up
		ip -n $0 route add default via $2`, netns, ip, HostIP).OK(t)
	return netns, ip
}

func newAddress() string { return fmt.Sprint("198.18.0.", 1+machines.Add(1)) }

func startEngine(t testing.TB, e *Engine) *Engine {
	t.Helper()
	e.Version = cmp.Or(e.options.Version, EngineVersion())
	e.chooseUsers(t)
	e.dir = scratch(t, "engine")
	e.Socket = filepath.Join(e.dir, "docker.sock")
	if e.options.PKI != nil {
		e.TLSAddr = net.JoinHostPort(e.IP, "2376")
	}
	writeFile(t, e.ConfigFile(), fmt.Sprintf(`{"features": {"containerd-snapshotter": %t}}`, e.ContainerdStore()))
	t.Cleanup(func() {
		if e.process != nil && e.process.Running() {
			e.Stop(t)
		}
	})
	e.Start(t)
	Command(script("busybox.sh"), Image).WithEnv(e.Raw(t).Env()...).OK(t)
	return e
}

func (e *Engine) flags(t testing.TB) []string {
	t.Helper()
	flags := []string{"--host", "unix://" + e.Socket, "--insecure-registry", "198.18.0.0/24", fmt.Sprint("--debug=", !e.options.Quiet)}
	if !e.options.StockPools {
		flags = append(flags, "--default-address-pool", "base=172.16.0.0/12,size=24")
	}
	if e.options.Remap {
		flags = append(flags, "--userns-remap", remapAccount)
	}
	if e.options.PKI != nil {
		dir := e.options.PKI.Server(t, e.IP)
		flags = append(flags, "--host", "tcp://"+e.TLSAddr, "--tlsverify",
			"--tlscacert", dir+"/ca.pem", "--tlscert", dir+"/cert.pem", "--tlskey", dir+"/key.pem")
	}
	return append(flags, e.options.Flags...)
}

// Start starts a stopped engine again, with its data, and waits until it answers.
func (e *Engine) Start(t testing.TB) {
	t.Helper()
	e.oldLog = e.Log()
	e.seen = requestLog{requests: appendRequests(nil, e.oldLog)}
	args := append([]string{rootfs(e.Version), e.dir}, e.flags(t)...)
	starter := "dockerd.sh"
	if e.options.Rootless {
		starter = "rootless.sh"
	}
	e.process = e.Command(script(starter), args...).WithEnv(workVariable + "=" + work).WithEnv(e.options.Env...).launch(t)
	e.process.WaitFor(t, "API listen on "+e.Socket)
}

// ConfigFile is the path of the engine's daemon.json, which it reads at each Start.
func (e *Engine) ConfigFile() string { return filepath.Join(e.dir, "daemon.json") }

// Stop shuts the engine down, and its containers with it.
func (e *Engine) Stop(t testing.TB) {
	t.Helper()
	e.process.Stop(t)
}

// Kill ends the daemon as a crash would.
func (e *Engine) Kill() { e.process.Kill() }

// Command prepares a program that runs in the engine's network namespace, where containers' addresses are reachable.
func (e *Engine) Command(path string, args ...string) *Cmd {
	if e.netns == "" {
		return Command(path, args...)
	}
	return Command("nsenter", append([]string{"--net=/run/netns/" + e.netns, path}, args...)...)
}

// Raw returns a client of the engine's own socket.
func (e *Engine) Raw(t testing.TB) *Client {
	t.Helper()
	return NewClient(t, "unix://"+e.Socket, "")
}

// Relay returns a proxy to the engine, for a test that watches or holds a gateway's calls. [ServeUnix] serves it.
func (e *Engine) Relay(t testing.TB) *httputil.ReverseProxy {
	upstream := &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) {
		return net.Dial("unix", e.Socket)
	}}
	t.Cleanup(upstream.CloseIdleConnections)
	return &httputil.ReverseProxy{
		Rewrite:       func(r *httputil.ProxyRequest) { r.Out.URL.Scheme, r.Out.URL.Host = "http", "docker" },
		Transport:     upstream,
		FlushInterval: -1,
	}
}
