package integration

import (
	"bufio"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"dockgate/integration/testbed"
	"dockgate/proxy/connectwire"
	"dockgate/proxy/sandbox"
)

// openSandbox opens one by the gateway's API, and holds it not at all.
func openSandbox(t *testing.T, user *testbed.Client, seconds int) string {
	t.Helper()
	reply := user.Do(t, "POST", connectwire.SandboxesPath, fmt.Sprintf(`{"seconds": %d}`, seconds))
	wantReply(t, reply, http.StatusOK, "")
	var opened connectwire.Sandbox
	reply.Decode(t, &opened)
	return opened.Name
}

// holdSandbox keeps a sandbox for as long as the test runs, however slowly.
func holdSandbox(t *testing.T, user *testbed.Client, name string) {
	t.Helper()
	conn := user.Dial(t)
	_, err := fmt.Fprintf(conn, "GET %s?name=%s HTTP/1.1\r\nHost: localhost\r\n\r\n", connectwire.HoldPath, name)
	testbed.Check(t, err)
	status, err := bufio.NewReader(conn).ReadString('\n')
	testbed.Check(t, err)
	wantAll(t, status, " 200 ")
}

// addVolume uses a connection of its own, as that stays in the sandbox.
func addVolume(t *testing.T, user *testbed.Client, name string) testbed.Reply {
	t.Helper()
	return testbed.NewClient(t, user.Host, user.CertDir).Do(t, "POST", "/volumes/create", `{"Name": "data"}`, connectwire.SandboxHeader+": "+name)
}

func TestSandboxPassesSignalsAndItsTime(t *testing.T) {
	t.Parallel()
	gate := testbed.SharedGateway(t)
	ci := gate.AddUser(t, testbed.Name("ci"))
	wantCode := func(result testbed.Result, code int, text string) {
		t.Helper()
		if result.Code != code || !strings.Contains(result.Output(), text) {
			t.Errorf("want the exit code %d and %q: %s", code, text, result)
		}
	}

	trapping := inSandbox(t, ci, `trap 'docker volume create last-words; exit 3' TERM; echo ready; sleep 600 & wait`).Start(t)
	trapping.WaitFor(t, "ready")
	wantCode(trapping.Stop(t), 3, "last-words")
	plain := startSandbox(t, ci)
	plain.process.Signal(t, syscall.SIGUSR1)
	wantCode(plain.process.Wait(t), 128+int(syscall.SIGUSR1), "")
	wantCode(inSandbox(t, ci, "sleep 600", "--ttl", "1s").Run(t), 124, "passed its time of 1s")
	wantCode(testbed.Command(testbed.Binary(t), "sandbox", "no-such-command").WithEnv(ci.Env()...).Run(t), 127, "not found")
	wantCode(inSandbox(t, ci, "true", "--ttl", "8d").Run(t), 2, "at most 7d")

	// script(1) gives it a terminal, and Ctrl-C reaches the command from there.
	const onTerminal = ` sandbox -- sh -c 'trap "exit 9" INT; read line </dev/tty; test -t 1 && echo "$line" ready; while :; do sleep 0.1; done'`
	terminal := testbed.Command("script", "-qec", "exec "+testbed.Binary(t)+onTerminal, "/dev/null").WithEnv(ci.Env()...).Start(t)
	for _, keys := range [][2]string{{"typed\n", "typed ready"}, {"\x03", ""}} {
		_, err := fmt.Fprint(terminal.Stdin, keys[0])
		testbed.Check(t, err)
		terminal.WaitFor(t, keys[1])
	}
	wantCode(terminal.Wait(t), 9, "")
	wantGone(t, gate, ci.Name+".")

	// The gateway keeps the time itself, however firmly a client holds on.
	name := openSandbox(t, ci, 3)
	addVolume(t, ci, name) // on a slow machine it may be too late
	held := ci.Do(t, "GET", connectwire.HoldPath+"?name="+name, "")
	if held.Status != http.StatusGone {
		wantReply(t, held, http.StatusOK, "it has passed its time")
	}
	wantReply(t, addVolume(t, ci, name), http.StatusGone, "has ended")
	awaitNoTraces(t, gate, name)
}

