package integration

import (
	"bufio"
	"crypto/tls"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"dockgate/integration/testbed"
)

// hostWideAdmin are the flags of `user add` for a user whom only identity can stop.
var hostWideAdmin = []string{"--role", "cluster-admin", "--host-wide"}

// openEcho starts an exec of cat, and returns it with a function that proves that it still works.
func openEcho(t *testing.T, c *testbed.Client, container string) (*testbed.Process, func()) {
	t.Helper()
	exec := c.Command("exec", "-i", container, "cat").Start(t)
	echo := func() {
		t.Helper()
		word := testbed.Name("echo")
		_, err := io.WriteString(exec.Stdin, word+"\n")
		testbed.Check(t, err)
		exec.WaitFor(t, word)
	}
	echo()
	return exec, echo
}

// pingOn sends a ping on an open connection, and returns 0 if that has been closed.
func pingOn(conn testbed.Conn) int {
	if _, err := io.WriteString(conn, "HEAD /_ping HTTP/1.1\r\nHost: docker\r\n\r\n"); err != nil {
		return 0
	}
	reply, err := http.ReadResponse(bufio.NewReader(conn), &http.Request{Method: http.MethodHead})
	if err != nil || reply.Body.Close() != nil {
		return 0
	}
	return reply.StatusCode
}

func TestUnauthenticatedCallersGetABare401(t *testing.T) {
	t.Parallel()
	g := testbed.SharedGateway(t)
	outsider := testbed.NewClient(t, "tcp://"+g.Addr, testbed.NewPKI(t).Client(t, "admin", "system:masters"))
	server, err := tls.LoadX509KeyPair(filepath.Join(g.Dir, "pki/server.pem"), filepath.Join(g.Dir, "pki/server-key.pem"))
	testbed.Check(t, err)
	for name, certificates := range map[string][]tls.Certificate{"none": nil, "another CA's": outsider.TLS.Certificates, "the server's": {server}} {
		c, volume := g.Admin(t), testbed.Name("stranger")
		c.TLS.Certificates = certificates
		if reply := c.Do(t, http.MethodPost, "/volumes/create", `{"Name":"`+volume+`"}`); reply.Status != http.StatusUnauthorized || reply.Body != `{"message":"Unauthorized"}`+"\n" {
			t.Errorf("%s: got %v", name, reply)
		}
		g.Engine.NeverSaw(t, volume)
	}
	g.Admin(t).Docker(t, "version")
	testbed.Eventually(t, "the audit log gives the cause", func() bool { return strings.Contains(g.Stdout(), "signed by unknown authority") })
}

func TestABundleWorksAsEnvironmentAndAsContext(t *testing.T) {
	t.Parallel()
	g := testbed.SharedGateway(t)
	user := g.AddUser(t, testbed.Name("a@b.c:"), "--role", "view", "--host-wide")
	moved := filepath.Join(testbed.Files(t, nil), "it's moved")
	testbed.Check(t, os.CopyFS(moved, os.DirFS(user.CertDir)))
	bare := []string{user.Env()[0], "DOCKER_CONFIG=" + user.Config} // only the CLI on the PATH
	for name, script := range map[string]string{
		"env.sh":  `. "$1/env.sh"; [ "$DOCKER_CERT_PATH" = "$1" ]; docker ps; docker volume create x`,
		"context": `docker context import work "$1/context.tar"; docker --context work ps; docker --context work volume create x`,
	} {
		result := testbed.Command("/bin/bash", "-ec", script, "bash", moved).WithEnv(bare...).Fails(t, `User "`+user.Name+`" cannot create`)
		if !strings.Contains(result.Stdout, "CONTAINER ID") {
			t.Errorf("%s: %v", name, result)
		}
	}
	user.Python(`import os, socket, ssl
os.chdir(os.environ["DOCKER_CERT_PATH"])
context = ssl.create_default_context(cafile="ca.pem")
context.verify_flags |= ssl.VERIFY_X509_STRICT
context.load_cert_chain("cert.pem", "key.pem")
context.wrap_socket(socket.create_connection(sys.argv[1].split(":")), server_hostname="localhost").close()
assert client.ping()`, g.Addr).OK(t)
}

