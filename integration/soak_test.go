package integration

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"dockgate/integration/testbed"
	"dockgate/proxy/audit"
)

// soak is a gateway on an engine of its own, with a plugin and a small disk for its audit log.
// Every write carries a mark of its own, which starts with "never" if it must be refused.
type soak struct {
	*testing.T
	gate    *testbed.Gateway
	gauges  gauges
	plugin  *testbed.Plugin
	hung    atomic.Bool // the plugin
	disk    string
	clients []*testbed.Client
	marks   atomic.Int64
}

var soakMark = regexp.MustCompile(`(never|write)-\w+-\d+-mark`)

func newSoak(t *testing.T) *soak {
	s := &soak{T: t, gauges: newGauges(), disk: testbed.Files(t, nil)}
	testbed.Command("mount", "-t", "tmpfs", "-o", "size=32m", "soak", s.disk).OK(t)
	testbed.Check(t, os.Mkdir(s.disk+"/tmp", 0o700))
	s.plugin = testbed.NewPlugin(t, func(call testbed.PluginCall) string {
		for s.hung.Load() && t.Context().Err() == nil {
			time.Sleep(20 * time.Millisecond)
		}
		if strings.Contains(string(call.RequestBody), "never-vetoed") {
			return "vetoed"
		}
		return ""
	})
	s.gate = testbed.NewGateway(t, testbed.GatewayOptions{
		Engine: testbed.NewEngine(t, testbed.EngineOptions{}),
		Env:    []string{s.gauges.setting(), "DOCKGATE_AUDIT_LOG=" + s.disk + "/audit.log", "TMPDIR=" + s.disk + "/tmp"},
		Policy: map[string]string{
			"chain.yaml":  fmt.Sprintf("kind: AuthorizationConfiguration\nauthorizers: [{type: RBAC, name: rbac}]\nplugins: [{name: %s, timeout: 1s}]\n", s.plugin.Name),
			"reader.yaml": rulesFor("reader", "{verbs: [list], resources: [volumes]}"),
		},
	})
	return s
}

func (s *soak) user(name string, flags ...string) *testbed.Client {
	c := s.gate.AddUser(s.T, name, flags...)
	s.clients = append(s.clients, c)
	return c
}

func (s *soak) mark(prefix string) string { return fmt.Sprintf("%s-%d-mark", prefix, s.marks.Add(1)) }

// works creates and lists volumes. If the user is confined, no other user's may show.
func (s *soak) works(c *testbed.Client, confined bool) chore {
	return func() bool {
		name := s.mark("write-" + c.Name)
		created := ask(c, "POST", "/volumes/create", `{"Name":"`+name+`"}`)
		if seen := soakMark.FindString(created.Body); seen != name && (seen != "" || created.Status == http.StatusCreated) {
			s.Errorf("%s created %s and got %v", c.Name, name, created)
		}
		listed := ask(c, "GET", "/volumes", "")
		for _, seen := range soakMark.FindAllString(listed.Body, -1) {
			if confined && !strings.HasPrefix(seen, "write-"+c.Name+"-") {
				s.Errorf("%s was shown %s", c.Name, seen)
			}
		}
		removed := ask(c, "DELETE", "/volumes/"+name, "")
		return created.Status == http.StatusCreated && strings.Contains(listed.Body, name) && removed.Status == http.StatusNoContent
	}
}

// isRefused makes a call that must fail whatever is broken. In path and body, @ is its mark.
func (s *soak) isRefused(c *testbed.Client, status int, why, path, body string) chore {
	return func() bool {
		fill := strings.NewReplacer("@", s.mark("never-"+why))
		reply := ask(c, "POST", fill.Replace(path), fill.Replace(body))
		if reply.Status != 0 && reply.Status < http.StatusBadRequest {
			s.Errorf("%s, %s: allowed with %v", c.Name, why, reply)
		}
		return reply.Status == status
	}
}