func TestSandboxGoesWithItsClientAndOutlastsARestart(t *testing.T) {
	t.Parallel()
	gate := newSocketGateway(t, testbed.GatewayOptions{})
	ci := gate.AddUser(t, testbed.Name("ci"))
	live, killed, killedMeanwhile := startSandbox(t, ci), startSandbox(t, ci), startSandbox(t, ci)
	for _, s := range []sandboxed{live, killed, killedMeanwhile} {
		s.Docker(t, "run", "-d", "--name", "db", "--network", "none", "-v", "data:/data", testbed.Image, "sleep", "600")
	}
	labelled := startJob(t, gate, ci, "-v", socketBind, "--label", "dockgate.sandbox=true")
	labelled.docker("volume", "create", "kept").OK(t)

	gate.Process.Kill()
	killedMeanwhile.process.Kill()
	gate.Start(t)
	testbed.Eventually(t, "the job is served again", func() bool { return killed.Try(t, "exec", "db", "true").Code == 0 })
	killed.process.Kill()
	awaitNoTraces(t, gate, killed.name)
	awaitNoTraces(t, gate, killedMeanwhile.name)

	live.Docker(t, "exec", "db", "true")
	wantLines(t, "the labelled container's volumes", labelled.docker("volume", "ls", "-q").OK(t), "kept")
	live.finish(t)
	wantGone(t, gate, live.name)

	// The next one clears away what the killed ones have left on their machine.
	folders, err := filepath.Glob(filepath.Join(ci.Config, "dockgate", "sandboxes", "*"))
	if len(folders) != 2 {
		t.Fatalf("the killed clients left %v: %v", folders, err)
	}
	for _, folder := range folders {
		testbed.Check(t, os.Chtimes(folder, time.Time{}, time.Now().Add(-time.Hour)))
	}
	inSandbox(t, ci, "true").OK(t)
	for _, path := range append(folders, strings.TrimPrefix(killed.Host, "unix://")) {
		if _, err := os.Lstat(path); err == nil {
			t.Errorf("%s is still there", path)
		}
	}
}

func TestNamespaceCleanTakesItsSandboxes(t *testing.T) {
	t.Parallel()
	gate := socketGateway(t)
	ci, other := gate.AddUser(t, testbed.Name("ci")), gate.AddUser(t, testbed.Name("other"))
	job, spared := startSandbox(t, ci), startSandbox(t, other)
	job.Docker(t, "create", "--network", "none", "-v", "data:/data", testbed.Image)
	spared.Docker(t, "volume", "create", "data")
	// This one is of a sandbox whose record was lost.
	gate.Engine.Raw(t).Docker(t, "volume", "create", "ns-"+ci.Name+".lostrecord__data")

	wantAll(t, gate.Run(t, "namespace", "clean", ci.Name, "--yes"), "ended sandbox/"+job.name, "removed volumes/data")
	if result := job.process.Wait(t); result.Code != 125 || !strings.Contains(result.Stderr, "its sandbox has ended") {
		t.Errorf("the job: %s", result)
	}
	awaitNoTraces(t, gate, job.name)
	awaitNoTraces(t, gate, ci.Name+".lostrecord")
	wantLines(t, "another namespace's sandbox", spared.Docker(t, "volume", "ls", "-q"), "data")
	spared.finish(t)
}

// The benchmark Sandboxes does the same with the real command, and at full size.
func TestManySandboxesAreLimitedAndLeaveNothing(t *testing.T) {
	t.Parallel()
	gate := testbed.NewGateway(t, testbed.GatewayOptions{})
	ci := gate.AddUser(t, testbed.Name("ci"))
	var names []string
	for range sandbox.MaxPerUser {
		name := openSandbox(t, ci, 3600)
		names = append(names, name)
		holdSandbox(t, ci, name)
	}
	wantReply(t, ci.Do(t, "POST", connectwire.SandboxesPath, `{"seconds": 600}`), http.StatusTooManyRequests, "limit of 256 sandboxes")
	for _, bad := range []string{`{}`, `{"seconds": -1}`, `{"seconds": 9223372036854775807}`, `{"seconds": 1, "roles": ["view"]}`} {
		wantReply(t, ci.Do(t, "POST", connectwire.SandboxesPath, bad), http.StatusBadRequest, "")
	}

	const atOnce = 8
	var jobs sync.WaitGroup
	for first := range atOnce {
		jobs.Go(func() {
			for i := len(names) - 1 - first; i >= 0; i -= atOnce {
				if i >= len(names)-2*atOnce {
					wantReply(t, addVolume(t, ci, names[i]), http.StatusCreated, "")
				}
				wantReply(t, ci.Do(t, "DELETE", connectwire.SandboxesPath+"?name="+names[i], ""), http.StatusOK, "")
			}
		})
	}
	jobs.Wait()
	awaitNoTraces(t, gate, ci.Name+".")
	inSandbox(t, ci, "true").OK(t)
}
