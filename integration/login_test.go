package integration

import (
	"crypto/tls"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"dockgate/integration/testbed"
	"dockgate/proxy/audit"
)

// newcomer is a person's machine, whose docker CLI follows its contexts and no variable.
type newcomer struct {
	*testbed.Client
	binary string
}

func newNewcomer(t *testing.T, g *testbed.Gateway) newcomer {
	t.Helper()
	return newcomer{testbed.NewClient(t, "", ""), g.Binary}
}

func (n newcomer) dockgate(args ...string) *testbed.Cmd {
	return testbed.Command(n.binary, args...).WithEnv("DOCKER_CONFIG=" + n.Config)
}

// paste prepares the line that `dockgate invite` has printed.
func (n newcomer) paste(line string, flags ...string) *testbed.Cmd {
	return n.dockgate(append(strings.Fields(line)[1:], flags...)...)
}

// joinBy runs an invitation's line on a new machine.
func joinBy(t *testing.T, g *testbed.Gateway, line string, flags ...string) newcomer {
	t.Helper()
	n := newNewcomer(t, g)
	n.paste(line, flags...).OK(t)
	return n
}

func (n newcomer) self(t *testing.T) (self struct{ User, Namespace, Serial, Expires string }) {
	t.Helper()
	testbed.Check(t, json.Unmarshal([]byte(n.dockgate("whoami", "-o", "json").OK(t)), &self))
	return self
}

func (n newcomer) contexts(t *testing.T) []string {
	t.Helper()
	return strings.Fields(n.Docker(t, "context", "ls", "--quiet"))
}

// copied returns another machine with all of this one's files, as from a backup.
func (n newcomer) copied(t *testing.T, g *testbed.Gateway) newcomer {
	t.Helper()
	other := newNewcomer(t, g)
	for _, name := range []string{"contexts", "dockgate", "config.json"} {
		testbed.Command("cp", "-a", filepath.Join(n.Config, name), other.Config).OK(t)
	}
	return other
}

func contextOf(g *testbed.Gateway, namespace string) string {
	return namespace + "." + strings.ReplaceAll(g.Addr, ":", "-")
}

func filesOf(t *testing.T, pattern ...string) []string {
	t.Helper()
	files, err := filepath.Glob(filepath.Join(pattern...))
	testbed.Check(t, err)
	return files
}

func TestCoreAnInvitationLogsInOnce(t *testing.T) {
	t.Parallel()
	g, name := testbed.SharedGateway(t), testbed.Name("alice")
	line := g.Run(t, "invite", name)
	if !strings.HasPrefix(line, "dockgate login https://"+g.Addr+" --invite ") || strings.Trim(line, "abcdefghijklmnopqrstuvwxyz0123456789 :/.-") != "" {
		t.Fatalf("not one plain line: %q", line)
	}
	alice := newNewcomer(t, g)
	alice.Docker(t, "context", "create", "before", "--docker", "host=unix:///nowhere")
	alice.Docker(t, "context", "use", "before")
	testbed.Command("sh", "-c", strings.Replace(line, "dockgate", g.Binary, 1)).WithEnv("DOCKER_CONFIG=" + alice.Config).OK(t)
	alice.Docker(t, "volume", "create", "data")
	if self := alice.self(t); self.User != name || self.Namespace != name {
		t.Errorf("logged in as %+v", self)
	}
	newNewcomer(t, g).paste(line).Fails(t, "has been used")

	secret := line[len(line)-26:]
	if found := testbed.Command("grep", "-rl", secret, filepath.Join(g.Dir, "pki")).Run(t).Stdout; found != "" || strings.Contains(g.Stdout()+g.Log(), secret) {
		t.Errorf("the secret is in a log, or in %q", found)
	}
	if keys := filesOf(t, g.Dir, "users", name, "*"); len(keys) > 0 {
		t.Errorf("the server holds %v", keys)
	}

	backup := alice.copied(t, g)
	alice.dockgate("logout").OK(t)
	if current, all := alice.Docker(t, "context", "show"), alice.contexts(t); current != "before" || len(all) != 2 {
		t.Errorf("after logout the context is %q, of %v", current, all)
	}
	if left := testbed.Command("grep", "-rlE", `PRIVATE KEY|"key"`, alice.Config).Run(t).Stdout; left != "" {
		t.Errorf("a key is left in %s", left)
	}
	backup.Refused(t, "Unauthorized", "ps")
	backup.dockgate("login").Fails(t, "ended or been revoked")

	var seen []string
	for text := range strings.Lines(g.Stdout()) {
		var e audit.Event
		if json.Unmarshal([]byte(text), &e) == nil && e.ObjectRef.Resource == "logins" && e.ObjectRef.Name == name && e.Stage == audit.ResponseComplete {
			seen = append(seen, e.Verb+" "+e.User.Username+" "+e.Annotations[audit.DecisionKey])
		}
	}
	for _, want := range []string{"create " + name + " allow", "create system:anonymous forbid", "delete " + name + " allow"} {
		if !slices.Contains(seen, want) {
			t.Errorf("the audit log lacks %q: %q", want, seen)
		}
	}
}