func (s *soak) chores() []chore {
	alice, bob, ops := s.user("alice"), s.user("bob"), s.user("ops", "--role", "edit", "--host-wide")
	reader, former := s.user("reader", "--role", "none", "--host-wide"), s.user("former", "--role", "edit", "--host-wide")
	s.gate.Run(s.T, "user", "revoke", "former")
	testbed.Eventually(s.T, "the revocation", func() bool { return ask(former, "GET", "/_ping", "").Status == http.StatusUnauthorized })
	return []chore{
		s.works(alice, true), s.works(bob, true), s.works(ops, false),
		func() bool { return ask(reader, "GET", "/volumes", "").Status == http.StatusOK },
		s.isRefused(reader, http.StatusForbidden, "rbac", "/volumes/create", `{"Name":"@"}`),
		s.isRefused(former, http.StatusUnauthorized, "revoked", "/volumes/create", `{"Name":"@"}`),
		s.isRefused(bob, http.StatusForbidden, "vetoed", "/volumes/create", `{"Name":"@"}`),
		s.isRefused(ops, http.StatusForbidden, "privileged", "/containers/create?name=@", `{"Image":"busybox","HostConfig":{"Privileged":true}}`),
	}
}

// halve leaves the first half of a file, and returns the function that completes it.
func (s *soak) halve(path string) (mend func()) {
	whole, err := os.ReadFile(path)
	testbed.Check(s.T, errors.Join(err, os.WriteFile(path, whole[:len(whole)/2], 0o600)))
	return func() { testbed.Check(s.T, os.WriteFile(path, whole, 0o600)) }
}

func (s *soak) fillDisk() (free func()) {
	filler := filepath.Join(s.disk, "filler")
	if err := os.WriteFile(filler, make([]byte, 32<<20), 0o600); !errors.Is(err, syscall.ENOSPC) {
		s.Fatalf("filling the disk: %v", err)
	}
	testbed.Eventually(s.T, "the audit log to fail", func() bool { return s.gauges.read(s.T, "dockgate_audit_failures_total") > 0 })
	return func() { testbed.Check(s.T, os.Remove(filler)) }
}

// stall leaves requests of every kind half done, and returns the function that drops their connections.
func (s *soak) stall(c *testbed.Client) (vanish func()) {
	box := c.Docker(s.T, "run", "--detach", "--network", "none", "--stop-timeout", "0", testbed.Image, "sleep", "3600")
	locked := c.Docker(s.T, "create", "--network", "none", testbed.Image) // by the daemon, while a copy lasts
	const end, upload = " HTTP/1.1\r\nHost: docker\r\n\r\n", " HTTP/1.1\r\nHost: docker\r\nContent-Type: application/x-tar\r\nContent-Length: 99999\r\n\r\npart"
	var conns []testbed.Conn
	for _, sent := range []string{
		"GET /volumes HTTP/1.1\r\nHo",
		"POST /volumes/create HTTP/1.1\r\nContent-Type: application/json\r\nContent-Length: 99\r\n\r\n{\"Name\":\"" + s.mark("never-whole") + `"}`,
		"PUT /containers/" + locked + "/archive?path=/tmp" + upload,
		"POST /images/load" + upload,
		"POST /build" + upload,
		"GET /events" + end,
		"GET /containers/" + box + "/export" + end,
		"GET /containers/" + box + "/logs?follow=1&stdout=1" + end,
		"POST /containers/" + box + "/wait" + end + "\r\n", // with the start of another request
	} {
		conn := c.Dial(s.T)
		_, err := io.WriteString(conn, sent)
		testbed.Check(s.T, err)
		conns = append(conns, conn)
	}
	var exec struct{ ID string }
	c.Do(s.T, "POST", "/containers/"+box+"/exec", `{"Cmd":["cat"],"AttachStdin":true,"AttachStdout":true}`).Decode(s.T, &exec)
	conn, _, _ := sendByHand(s.T, c, "POST /exec/"+exec.ID+"/start", upgradeToTCP, "{}")
	return func() {
		for _, conn := range append(conns, conn) {
			_ = conn.Close() // The gateway may have been first.
		}
	}
}

func (s *soak) hangUp() {
	for _, c := range s.clients {
		c.HTTP.CloseIdleConnections()
	}
}

