package bench

import (
	"strings"
	"testing"
	"time"

	"dockgate/integration/testbed"
)

// The ways to the daemon that a command is timed on.
const (
	viaSocket = iota
	viaDaemonTLS
	viaDockgate
)

// commandCase compares how long a docker command takes, by the clock on the wall.
type commandCase struct {
	name     string
	user     string   // a key of users
	before   []string // commands to run once on each way, untimed
	command  string   // split at spaces; it runs in a folder with commandFiles and the 64 MiB layers one.tar and two.tar
	after    string   // a command to run after each turn, untimed
	baseline int      // viaSocket or viaDaemonTLS
	target   float64  // the most that dockgate may take, as a ratio of the baseline
}

var commandCases = []commandCase{
	{name: "ps", user: "viewer", command: "ps", baseline: viaDaemonTLS},
	{name: "exec", user: "operator", command: "exec web true", baseline: viaDaemonTLS},
	{name: "run", user: "operator", command: "run --rm busybox true", baseline: viaDaemonTLS, target: 1.05},
	{name: "compose-up", user: "operator", command: "compose up --detach", after: "compose down --volumes --timeout 0", baseline: viaDaemonTLS, target: 1.05},
	{name: "namespace-run", user: "member", command: "run --rm busybox true", baseline: viaDaemonTLS, target: 1.05},
	{name: "namespace-compose-up", user: "member", command: "compose up --detach", after: "compose down --volumes --timeout 0", baseline: viaDaemonTLS, target: 1.05},
	{name: "namespace-build", user: "member", command: "build --quiet --tag app .", baseline: viaSocket, target: 1.15},
	{name: "namespace-save", user: "member", before: []string{"import one.tar saved"}, command: "save --output saved.tar saved", baseline: viaSocket, target: 1.25},
	{name: "namespace-load", user: "member", before: []string{"import two.tar loaded", "save --output loaded.tar loaded", "rmi loaded"}, command: "load --input loaded.tar", after: "rmi loaded", baseline: viaSocket, target: 1.25},
	{name: "namespace-pull", user: "member", command: "pull REGISTRY/pulled", after: "rmi REGISTRY/pulled", baseline: viaSocket, target: 1.25},
}

var commandFiles = map[string]string{
	"Dockerfile": "FROM busybox\nCOPY compose.yaml /\nRUN date >/built\n",
	"compose.yaml": `
name: shop
services:
  db: {image: busybox, command: sleep 1d, volumes: ["data:/data"]}
  web: {image: busybox, command: sleep 1d, depends_on: [db]}
volumes: {data: {}}
`,
}

// BenchmarkCommand times the docker CLI on the daemon's socket, on its mTLS port and through dockgate.
func BenchmarkCommand(b *testing.B) {
	s, dir := theSite(b), testbed.Files(b, commandFiles)
	testbed.Command("sh", "-c", "for f in one two three; do head -c 64M /dev/urandom >layer && tar -cf $f.tar layer; done").In(dir).OK(b)
	registry := testbed.NewRegistry(b, nil)
	s.raw.Command("import", "three.tar", "pulled").In(dir).OK(b)
	registry.Seed(b, s.engine, "pulled", "pulled")
	s.raw.Docker(b, "rmi", "pulled")
	report := table{"case\tsocket\tdaemon's mTLS\tdockgate\tbaseline\tratio\ttarget"}
	defer report.print(b)
	for _, c := range commandCases {
		b.Run(c.name, func(b *testing.B) {
			clients := []*testbed.Client{viaSocket: s.raw, viaDaemonTLS: s.tls, viaDockgate: s.gateway.clients[c.user][0]}
			docker := func(way int, command string) {
				clients[way].Command(strings.Fields(strings.ReplaceAll(command, "REGISTRY", registry.Host))...).In(dir).OK(b)
			}
			for way := range clients {
				for _, command := range c.before {
					docker(way, command)
				}
			}
			times := interleave(len(clients), func(way int) float64 {
				// A turn repeats a quick command, to even out the start of the process.
				var spent time.Duration
				var runs float64
				for ; spent < 400*time.Millisecond; runs++ {
					start := time.Now()
					docker(way, c.command)
					spent += time.Since(start)
					if c.after != "" {
						docker(way, c.after)
					}
				}
				return spent.Seconds() * 1e3 / runs
			})
			took := func(way int) float64 { return median(func(round int) float64 { return times[way][round] }) }
			ratio := median(func(round int) float64 { return times[viaDockgate][round] / times[c.baseline][round] })
			b.ReportMetric(took(viaDockgate)*1e6, "ns/op")
			b.ReportMetric(ratio, "x-baseline")
			report.add("%s\t%.1f ms\t%.1f ms\t%.1f ms\t%s\t%s", c.name, took(viaSocket), took(viaDaemonTLS), took(viaDockgate),
				[]string{viaSocket: "socket", viaDaemonTLS: "daemon's mTLS"}[c.baseline], verdict(ratio, c.target))
		})
	}
}