// How soon is held to a test's own clock in packages reload and proxy, and measured by BenchmarkRevocation.
func TestRevocationEndsEveryKindOfConnection(t *testing.T) {
	t.Parallel()
	g := testbed.SharedGateway(t)
	name := testbed.Name("leaver")
	leaver, admin := g.AddUser(t, name, hostWideAdmin...), g.Admin(t)
	container := admin.Sleeper(t, "--network", "none")
	exec, _ := openEcho(t, leaver, container)
	_, othersEcho := openEcho(t, admin, container)
	events := leaver.Command("events", "--since", "0", "--filter", "container="+container).Start(t)
	events.Until(t, "an event", func() bool { // other tests' events may have pushed its start out of the replay
		admin.Docker(t, "exec", container, "true")
		return events.Stdout() != ""
	})
	leaver.TLS.ClientSessionCache = tls.NewLRUClientSessionCache(1)
	keptAlive := leaver.Dial(t)
	if status := pingOn(keptAlive); status != http.StatusOK {
		t.Fatalf("before the revocation: %d", status)
	}

	g.Run(t, "user", "revoke", name)
	if _, err := keptAlive.Read(make([]byte, 1)); err == nil || os.IsTimeout(err) {
		t.Errorf("the kept-alive connection was not closed: %v", err)
	}
	exec.Wait(t)
	events.Wait(t)
	resumed := leaver.Dial(t)
	if status := pingOn(resumed); status != http.StatusUnauthorized || !resumed.(*tls.Conn).ConnectionState().DidResume {
		t.Errorf("resumed %v: got %d", resumed.(*tls.Conn).ConnectionState().DidResume, status)
	}
	leaver.Refused(t, "Unauthorized", "ps")
	othersEcho()

	g.AddUser(t, name, hostWideAdmin...).Docker(t, "ps")
	leaver.TLS.ClientSessionCache = nil
	if status := pingOn(leaver.Dial(t)); status != http.StatusUnauthorized {
		t.Errorf("the old certificate, after the name came back: %d", status)
	}
}

// briefly adds a user whose certificate ends within seconds, and has begin use it in time. On a
// machine so slow that the certificate ends first, it starts again with a longer one.
func briefly(t *testing.T, g *testbed.Gateway, flags []string, begin func(*testbed.Client) error) (user *testbed.Client, end time.Time) {
	t.Helper()
	for ttl := 4 * time.Second; ; ttl *= 2 {
		user = g.AddUser(t, testbed.Name("brief"), append([]string{"--ttl", ttl.String()}, flags...)...)
		end = user.TLS.Certificates[0].Leaf.NotAfter
		if err := begin(user); time.Now().Before(end) || ttl > testbed.Patience {
			testbed.Check(t, err)
			return user, end
		}
	}
}

func TestExpiryEndsStreamsAndRenewalLetsTheUserBackIn(t *testing.T) {
	t.Parallel()
	g := testbed.SharedGateway(t)
	var stream *http.Response
	user, end := briefly(t, g, hostWideAdmin, func(user *testbed.Client) (err error) {
		stream, err = user.HTTP.Get(user.URL("/events?filters=%7B%22volume%22:%5B%22" + user.Name + "%22%5D%7D")) //nolint:bodyclose // below
		return err
	})
	name := user.Name
	if _, err := io.Copy(io.Discard, stream.Body); os.IsTimeout(err) {
		t.Errorf("the stream outlived its certificate: %v", err)
	}
	testbed.Check(t, stream.Body.Close())
	if late := time.Since(end); stream.StatusCode != http.StatusOK || late < 0 {
		t.Errorf("a stream with status %d ended %v after the certificate", stream.StatusCode, late)
	}
	user.Refused(t, "Unauthorized", "ps")
	g.Run(t, "user", "renew", name, "--ttl", "1h")
	user.Docker(t, "ps")
}

func TestServingAndRevokingNeedNoCAKey(t *testing.T) {
	t.Parallel()
	g := testbed.NewGateway(t, testbed.GatewayOptions{Stopped: true})
	g.Run(t, "init")
	user := g.AddUser(t, "ci", "--role", "view", "--host-wide")
	testbed.Check(t, os.Remove(filepath.Join(g.Dir, "pki/ca-key.pem")))
	g.Start(t)
	user.Docker(t, "ps")
	g.Run(t, "user", "revoke", "ci")
	testbed.Eventually(t, "ci is refused", func() bool { return pingOn(user.Dial(t)) == http.StatusUnauthorized })
	g.Admin(t).Docker(t, "ps")
}
