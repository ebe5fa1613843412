package testbed

import (
	"cmp"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/moby/sys/atomicwriter"
)

// GatewayOptions describe a gateway. The zero value is one with default settings in front of the shared engine.
type GatewayOptions struct {
	Engine   *Engine           // by default SharedEngine
	Upstream string            // in place of an engine, such as "unix://" + ServeUnix(t, handler)
	Env      []string          // more NAME=value settings, for `serve` and every other subcommand
	Args     []string          // more flags for `serve`
	Policy   map[string]string // files to add to the first policy folder
	Binary   string            // in place of this checkout's dockgate, such as a [Release]
	Stopped  bool              // leave the first Start to the test
}

// Gateway is `dockgate serve` with a state folder of its own. A data race in it fails the test.
type Gateway struct {
	Engine  *Engine  // nil if GatewayOptions.Upstream was set
	Dir     string   // DOCKGATE_DIR
	Addr    string   // DOCKGATE_LISTEN
	Env     []string // its settings; a change counts from the next Start
	Binary  string   // the program; a change counts from the next Start or Command
	Process *Process // the latest `serve`

	args             []string
	oldLog, oldAudit string
	reloading        sync.Mutex
}

var sharedGateway Shared[Gateway]

// SharedGateway returns a gateway with default settings that all tests share, in front of SharedEngine.
// Tests may add users with a Name, and policy that concerns only those users.
func SharedGateway(t testing.TB) *Gateway {
	t.Helper()
	SharedEngine(t)
	g := sharedGateway.Get(t, func(t testing.TB) *Gateway { return NewGateway(t, GatewayOptions{}) })
	g.CheckLogAfter(t)
	return g
}

// CheckLogAfter is for each test that uses a [Shared] gateway. When the test ends, a data race or a
// panic in the gateway fails it, and a test that has failed prints the end of the log.
func (g *Gateway) CheckLogAfter(t testing.TB) { t.Cleanup(func() { g.checkLog(t) }) }

// NewGateway starts a gateway for this test alone.
func NewGateway(t testing.TB, options GatewayOptions) *Gateway {
	t.Helper()
	Require(t)
	g := &Gateway{
		Engine: options.Engine,
		Dir:    filepath.Join(scratch(t, "gateway"), "state"),
		Addr:   "127.0.0.1:" + Port(),
		Binary: cmp.Or(options.Binary, binary()),
		args:   options.Args,
	}
	if options.Upstream == "" {
		if g.Engine == nil {
			g.Engine = SharedEngine(t)
		}
		options.Upstream = "unix://" + g.Engine.Socket
	}
	g.Env = append([]string{"DOCKGATE_DIR=" + g.Dir, "DOCKGATE_LISTEN=" + g.Addr, "DOCKGATE_UPSTREAM=" + options.Upstream}, options.Env...)
	if len(options.Policy) > 0 {
		g.Run(t, "init")
	}
	for name, text := range options.Policy {
		writeFile(t, g.PolicyFile(name), text)
	}
	t.Cleanup(func() {
		if g.Process != nil {
			g.Process.Kill()
			g.checkLog(t)
		}
	})
	if !options.Stopped {
		g.Start(t)
	}
	return g
}

var (
	crash      = regexp.MustCompile(`WARNING: DATA RACE|http: panic serving|(?m)^panic: |panic: .*goroutine \d+ \[running\]`)
	reloadLine = regexp.MustCompile(`(?m)^.*INFO reloaded.*\n`)
)

// checkLog fails the test if the gateway has logged a data race or a panic. For a test that has
// failed otherwise, it prints the end of the log, and any panic of the daemon's.
func (g *Gateway) checkLog(t testing.TB) {
	t.Helper()
	log := g.Log()
	at := crash.FindStringIndex(log)
	if at != nil {
		t.Errorf("dockgate:\n%.8000s", log[at[0]:])
	} else if t.Failed() {
		sinceStart := log[max(0, strings.Index(log, "serving")):]
		log = reloadLine.ReplaceAllString(sinceStart, "")
		t.Logf("dockgate's log:\n%s", log[max(0, len(log)-2000):])
	}
	if t.Failed() && g.Engine != nil {
		if stack := PanicIn(g.Engine.Log()); stack != "" {
			t.Logf("the daemon's log:\n%.3000s", stack)
		}
	}
}

var serving = regexp.MustCompile(`INFO.*serving`)

