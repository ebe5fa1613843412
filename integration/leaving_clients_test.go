package integration

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"dockgate/integration/testbed"
)

// On its own socket, a busy Engine 28 crashed within about 2,000 saves that were cut.
func TestTheDaemonNeverSeesAClientLeaveASave(t *testing.T) {
	t.Parallel()
	relay := testbed.SharedEngine(t).Relay(t)
	begun, whole := make(chan struct{}), make(chan bool)
	daemon := testbed.ServeUnix(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		hold := testbed.Patience
		switch {
		case strings.HasSuffix(r.URL.Path, "/get"):
			hold = 300 * time.Millisecond // for the gateway to notice that its client has left
		case !strings.HasSuffix(r.URL.Path, "/export"):
			relay.ServeHTTP(w, r)
			return
		}
		ended := false
		defer func() { whole <- ended }() // the relay panics if its caller leaves half way
		begun <- struct{}{}
		select {
		case <-r.Context().Done():
		case <-time.After(hold):
			relay.ServeHTTP(w, r)
			ended = true
		}
	}))
	gate := testbed.NewGateway(t, testbed.GatewayOptions{Upstream: "unix://" + daemon})

	for _, user := range []*testbed.Client{hostOperator(t, gate), newTenant(t, gate, "alice").Client} {
		box := user.Docker(t, "create", "--network", "none", testbed.Image)
		for path, wantWhole := range map[string]bool{
			"/images/busybox:latest/get":       true,
			"/images/get?names=busybox:latest": true,
			"/containers/" + box + "/export":   false, // any other download ends with its client
		} {
			conn := user.Dial(t)
			_, err := fmt.Fprintf(conn, "GET %s HTTP/1.1\r\nHost: docker\r\n\r\n", path)
			testbed.Check(t, err)
			select {
			case <-begun:
			case <-time.After(testbed.Patience):
				t.Fatalf("%s never reached the daemon", path)
			}
			testbed.Check(t, conn.Close())
			if got := <-whole; got != wantWhole {
				t.Errorf("%s as %s: the daemon sent the whole reply: %t", path, user.Name, got)
			}
		}
		user.Docker(t, "rm", box)
	}
}