func TestOneOfSeveralMachinesWinsAnInvitation(t *testing.T) {
	t.Parallel()
	g := testbed.SharedGateway(t)
	line := g.Run(t, "invite", testbed.Name("raced"))
	var runs []*testbed.Process
	for range 6 {
		runs = append(runs, newNewcomer(t, g).paste(line, "--no-background").Start(t))
	}
	won := 0
	for _, run := range runs {
		if result := run.Wait(t); strings.Contains(result.Stdout, "Logged in") {
			won++
		} else if !strings.Contains(result.Stderr, "has been used") {
			t.Errorf("got %v", result)
		}
	}
	if won != 1 {
		t.Errorf("%d machines have logged in", won)
	}
}

// losingRelay passes connections on to the gateway. It drops whatever the gateway
// sends while lose reports true.
func losingRelay(t *testing.T, g *testbed.Gateway, lose func() bool) (address string) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testbed.Check(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	relay := func(client net.Conn) {
		defer client.Close()
		server, err := net.Dial("tcp", g.Addr)
		if err != nil {
			return
		}
		defer server.Close()
		go func() { _, _ = io.Copy(server, client) }()
		for buffer := make([]byte, 32<<10); ; {
			n, err := server.Read(buffer)
			if lose() {
				return
			}
			if _, failure := client.Write(buffer[:n]); failure != nil || err != nil {
				return
			}
		}
	}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go relay(client)
		}
	}()
	return listener.Addr().String()
}

func TestALostReplyDoesNotCostTheInvitation(t *testing.T) {
	t.Parallel()
	g, name := testbed.SharedGateway(t), testbed.Name("unlucky")
	var healed atomic.Bool
	relay := losingRelay(t, g, func() bool {
		records, _ := filepath.Glob(filepath.Join(g.Dir, "pki/issued/*."+name+".json"))
		return len(records) > 0 && !healed.Load()
	})
	line := strings.Replace(g.Run(t, "invite", name), g.Addr, relay, 1)
	unlucky := newNewcomer(t, g)
	unlucky.paste(line).Fails(t, "run the same line again")
	healed.Store(true)
	newNewcomer(t, g).paste(line).Fails(t, "has been used")
	backup := newNewcomer(t, g)
	testbed.Command("cp", "-a", filepath.Join(unlucky.Config, "dockgate"), backup.Config).OK(t)
	unlucky.paste(line).OK(t)
	unlucky.Docker(t, "ps")
	if records := filesOf(t, g.Dir, "pki/issued/*."+name+".json"); len(records) != 1 {
		t.Errorf("one login has the records %v", records)
	}
	g.Run(t, "user", "revoke", name, "--serial", unlucky.self(t).Serial)
	backup.paste(line).Fails(t, "has been revoked")
}

