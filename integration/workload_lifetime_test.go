package integration

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"dockgate/integration/testbed"
	"dockgate/proxy/review"
)

func TestWorkloadSocketOutlivesRestarts(t *testing.T) {
	t.Parallel()
	engine := testbed.NewEngine(t, testbed.EngineOptions{})
	gate := newSocketGateway(t, testbed.GatewayOptions{Engine: engine})
	alice := gate.AddUser(t, "alice")
	jobs := []job{
		startJob(t, gate, alice, "--restart", "always", "-v", socketBind),
		startJob(t, gate, alice, "--restart", "always", "-v", socketBind, "--read-only"),
	}
	hidden := alice.Try(t, "create", "--network", "none", "--tmpfs", "/run", "-v", socketBind, cliImage, "sh")
	if !strings.Contains(hidden.Stderr, "only once the container has restarted") {
		t.Errorf("no warning for a socket below a tmpfs: %s", hidden)
	}
	gone := job{strings.TrimSpace(hidden.Stdout), engine.Raw(t)}
	stale := gone.folder(t)
	alice.Docker(t, "rm", gone.id)

	gate.Process.Kill()
	gate.Start(t)
	for _, j := range jobs {
		j.wantActsAs(t, "alice")
	}
	testbed.Eventually(t, "the unused socket and its record are removed", func() bool {
		folders, _ := os.ReadDir(filepath.Dir(stale))
		records, _ := os.ReadDir(filepath.Join(gate.Dir, "workloads"))
		return len(folders) == len(jobs) && len(records) == len(jobs)
	})

	engine.Stop(t) // with the gateway up
	engine.Start(t)
	for _, j := range jobs {
		j.wantActsAs(t, "alice")
	}

	// A boot: the folder is empty, and the daemon starts its containers before the gateway is up.
	gate.Stop(t)
	engine.Stop(t)
	testbed.Check(t, os.RemoveAll(filepath.Dir(stale)))
	engine.Start(t)
	gate.Start(t)
	for _, j := range jobs {
		j.wantActsAs(t, "alice")
	}
	asAccount(t, "65534", "unix://"+jobs[0].folder(t)+"/docker.sock", "ps").Fails(t, "permission denied")
}

// trySocketOfNew creates a container, and returns a client of its socket. That is quicker than starting it.
func trySocketOfNew(t *testing.T, gate *testbed.Gateway, user *testbed.Client) (*testbed.Client, error) {
	t.Helper()
	reply := ask(user, "POST", "/containers/create", `{"Image": "`+testbed.Image+`", "HostConfig": {"NetworkMode": "none", "Binds": ["`+daemonSocket+`:/.dockgate/docker.sock"]}}`)
	if reply.Status != http.StatusCreated {
		return nil, fmt.Errorf("create: %v", reply)
	}
	var created struct{ ID string }
	reply.Decode(t, &created)
	return testbed.NewClient(t, "unix://"+job{created.ID, gate.Engine.Raw(t)}.folder(t)+"/docker.sock", ""), nil
}

func socketOfNew(t *testing.T, gate *testbed.Gateway, user *testbed.Client) *testbed.Client {
	t.Helper()
	socket, err := trySocketOfNew(t, gate, user)
	testbed.Check(t, err)
	return socket
}

