package bench

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"dockgate/integration/testbed"
)

// BenchmarkManyUsers times the policy tools with few users, and with 1,000 and 10,000 bindings.
func BenchmarkManyUsers(b *testing.B) {
	gate := testbed.NewGateway(b, testbed.GatewayOptions{Upstream: "unix://" + testbed.ServeUnix(b, http.NotFoundHandler()), Stopped: true})
	gate.Run(b, "init")
	added := 0
	addUser := func() { gate.Run(b, "user", "add", fmt.Sprint("user", added)); added++ }
	run := func(command string) func() { return func() { gate.Run(b, strings.Fields(command)...) } }
	tools := []struct {
		name string
		work func()
	}{
		{"user add", addUser},
		{"user list", run("user list")},
		{"grant", func() { gate.Run(b, "grant", "user0", "use", "hostimages", testbed.Name("image")) }},
		{"can-i", run("can-i list containers --as user0")},
		{"who-can", run("who-can list containers -n user0")},
		{"policy check", run("policy check")},
		{"serve, until ready", func() { gate.Start(b); gate.Process.Kill() }},
	}
	timeAll := func() [][]float64 {
		return interleave(len(tools), func(i int) float64 {
			start := time.Now()
			tools[i].work()
			return time.Since(start).Seconds() * 1e3
		})
	}
	few := timeAll()
	for added < 1000 {
		addUser()
	}
	var bindings strings.Builder
	for i := range 9000 {
		fmt.Fprintf(&bindings, "---\nkind: RoleBinding\nmetadata: {name: guest%d, namespace: user%d}\nroleRef: {kind: ClusterRole, name: view}\nsubjects: [{kind: User, name: guest%[1]d}]\n", i, i%1000)
	}
	testbed.Check(b, os.WriteFile(gate.PolicyFile("guests.yaml"), []byte(bindings.String()), 0o600))
	many := timeAll()
	report := table{"command\t10 users\t1,000 users, 10,000 bindings"}
	for i, tool := range tools {
		report.add("%s\t%.0f ms\t%.0f ms", tool.name, middle(few[i]), middle(many[i]))
	}
	report.print(b)
}

// BenchmarkIdle measures the memory of a gateway at rest, and of streams that wait.
func BenchmarkIdle(b *testing.B) {
	var files syscall.Rlimit
	testbed.Check(b, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files))
	streams := min(10_000, int(files.Max/2)-100) // each takes two descriptors
	report := table{"case\tstreams\tto the daemon\tresident\ttarget"}
	defer report.print(b)
	for _, c := range []struct{ name, request string }{
		{"logs", "GET /containers/web/logs?follow=1 HTTP/1.1\r\n\r\n"},
		{"attach", "POST /containers/web/attach?stream=1 HTTP/1.1\r\nUpgrade: tcp\r\n\r\n"},
		{"events", "GET /events HTTP/1.1\r\n\r\n"},
	} {
		b.Run(c.name, func(b *testing.B) {
			var upstream atomic.Int32
			daemon := "unix://" + testbed.ServeUnix(b, quietDaemon(&upstream))
			gate := newGateway(b, testbed.GatewayOptions{Upstream: daemon, Env: []string{"DOCKGATE_MEMORY=2GiB"}})
			idle := resident(b, gate)
			if len(report) == 1 {
				report.add("no streams\t0\t0\t%.1f MiB\tat most 40 MiB", idle/1024)
			}
			for i := range streams {
				conn := gate.clients["operator"][i%colleagues].Dial(b)
				_, err := io.WriteString(conn, c.request)
				testbed.Check(b, err)
				if status, err := bufio.NewReader(conn).ReadString('\n'); !strings.Contains(status, " 200 ") && !strings.Contains(status, " 101 ") {
					b.Fatalf("stream %d: %q, %v", i, status, err)
				}
			}
			report.add("%s\t%d\t%d\t%.1f KiB each\tat most 80 KiB", c.name, streams, upstream.Load(), (resident(b, gate)-idle)/float64(streams))
			gate.Process.Kill()
		})
	}
}

// quietDaemon opens each stream, says one line and then nothing.
func quietDaemon(streams *atomic.Int32) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case strings.HasSuffix(r.URL.Path, "/json"):
			_, _ = io.WriteString(w, `{"Id":"web","Name":"/web","Config":{},"HostConfig":{}}`)
		case strings.HasSuffix(r.URL.Path, "/attach"):
			streams.Add(1)
			conn, _, _ := http.NewResponseController(w).Hijack()
			_, _ = io.WriteString(conn, "HTTP/1.1 101 UPGRADED\r\n\r\nready\n")
			_, _ = conn.Read(make([]byte, 1))
			_ = conn.Close()
		case strings.HasSuffix(r.URL.Path, "/logs"), r.URL.Path == "/events":
			streams.Add(1)
			_, _ = io.WriteString(w, "{}\n")
			_ = http.NewResponseController(w).Flush()
			<-r.Context().Done()
		}
	})
}

// resident is the gateway's resident set in KiB, once it has come to rest.
func resident(t testing.TB, gate *gateway) (kib float64) {
	t.Helper()
	time.Sleep(12 * time.Second)
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", gate.Process.Pid()))
	testbed.Check(t, err)
	_, value, _ := strings.Cut(string(status), "VmRSS:")
	_, err = fmt.Sscan(value, &kib)
	testbed.Check(t, err)
	return kib
}
