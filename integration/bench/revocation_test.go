package bench

import (
	"bufio"
	"io"
	"net/http"
	"slices"
	"testing"
	"time"

	"dockgate/integration/testbed"
)

// BenchmarkRevocation times how long a connection outlasts `user revoke`, which must be under a second.
func BenchmarkRevocation(b *testing.B) {
	gate := testbed.NewGateway(b, testbed.GatewayOptions{Upstream: "unix://" + testbed.ServeUnix(b, http.NotFoundHandler())})
	var waits []float64
	for range 10 {
		user := gate.AddUser(b, testbed.Name("leaver"), "--role", "view", "--host-wide")
		conn := user.Dial(b)
		_, err := io.WriteString(conn, "HEAD /_ping HTTP/1.1\r\nHost: docker\r\n\r\n")
		testbed.Check(b, err)
		reply, err := http.ReadResponse(bufio.NewReader(conn), &http.Request{Method: http.MethodHead})
		testbed.Check(b, err)
		testbed.Check(b, reply.Body.Close())
		gate.Run(b, "user", "revoke", user.Name)
		revoked := time.Now()
		_, _ = io.Copy(io.Discard, conn) // It is meant to break off.
		waits = append(waits, time.Since(revoked).Seconds()*1e3)
	}
	report := table{"from a revocation to\tmedian\tlongest"}
	report.add("the end of a connection\t%.0f ms\t%.0f ms", middle(waits), slices.Max(waits))
	report.print(b)
}