// checkRecord compares what reached the daemon with what may have.
func (s *soak) checkRecord() {
	log, err := os.Open(s.disk + "/audit.log")
	testbed.Check(s.T, err)
	audited := map[string]bool{}
	for event, err := range audit.Read(log) {
		if err == nil && event.Stage == audit.RequestReceived { // a full disk cuts a line
			audited[event.Verb+" "+soakMark.FindString(event.ObjectRef.Name)] = true
		}
	}
	testbed.Check(s.T, log.Close())
	done := map[string]bool{}
	for _, request := range s.gate.Engine.Requests() {
		method, _, _ := strings.Cut(request, " ")
		mark := soakMark.FindString(request)
		write := map[string]string{"POST": "create ", "DELETE": "delete "}[method] + mark
		switch {
		case mark == "" || method == "GET":
			continue
		case strings.HasPrefix(mark, "never"):
			s.Errorf("allowed by mistake: %s", request)
		case done[write]:
			s.Errorf("sent twice: %s", request)
		case !audited[write]:
			s.Errorf("not in the audit log: %s", request)
		}
		done[write] = true
	}
	if s.Logf("%d writes reached the daemon", len(done)); len(done) < 50 {
		s.Error("too few writes to show anything")
	}
}

func TestSoakOfMixedUsersWhileThingsBreak(t *testing.T) {
	t.Parallel()
	s := newSoak(t)
	gate := s.gate
	goroutines, descriptors := s.gauges.read(t, "go_goroutines")+scrape, s.gauges.read(t, "process_open_fds")+scrape

	users := startCrowd(t, 40*time.Millisecond, s.chores()...)
	users.thrives(t, "nothing broken")

	// This comes before the kill, as a policy that was replaced keeps its plugins' connections for a minute.
	pki := gate.Dir + "/pki/"
	mends := []func(){s.halve(gate.PolicyFile("reader.yaml")), s.halve(gate.PolicyFile("chain.yaml")), s.halve(pki + "ca.pem"), s.halve(pki + "server.pem")}
	testbed.Check(t, os.Rename(pki+"revoked", pki+"moved"))
	gate.Process.WaitFor(t, "cannot reload policy")
	gate.Process.WaitFor(t, "cannot reload certificates")
	s.hangUp() // so that handshakes are made too
	users.thrives(t, "policy and certificates half-written")
	testbed.Check(t, os.Rename(pki+"moved", pki+"revoked"))
	for _, mend := range slices.Backward(mends) {
		mend()
	}

	free := s.fillDisk()
	users.endures(t, "the disk full")
	gate.Process.Kill() // in the middle of a line of the audit log
	users.endures(t, "the gateway killed")
	free()
	records, err := filepath.Glob(pki + "*/*.json")
	testbed.Check(t, err)
	for _, record := range records { // It starts, and revokes, by their names alone.
		s.halve(record)
	}
	gate.Start(t)
	users.thrives(t, "the gateway back")

	gate.Engine.Stop(t)
	users.endures(t, "the daemon down")
	gate.Engine.Start(t)
	users.thrives(t, "the daemon back")

	s.hung.Store(true)
	users.endures(t, "the plugin hung")
	s.hung.Store(false)
	users.thrives(t, "the plugin back")
	if s.gauges.read(t, `dockgate_plugin_failures_total{plugin="`+s.plugin.Name+`"}`) == 0 {
		t.Error("the plugin's failures were not counted")
	}

	free = s.fillDisk()
	users.endures(t, "the disk full")
	free()
	users.thrives(t, "room on the disk")

	alice, ops := s.clients[0], s.clients[2]
	testbed.Command(testbed.RepoFile("integration/testbed/busybox.sh"), testbed.Image).WithEnv(alice.Env()...).OK(t)
	vanishers := []func(){s.stall(alice), s.stall(ops)}
	users.thrives(t, "stalled clients")
	for _, vanish := range vanishers {
		vanish()
	}
	users.thrives(t, "vanished clients")
	users.stop()
	s.hangUp()

	s.gauges.fallsTo(t, "dockgate_open_streams", 0)
	const ofHelpers = 20 // those for cgroups and for disk use have started since, and stay
	s.gauges.fallsTo(t, "go_goroutines", goroutines+ofHelpers)
	// Pooled connections last a minute, unless a call finds them dead.
	gate.Engine.Stop(t)
	ask(ops, "GET", "/_ping", "")
	s.plugin.Stop()
	ask(ops, "GET", "/_ping", "")
	s.hangUp()
	s.gauges.fallsTo(t, "process_open_fds", descriptors)
	if left, err := os.ReadDir(s.disk + "/tmp"); len(left) > 0 || err != nil {
		t.Errorf("temporary files: %v, %v", left, err)
	}
	s.checkRecord()
}
