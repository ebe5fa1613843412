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
	before   []string // commands to run once on each way, untimed
	command  string   // split at spaces; it runs in a folder with commandFiles and the 64 MiB layers one.tar and two.tar
	after    string   // a command to run after each turn, untimed
	baseline int      // viaSocket or viaDaemonTLS
	target   float64  // the most that dockgate may take, as a ratio of the baseline
}

var commandCases = []commandCase{
	{name: "ps", command: "ps --all --filter name=web", baseline: viaDaemonTLS},
	{name: "exec", command: "exec busy true", baseline: viaDaemonTLS},
	{name: "cp-in", command: "cp one.tar busy:/", baseline: viaDaemonTLS},
	{name: "cp-out", before: []string{"cp one.tar busy:/"}, command: "cp busy:/one.tar copied.tar", baseline: viaDaemonTLS},
	{name: "logs", command: "logs --follow talker", baseline: viaDaemonTLS},
	{name: "events", command: "events --since 1h --until 0s", baseline: viaDaemonTLS},
	{name: "run", command: "run --rm busybox true", baseline: viaDaemonTLS, target: 1.05},
	// A namespace's bridge is a user-defined network, which costs the daemon more than its default one.
	{name: "run-on-network", command: "run --rm --network back busybox true", baseline: viaDaemonTLS, target: 1.05},
	{name: "compose-up", command: "compose up --detach", after: "compose down --volumes --timeout 0", baseline: viaDaemonTLS, target: 1.05},
	{name: "build", command: "build --quiet --tag app .", baseline: viaSocket, target: 1.15},
	{name: "save", before: []string{"import one.tar saved"}, command: "save --output saved.tar saved", baseline: viaSocket, target: 1.25},
	{name: "load", before: []string{"import two.tar loaded", "save --output loaded.tar loaded", "rmi loaded"}, command: "load --input loaded.tar", after: "rmi loaded", baseline: viaSocket, target: 1.25},
	{name: "pull", command: "pull REGISTRY/pulled", after: "rmi REGISTRY/pulled", baseline: viaSocket},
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
	for _, owner := range []*testbed.Client{s.raw, s.gateway.clients["member"][0]} {
		owner.Docker(b, "run", "--detach", "--name", "busy", "--network", "none", testbed.Image, "sleep", "1d")
		owner.Docker(b, "run", "--name", "talker", "--network", "none", testbed.Image, "seq", "50000")
		owner.Docker(b, "network", "create", "back")
	}
	report := table{"case\tsocket\tdaemon's mTLS\tdockgate\tbaseline\tratio\ttarget"}
	defer report.print(b)
	for _, scope := range [][2]string{{"host", "editor"}, {"namespace", "member"}} {
		b.Run(scope[0], func(b *testing.B) {
			clients := []*testbed.Client{viaSocket: s.raw, viaDaemonTLS: s.tls, viaDockgate: s.gateway.clients[scope[1]][0]}
			docker := func(way int, command string) {
				clients[way].Command(strings.Fields(strings.ReplaceAll(command, "REGISTRY", registry.Host))...).In(dir).OK(b)
			}
			for _, c := range commandCases {
				b.Run(c.name, func(b *testing.B) { c.measure(b, &report, scope[0], docker) })
			}
		})
	}
}

func (c commandCase) measure(b *testing.B, report *table, scope string, docker func(way int, command string)) {
	b.Helper()
	const ways = viaDockgate + 1
	for way := range ways {
		for _, command := range c.before {
			docker(way, command)
		}
	}
	times := interleave(ways, func(way int) float64 {
		lock := shortTurn
		if c.target != 0 {
			lock *= 4 // one run of a container differs from the next by more than a target allows
		}
		return milliseconds(lock, func() { docker(way, c.command) }, func() {
			if c.after != "" {
				docker(way, c.after)
			}
		})
	})
	ratio := median(func(round int) float64 { return times[viaDockgate][round] / times[c.baseline][round] })
	b.ReportMetric(middle(times[viaDockgate])*1e6, "ns/op")
	b.ReportMetric(ratio, "x-baseline")
	report.add("%s/%s\t%.1f ms\t%.1f ms\t%.1f ms\t%s\t%s", scope, c.name, middle(times[viaSocket]), middle(times[viaDaemonTLS]), middle(times[viaDockgate]),
		[]string{viaSocket: "socket", viaDaemonTLS: "daemon's mTLS"}[c.baseline], verdict(ratio, c.target))
}

const shortTurn = 250 * time.Millisecond

// milliseconds is the mean time of work, which it repeats for the length of a turn.
func milliseconds(lock time.Duration, work, untimed func()) float64 {
	var spent time.Duration
	var runs float64
	for ; spent < lock; runs++ {
		start := time.Now()
		work()
		spent += time.Since(start)
		untimed()
	}
	return spent.Seconds() * 1e3 / runs
}

func middle(values []float64) float64 {
	return median(func(round int) float64 { return values[round] })
}