func TestWorkloadSocketFollowsItsCertificate(t *testing.T) {
	t.Parallel()
	gate := socketGateway(t)
	var lapsing, renewed *testbed.Client
	_, lapse := briefly(t, gate, nil, func(user *testbed.Client) (err error) {
		lapsing, err = trySocketOfNew(t, gate, user)
		return err
	})
	alice, expiry := briefly(t, gate, nil, func(user *testbed.Client) (err error) {
		renewed, err = trySocketOfNew(t, gate, user)
		gate.Run(t, "user", "renew", user.Name, "--ttl", "1h")
		return err
	})

	// Whoever stole a certificate keeps nothing by its renewal.
	bob := gate.AddUser(t, testbed.Name("bob"))
	stolen := socketOfNew(t, gate, bob)
	advice := strings.Fields(gate.Run(t, "user", "renew", bob.Name))
	gate.Run(t, "user", "revoke", bob.Name, "--serial", advice[len(advice)-1])
	testbed.Eventually(t, "revoking the old certificate ends its socket", func() bool { return ask(stolen, "GET", "/_ping", "").Status == 401 })
	socketOfNew(t, gate, gate.User(t, bob.Name)).Docker(t, "ps")

	time.Sleep(max(time.Until(lapse), time.Until(expiry)))
	lapsing.Refused(t, "Unauthorized", "ps")
	renewed.Docker(t, "ps")

	events := renewed.Command("events").Start(t)
	events.Until(t, "an event", func() bool {
		renewed.Docker(t, "volume", "create", testbed.Name("marker"))
		return strings.Contains(events.Stdout(), "marker")
	})
	gate.Run(t, "user", "revoke", alice.Name)
	events.Wait(t)
	renewed.Refused(t, "Unauthorized", "ps")
}

func TestWorkloadSocketFollowsAnOutsideRenewal(t *testing.T) {
	t.Parallel()
	pki, name := testbed.NewPKI(t), testbed.Name("carol")
	first, authority := pki.Client(t, name), pki.Client(t, name)+"/ca.pem"
	later := time.Now().Add(time.Second) // a certificate's end is a whole second
	crl := filepath.Join(t.TempDir(), "crl")
	pki.WriteCRL(t, crl)
	gate := newSocketGateway(t, testbed.GatewayOptions{Env: []string{"DOCKGATE_TLS_CLIENT_CA=" + authority, "DOCKGATE_TLS_CRL=" + crl}})
	gate.Run(t, "grant", name, "create", "containers", "--host-wide")
	gate.Run(t, "grant", name, "get", "images", "--host-wide")
	gate.Run(t, "grant", name, "get", "networks", "--host-wide")
	connect := func(bundle string) *testbed.Client {
		testbed.Command("cp", filepath.Join(gate.Dir, "pki", "ca.pem"), bundle).OK(t) // to trust the gateway
		return testbed.NewClient(t, "tcp://"+gate.Addr, bundle)
	}
	serial := func(client *testbed.Client) string {
		var self struct{ Serial string }
		client.Do(t, "GET", review.WhoAmIPath, "").Decode(t, &self)
		return self.Serial
	}
	socket := socketOfNew(t, gate, connect(first))
	before := serial(socket)

	time.Sleep(time.Until(later))
	serial(connect(pki.Client(t, name, "other-group")))
	socket.HTTP.CloseIdleConnections()
	if got := serial(socket); got != before {
		t.Errorf("the socket moved to certificate %s, which has other groups", got)
	}
	renewed := connect(pki.Client(t, name))
	renewal := serial(renewed)
	socket.HTTP.CloseIdleConnections()
	if got := serial(socket); got != renewal || got == before {
		t.Errorf("the socket has certificate %s, want the renewal %s", got, renewal)
	}

	// Whoever stole the first certificate keeps nothing by the move, nor by a container made since.
	child, own := socketOfNew(t, gate, socket), socketOfNew(t, gate, renewed)
	pki.WriteCRL(t, crl, first)
	gate.Reload(t)
	wantStatuses := func(when string) {
		for client, want := range map[*testbed.Client]int{socket: 401, child: 401, own: 200} {
			client.HTTP.CloseIdleConnections()
			if got := client.Do(t, "GET", "/_ping", ""); got.Status != want {
				t.Errorf("%s: got %v, want %d", when, got, want)
			}
		}
	}
	wantStatuses("after the first certificate was revoked")

	// A CA drops a certificate from its list once that has expired.
	gate.Stop(t)
	gate.Start(t)
	testbed.Eventually(t, "the sweep to record both", func() bool { return strings.Count(gate.Log(), "ends for good") == 2 })
	pki.WriteCRL(t, crl)
	gate.Reload(t)
	wantStatuses("after the list forgot it")
}
