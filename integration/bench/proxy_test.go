package bench

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"testing"
	"time"

	"dockgate/integration/testbed"
)

var (
	requests    = load{connections: 16, requestsEach: 250}
	handshakes  = load{connections: 16, requestsEach: 16, reconnect: true}
	largeStream = load{connections: 1, requestsEach: 2, perGiB: true}
)

// proxyCase compares the CPU that proxies spend on one request.
type proxyCase struct {
	name   string
	user   string // a key of users
	path   string
	stored string // the path for the rivals, if a namespace makes it differ
	load   load
	target float64 // the most CPU that dockgate may use, as a ratio of the first rival's
}

func proxyCases(s *site) []proxyCase {
	return []proxyCase{
		{name: "ping", user: "operator", path: "/_ping", load: requests, target: 1},
		{name: "inspect", user: "operator", path: "/v1.51/containers/web/json", load: requests, target: 1},
		{name: "inspect-without-env", user: "viewer", path: "/v1.51/containers/web/json", load: requests, target: 1},
		{name: "list", user: "viewer", path: "/v1.51/containers/json", load: requests, target: 1},
		{name: "namespace-name", user: "member", path: "/v1.51/containers/web/json", stored: "/v1.51/containers/ns-team__web/json", load: requests, target: 1.2},
		// "db" could also be the start of an ID.
		{name: "namespace-db", user: "member", path: "/v1.51/containers/db/json", stored: "/v1.51/containers/ns-team__db/json", load: requests, target: 1.2},
		{name: "namespace-id", user: "member", path: "/v1.51/containers/" + s.memberWeb + "/json", load: requests, target: 1.2},
		{name: "namespace-list", user: "member", path: "/v1.51/containers/json?all=1", stored: "/v1.51/containers/json?all=1&filters=" + url.QueryEscape(`{"name":["ns-team__"]}`), load: requests, target: 1.4},
		{name: "stream", user: "operator", path: "/v1.51/containers/web/archive?path=/zeros", load: largeStream, target: 0.65},
		{name: "connect", user: "operator", path: "/_ping", load: handshakes, target: 0.4},
	}
}

// BenchmarkProxy runs each case against the static daemon, then against the real one.
func BenchmarkProxy(b *testing.B) {
	s := theSite(b)
	report := table{"case\treply\tproxy\tCPU\tthroughput\tp50\tp99\tCPU ratio\ttarget"}
	defer report.print(b)
	against := func(b *testing.B, name, socket string, gate *gateway, shorten int) {
		rivals := startRivals(b, socket)
		for _, c := range proxyCases(s) {
			if !c.load.reconnect {
				c.load.requestsEach = max(1, c.load.requestsEach/shorten)
			}
			contenders := append(slices.Clone(rivals), contender{"dockgate", gate.Process.Pid(), gate.clients[c.user]})
			b.Run(c.name, func(b *testing.B) { c.measure(b, &report, name, contenders) })
		}
	}
	b.Run("static", func(b *testing.B) {
		socket := testbed.ServeUnix(b, staticDaemon(s.raw))
		against(b, "static", socket, newGateway(b, testbed.GatewayOptions{Upstream: "unix://" + socket}), 1)
	})
	b.Run("engine", func(b *testing.B) { against(b, "engine", s.engine.Socket, s.gateway, 4) })
}

// measure takes the rivals first and dockgate last.
func (c proxyCase) measure(b *testing.B, report *table, upstream string, contenders []contender) {
	b.Helper()
	ours := len(contenders) - 1
	samples := interleave(len(contenders), func(i int) sample {
		if i == ours {
			return c.load.run(b, contenders[i], c.path)
		}
		return c.load.run(b, contenders[i], cmp.Or(c.stored, c.path))
	})
	cost := func(i, round int) float64 { return float64(samples[i][round].cpu) / c.load.units(samples[i][round]) }
	for i, contender := range contenders {
		var latencies []time.Duration
		for _, s := range samples[i] {
			latencies = append(latencies, s.latencies...)
		}
		slices.Sort(latencies)
		cpu := median(func(round int) float64 { return cost(i, round) })
		rate := median(func(round int) float64 { return c.load.units(samples[i][round]) / samples[i][round].wall.Seconds() })
		ratio := median(func(round int) float64 { return cost(i, round) / cost(0, round) })
		figures, target := fmt.Sprintf("%.1f µs\t%.0f/s", cpu/1e3, rate), 0.0
		if c.load.perGiB {
			figures = fmt.Sprintf("%.0f ms/GiB\t%.2f GiB/s", cpu/1e6, rate)
		}
		if i == ours {
			target = c.target
			b.ReportMetric(cpu, "ns/op")
			b.ReportMetric(ratio, "x-"+contenders[0].name)
		}
		report.add("%s/%s\t%d B\t%s\t%s\t%.2f ms\t%.2f ms\t%s", upstream, c.name, samples[i][0].bytes/int64(len(samples[i][0].latencies)), contender.name,
			figures, latencies[len(latencies)/2].Seconds()*1e3, latencies[len(latencies)*99/100].Seconds()*1e3, verdict(ratio, target))
	}
}