func TestLoginChecksTheServerFirst(t *testing.T) {
	t.Parallel()
	outside := func() (certificate, key string) {
		dir := testbed.NewPKI(t).Server(t, "127.0.0.1")
		return filepath.Join(dir, "cert.pem"), filepath.Join(dir, "key.pem")
	}
	certificate, key := outside()
	g := testbed.NewGateway(t, testbed.GatewayOptions{Env: []string{"DOCKGATE_TLS_CERT=" + certificate, "DOCKGATE_TLS_KEY=" + key}})
	line := g.Run(t, "invite", "alice")

	// This server shows the real CA after a certificate of its own.
	pair, err := tls.LoadX509KeyPair(certificate, key)
	testbed.Check(t, err)
	genuine, err := tls.LoadX509KeyPair(filepath.Join(g.Dir, "pki/ca.pem"), filepath.Join(g.Dir, "pki/ca-key.pem"))
	testbed.Check(t, err)
	pair.Certificate = append(pair.Certificate, genuine.Certificate...)
	listener, err := tls.Listen("tcp", "127.0.0.1:0", &tls.Config{Certificates: []tls.Certificate{pair}})
	testbed.Check(t, err)
	defer listener.Close()
	var heard atomic.Bool
	go func() {
		_ = http.Serve(listener, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { heard.Store(true) }))
	}()
	alice := newNewcomer(t, g)
	alice.paste(strings.Replace(line, g.Addr, listener.Addr().String(), 1)).Fails(t, "does not match the fingerprint")
	if heard.Load() {
		t.Error("the wrong server got a request")
	}
	alice.dockgate("login", "https://"+g.Addr).Fails(t, "cannot tell that")
	alice.paste(g.Run(t, "invite", "--oidc")).Fails(t, "OIDC")
	alice.paste(line[:len(line)-1]).Fails(t, "copy the whole line")

	// The outside certificate is replaced by one from another CA, before the line is used and after.
	rotate := func() {
		nextCertificate, nextKey := outside()
		testbed.Check(t, os.Rename(nextCertificate, certificate))
		testbed.Check(t, os.Rename(nextKey, key))
		g.Reload(t)
	}
	rotate()
	alice.paste(line).OK(t)
	alice.Docker(t, "ps")
	rotate()
	alice.dockgate("login").OK(t)
	alice.Docker(t, "ps")
}

func TestLoginsNeedTheCAsKey(t *testing.T) {
	t.Parallel()
	g := testbed.NewGateway(t, testbed.GatewayOptions{})
	line, alice := g.Run(t, "invite", "alice"), newNewcomer(t, g)
	g.Run(t, "init", "--host", "docker.example.com") // the server gets another certificate
	g.Reload(t)
	key := filepath.Join(g.Dir, "pki/ca-key.pem")
	testbed.Check(t, os.Rename(key, key+".away"))
	g.Command("invite", "bob").Fails(t, "ca-key.pem")
	alice.paste(line).Fails(t, "ca-key.pem")
	testbed.Check(t, os.Rename(key+".away", key))
	alice.paste(line).OK(t)
	alice.Docker(t, "ps")

	g.Stop(t)
	alice.dockgate("logout").Fails(t, "still logged in")
	alice.dockgate("logout", "--force").OK(t)
	if all := alice.contexts(t); len(all) != 1 {
		t.Errorf("the contexts %v are left", all)
	}
}

