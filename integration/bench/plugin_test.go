package bench

import (
	"slices"
	"testing"

	"dockgate/integration/testbed"
)

// BenchmarkPlugin compares the latency that one plugin adds inside dockerd and inside dockgate.
func BenchmarkPlugin(b *testing.B) {
	plugin, pki := testbed.NewPlugin(b, nil), testbed.NewPKI(b)
	var contenders []contender
	var engines []*testbed.Engine
	for _, flags := range [][]string{nil, {"--authorization-plugin", plugin.Name}} {
		engine := testbed.NewEngine(b, testbed.EngineOptions{Quiet: true, PKI: pki, Flags: flags})
		engine.Raw(b).Docker(b, "create", "--name", "web", "--network", "none", testbed.Image)
		engines = append(engines, engine)
		gate := newGateway(b, testbed.GatewayOptions{Engine: engines[0], Args: flags})
		// Only latency counts here, so both rows can take the gateway's process.
		contenders = append(contenders,
			contender{"dockerd", gate.Process.Pid(), []*testbed.Client{testbed.NewClient(b, "tcp://"+engine.TLSAddr, pki.Client(b, "operator"))}},
			contender{"dockgate", gate.Process.Pid(), gate.clients["operator"]})
	}
	const dockerd, dockgate, withPlugin = 0, 1, 2
	report := table{"case\tdockerd\tits plugin adds\tdockgate\tits plugin adds\tratio\ttarget"}
	defer report.print(b)
	for _, c := range [][2]string{{"ping", "/_ping"}, {"inspect", "/v1.51/containers/web/json"}} {
		b.Run(c[0], func(b *testing.B) {
			micros := interleave(len(contenders), func(i int) float64 {
				latencies := load{connections: 1, requestsEach: 300}.run(b, contenders[i], c[1]).latencies
				slices.Sort(latencies)
				return latencies[len(latencies)/2].Seconds() * 1e6
			})
			alone := func(host int) float64 { return median(func(round int) float64 { return micros[host][round] }) }
			added := func(host int) float64 {
				return median(func(round int) float64 { return micros[host+withPlugin][round] - micros[host][round] })
			}
			ratio := added(dockgate) / added(dockerd)
			b.ReportMetric(added(dockgate)*1e3, "ns/op")
			b.ReportMetric(ratio, "x-dockerd")
			report.add("%s\t%.0f µs\t%.0f µs\t%.0f µs\t%.0f µs\t%s", c[0], alone(dockerd), added(dockerd), alone(dockgate), added(dockgate), verdict(ratio, 1))
		})
	}
}