// Start runs `dockgate serve` and waits until it is ready.
func (g *Gateway) Start(t testing.TB) {
	t.Helper()
	g.oldLog = g.Log()
	g.oldAudit = g.Stdout()
	g.Process = g.Command(append([]string{"serve"}, g.args...)...).launch(t)
	g.Process.Until(t, "start serving", func() bool { return serving.MatchString(g.Process.Stderr()) })
}

// Stop sends SIGTERM and waits for the gateway to end. Process.Kill is kill -9.
func (g *Gateway) Stop(t testing.TB) Result {
	t.Helper()
	return g.Process.Stop(t)
}

// Log is what the gateway has written to standard error, over all its runs.
func (g *Gateway) Log() string {
	if g.Process == nil {
		return ""
	}
	return g.oldLog + g.Process.Stderr()
}

// Stdout is what the gateway has written to standard output, over all its runs: by default, the audit log.
func (g *Gateway) Stdout() string {
	if g.Process == nil {
		return ""
	}
	return g.oldAudit + g.Process.Stdout()
}

// Command prepares a dockgate subcommand with this gateway's settings.
// In front of a rootless engine it runs as the engine's account, which must see its sockets for containers.
func (g *Gateway) Command(args ...string) *Cmd {
	if g.Engine == nil || !g.Engine.Rootless() {
		return Command(g.Binary, args...).WithEnv(g.Env...)
	}
	// The account may not reach the checkout, so the program is opened first. Files come and go under chown.
	const asAccount = `chown -Rf dockgate-rootless: "${DOCKGATE_DIR%/*}" ${DOCKGATE_WORKLOAD_DIR:-}
		exec setpriv --reuid dockgate-rootless --regid dockgate-rootless --clear-groups /proc/self/fd/9 "$@" 9<"$0"`
	return Command("sh", append([]string{"-c", asAccount, g.Binary}, args...)...).WithEnv(g.Env...)
}

// Run runs a dockgate subcommand that must succeed, and returns its standard output, trimmed.
func (g *Gateway) Run(t testing.TB, args ...string) string {
	t.Helper()
	return g.Command(args...).OK(t)
}

// AddUser runs `dockgate user add` with the flags, and returns a client with the new bundle.
func (g *Gateway) AddUser(t testing.TB, name string, flags ...string) *Client {
	t.Helper()
	g.Run(t, append([]string{"user", "add", name}, flags...)...)
	return g.User(t, name)
}

// Admin returns a client with the bundle that the first start made.
func (g *Gateway) Admin(t testing.TB) *Client {
	t.Helper()
	return g.User(t, "admin")
}

// User returns a client with the bundle in users/NAME.
func (g *Gateway) User(t testing.TB, name string) *Client {
	t.Helper()
	c := NewClient(t, "tcp://"+g.Addr, filepath.Join(g.Dir, "users", name))
	c.Name = name
	return c
}

// PolicyFile returns the path of a file in the policy folder.
func (g *Gateway) PolicyFile(name string) string { return filepath.Join(g.Dir, "policy", name) }

// WritePolicy puts a file in the policy folder, and returns once it is in force.
// If it is not valid, the test fails and the file is taken away again.
func (g *Gateway) WritePolicy(t testing.TB, name, text string) {
	t.Helper()
	g.reloading.Lock()
	defer g.reloading.Unlock()
	Check(t, atomicwriter.WriteFile(g.PolicyFile(name), []byte(text), 0o644))
	outcome := g.reload(t)
	if !strings.Contains(outcome, policyLoaded) {
		Check(t, os.Remove(g.PolicyFile(name)))
		t.Fatalf("%s was not loaded: %s", name, outcome)
	}
}

// Reload sends SIGHUP, and returns once the gateway has read its files again, whether or not it took them.
func (g *Gateway) Reload(t testing.TB) {
	t.Helper()
	g.reloading.Lock()
	defer g.reloading.Unlock()
	g.reload(t)
}

const policyLoaded = "reloaded policy"

var reloadOutcome = regexp.MustCompile(`(?m)^.*(reloaded|cannot reload) policy.*$`)

// reload returns the log line that gives the outcome. It goes round twice,
// as the first outcome may be that of a reload which began before the caller's change.
func (g *Gateway) reload(t testing.TB) (outcome string) {
	t.Helper()
	for range 2 {
		from := len(g.Process.Stderr())
		g.Process.Signal(t, syscall.SIGHUP)
		g.Process.Until(t, "reload its policy", func() bool {
			log := g.Process.stderrFrom(from)
			outcome = reloadOutcome.FindString(log)
			return outcome != "" && containsAll(log, []string{" certificates", " audit log"})
		})
	}
	return outcome
}