func TestContextsFollowTheTeams(t *testing.T) {
	t.Parallel()
	g, name := testbed.SharedGateway(t), testbed.Name("bob")
	first, second := testbed.Name("zteam"), testbed.Name("ateam")
	bob := newNewcomer(t, g)
	bob.Docker(t, "context", "create", contextOf(g, second), "--docker", "host=unix:///theirs")
	bob.paste(g.Run(t, "invite", name, "--namespace", first)).OK(t)
	if line := g.Run(t, "invite", name, "--namespace", second, "--role", "view"); line != "" {
		t.Errorf("a user who exists got %q", line)
	}
	bob.dockgate("login").OK(t)
	other := contextOf(g, second) + "-2"
	if self, all := bob.self(t), bob.contexts(t); self.Namespace != first || len(all) != 4 {
		t.Errorf("in %q, with the contexts %v", self.Namespace, all)
	}
	bob.Docker(t, "volume", "create", "data")
	if volumes := bob.Docker(t, "--context", other, "volume", "ls", "--quiet"); volumes != "" {
		t.Errorf("the other namespace has %q", volumes)
	}
	bob.Refused(t, "cannot create", "--context", other, "volume", "create", "data")

	g.WritePolicy(t, "users/"+name+".yaml", roleIn(second, "edit", name))
	bob.dockgate("login").OK(t)
	if current, all := bob.Docker(t, "context", "show"), bob.contexts(t); current != other || len(all) != 3 {
		t.Errorf("after the change of team the context is %q, of %v", current, all)
	}
	bob.Docker(t, "volume", "create", "data")
	g.WritePolicy(t, "users/"+name+".yaml", "")
	bob.dockgate("login").Fails(t, "is in no namespace")
}

func roleIn(namespace, role, user string) string {
	return "kind: RoleBinding\nmetadata: {name: " + testbed.Name("b") + ", namespace: " + namespace + "}\n" +
		"roleRef: {kind: ClusterRole, name: " + role + "}\nsubjects: [{kind: User, name: " + user + "}]\n"
}

func (n newcomer) awaitExpiry(t *testing.T) {
	t.Helper()
	testbed.Eventually(t, "the certificate expires", func() bool {
		time.Sleep(500 * time.Millisecond)
		return strings.Contains(n.Try(t, "volume", "ls").Stderr, "to renew it, run: dockgate login")
	})
}

func TestLoginsRenewThemselves(t *testing.T) {
	t.Parallel()
	g := newSocketGateway(t, testbed.GatewayOptions{Env: []string{"DOCKGATE_LOGIN_TTL=12s"}})
	// The first container waits for a helper, which on a slow machine could outlast such a certificate.
	startJob(t, g, g.AddUser(t, testbed.Name("first")), "-v", socketBind)
	stock := joinBy(t, g, g.Run(t, "invite", "stock"))
	events := stock.Command("events").Start(t)
	connected := joinBy(t, g, g.Run(t, "invite", "connected"), "--no-background")
	connected.dockgate("connect").OK(t)
	t.Cleanup(func() { connected.dockgate("disconnect").Run(t) })
	eventsByConnect := connected.Command("events").Start(t)
	asleep := joinBy(t, g, g.Run(t, "invite", "asleep"), "--no-background")
	stolen := asleep.copied(t, g)
	job := startJob(t, g, asleep.Client, "-v", socketBind)

	asleep.awaitExpiry(t) // and so have the first certificates of the others
	time.Sleep(time.Second)
	stock.Docker(t, "volume", "create", "later")
	events.WaitFor(t, "later")
	connected.Docker(t, "volume", "create", "later")
	eventsByConnect.WaitFor(t, "later")
	job.wantActsAs(t, "asleep")                        // containers go on while the laptop is off
	if self := asleep.self(t); self.User != "asleep" { // any command renews
		t.Errorf("got %+v", self)
	}
	asleep.Docker(t, "ps")
	if records := filesOf(t, g.Dir, "pki/issued/*.stock.json"); len(records) != 1 {
		t.Errorf("renewals have left %v", records)
	}

	g.Run(t, "user", "revoke", "stock")
	events.Wait(t)
	g.Run(t, "user", "revoke", "asleep")
	joinBy(t, g, g.Run(t, "invite", "asleep", "--again")).Docker(t, "ps")
	stolen.dockgate("login").Fails(t, "ended or been revoked")
	job.docker("ps").Fails(t, "Unauthorized")
	connected.dockgate("logout").OK(t)
	if current := connected.Docker(t, "context", "show"); current != "default" {
		t.Errorf("after logout the context is %q", current)
	}
}

