package bench

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"dockgate/integration/testbed"
)

// floodCase is one request that a user repeats on many connections.
type floodCase struct {
	name, method, path, body string
	status                   int
	hostWide                 bool
}

var floodCases = []floodCase{
	{name: "images", method: "GET", path: "/images/json", status: http.StatusOK},
	{name: "images, host-wide", method: "GET", path: "/images/json", status: http.StatusOK, hostWide: true},
	{name: "disk usage", method: "GET", path: "/system/df", status: http.StatusOK, hostWide: true},
	{name: "info", method: "GET", path: "/info", status: http.StatusOK},
	{name: "logs", method: "GET", path: "/containers/loud/logs?stdout=1", status: http.StatusOK, hostWide: true},
	{name: "copies", method: "GET", path: "/containers/loud/archive?path=/bin", status: http.StatusOK, hostWide: true},
	{name: "restarts", method: "POST", path: "/containers/idle/restart?t=0", status: http.StatusNoContent, hostWide: true},
	{name: "volumes", method: "POST", path: "/volumes/create", body: `{"Name":"data"}`, status: http.StatusCreated},
	{name: "refused bodies", method: "POST", path: "/containers/create", status: http.StatusForbidden,
		body: `{"Image":"busybox","HostConfig":{"Privileged":true,"Ulimits":[` + strings.Repeat("{},", 5000) + `{}]}}`},
	{name: "handshakes"}, // with no certificate
}

func (c floodCase) send(ctx context.Context, user *testbed.Client) error {
	if c.method == "" {
		dialer := tls.Dialer{Config: &tls.Config{RootCAs: user.TLS.RootCAs}}
		conn, err := dialer.DialContext(ctx, "tcp", strings.TrimPrefix(user.Host, "tcp://"))
		if err != nil {
			return err
		}
		return conn.Close()
	}
	request, err := http.NewRequestWithContext(ctx, c.method, user.URL(c.path), strings.NewReader(c.body))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	reply, err := user.HTTP.Do(request)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	if reply.StatusCode != c.status && reply.StatusCode != http.StatusTooManyRequests {
		text, _ := io.ReadAll(reply.Body)
		return fmt.Errorf("%s: %.200s", reply.Status, text)
	}
	_, err = io.Copy(io.Discard, reply.Body)
	return err
}

// BenchmarkFlood times one user's `docker ps` while another sends a request in a loop on 64 connections,
// as a ratio of the time just before. The host has 5,000 tags.
func BenchmarkFlood(b *testing.B) {
	const loops, tags = 64, 5000
	engine := testbed.NewEngine(b, testbed.EngineOptions{Quiet: true})
	raw, gate := engine.Raw(b), testbed.NewGateway(b, testbed.GatewayOptions{Engine: engine})
	raw.Docker(b, "run", "--detach", "--name", "loud", "--network", "none", testbed.Image, "seq", "200000")
	raw.Docker(b, "run", "--detach", "--name", "idle", "--network", "none", testbed.Image, "sleep", "1d")
	var tagging errgroup.Group
	tagging.SetLimit(4)
	for i := range tags {
		tagging.Go(func() error {
			path := fmt.Sprintf("/images/%s/tag?repo=app%d&tag=1", testbed.Image, i)
			return floodCase{method: "POST", path: path, status: http.StatusCreated}.send(b.Context(), raw)
		})
	}
	testbed.Check(b, tagging.Wait())
	other := gate.AddUser(b, "other")
	ps := func() float64 {
		return median(func(int) float64 { return milliseconds(time.Millisecond, func() { other.Docker(b, "ps") }, func() {}) })
	}
	report := table{"flood\tanswered a second\tps, before\tps, during\tratio\ttarget"}
	defer report.print(b)
	for _, c := range floodCases {
		b.Run(c.name, func(b *testing.B) {
			var flags []string
			if c.hostWide {
				flags = users["editor"]
			}
			greedy := gate.AddUser(b, testbed.Name("greedy"), flags...)
			before, start := ps(), time.Now()
			flooding, stop := context.WithCancel(b.Context())
			var senders sync.WaitGroup
			var answered atomic.Int64
			for range loops {
				senders.Go(func() {
					err := c.send(flooding, greedy)
					for ; err == nil; err = c.send(flooding, greedy) {
						answered.Add(1)
					}
					if flooding.Err() == nil {
						b.Error(err)
					}
				})
			}
			time.Sleep(2 * time.Second)
			during := ps()
			rate := float64(answered.Load()) / time.Since(start).Seconds()
			stop()
			senders.Wait()
			report.add("%s\t%.0f\t%.0f ms\t%.0f ms\t%s", c.name, rate, before, during, verdict(during/before, 3))
			time.Sleep(2 * time.Second) // the daemon finishes what it has begun
		})
	}
}