func TestWhatIsOverIsSwept(t *testing.T) {
	t.Parallel()
	g := testbed.NewGateway(t, testbed.GatewayOptions{Env: []string{"DOCKGATE_LOGIN_TTL=2s", "DOCKGATE_LOGIN_GRACE=1s"}})
	late := g.Run(t, "invite", "late", "--ttl", "1s")
	first := joinBy(t, g, g.Run(t, "invite", "alice"), "--no-background")
	second := joinBy(t, g, g.Run(t, "invite", "alice", "--again"), "--no-background")
	second.awaitExpiry(t)
	testbed.Eventually(t, "only the last record of alice is left", func() bool {
		return len(filesOf(t, g.Dir, "pki/issued/*.alice.json")) == 1 && len(filesOf(t, g.Dir, "pki/invitations/*.json")) == 2
	})
	time.Sleep(time.Second)
	first.dockgate("login").Fails(t, "invite --again")
	second.dockgate("login").Fails(t, "invite --again")
	newNewcomer(t, g).paste(late).Fails(t, "expired")
	g.Command("invite", "alice").Fails(t, "has had a certificate")
	if files := filesOf(t, g.PolicyFile("*/late.yaml")); len(files) > 0 {
		t.Errorf("an unused invitation has left %v", files)
	}
}

func TestCallsBeforeAuthenticationAreBounded(t *testing.T) {
	t.Parallel()
	g := testbed.NewGateway(t, testbed.GatewayOptions{})
	const path = "/dockgate/login"
	stranger, admin := g.Admin(t), g.Admin(t)
	stranger.TLS.Certificates = nil
	for _, c := range []struct {
		from               *testbed.Client
		method, path, body string
		want               int
	}{
		{stranger, "GET", path, "", 200},
		{stranger, "POST", path, "{", 400},
		{stranger, "POST", path, "{}", 401},
		{stranger, "POST", path, `{"invitation":"x","csr":"AAAA"}`, 400},
		{stranger, "POST", path, strings.Repeat(" ", 64<<10+1), 413},
		{stranger, "DELETE", path, "", 401},
		{stranger, "PUT", path, "", 400},
		{stranger, "GET", path + "/../whoami", "", 401},
		{stranger, "POST", "/dockgate/invitations?name=x", "{}", 401},
		{admin, "POST", path, "{}", 400}, // a bundle does not renew itself
		{admin, "DELETE", path, "", 400},
	} {
		if reply := c.from.Do(t, c.method, c.path, c.body); reply.Status != c.want {
			t.Errorf("%s %s %.20q: got %v, want %d", c.method, c.path, c.body, reply, c.want)
		}
	}

	// Enough addresses to take every place send a header, and then no body.
	for i := range 9 * 32 {
		from := &net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, byte(2+i%9))}}
		conn, err := tls.DialWithDialer(from, "tcp", g.Addr, stranger.TLS)
		testbed.Check(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		_, err = io.WriteString(conn, "POST "+path+" HTTP/1.1\r\nHost: x\r\nContent-Length: 2\r\n\r\n")
		testbed.Check(t, err)
	}
	if reply := stranger.Do(t, "GET", path, ""); reply.Status != http.StatusOK {
		t.Errorf("beside slow calls: got %v", reply)
	}

	limited := false
	for range 2000 {
		if limited = stranger.Do(t, "GET", path, "").Status == http.StatusTooManyRequests; limited {
			break
		}
	}
	if !limited {
		t.Error("the calls have no limit")
	}
	admin.Docker(t, "version")
	joinBy(t, g, g.Run(t, "invite", "patient")).Docker(t, "ps")
}
