package bench

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"dockgate/integration/testbed"
)

// office is an engine with its own mTLS port, and a gateway that laptops reach.
type office struct {
	engine *testbed.Engine
	pki    *testbed.PKI
	gate   *testbed.Gateway
}

var sharedOffice testbed.Shared[office]

func theOffice(b *testing.B) *office {
	b.Helper()
	return sharedOffice.Get(b, func(t testing.TB) *office {
		pki := testbed.NewPKI(t)
		engine := testbed.NewEngine(t, testbed.EngineOptions{Quiet: true, PKI: pki})
		return &office{engine, pki, testbed.NewRemoteGateway(t, testbed.GatewayOptions{Engine: engine})}
	})
}

// connect returns the laptop of a new user, who reaches the gateway at address.
func (o *office) connect(b *testing.B, address string) *testbed.Laptop {
	b.Helper()
	laptop := testbed.NewLaptop(b, testbed.NewClient(b, "tcp://"+address, o.gate.AddUser(b, testbed.Name("dev")).CertDir))
	laptop.Connect(b)
	return laptop
}

// medians times each contender in turn, fewer times than [interleave] does, for cases that take seconds.
func medians(turns int, contenders ...func() time.Duration) (seconds []float64) {
	times := make([][]time.Duration, len(contenders))
	for turn := range turns {
		for i := range contenders {
			next := (turn + i) % len(contenders)
			times[next] = append(times[next], contenders[next]())
		}
	}
	for _, own := range times {
		slices.Sort(own)
		seconds = append(seconds, own[turns/2].Seconds())
	}
	return seconds
}

func timed(work func()) time.Duration {
	start := time.Now()
	work()
	return time.Since(start)
}

// relay listens on ip and leads to target. It delays each direction by half a round trip, and a new connection by a whole one.
func relay(b *testing.B, ip, target string, roundTrip time.Duration) string {
	b.Helper()
	listener, err := net.Listen("tcp", ip+":"+testbed.Port())
	testbed.Check(b, err)
	b.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer near.Close()
				time.Sleep(roundTrip)
				far, err := net.Dial("tcp", target)
				if err != nil {
					return
				}
				defer far.Close()
				var directions sync.WaitGroup
				directions.Go(func() { copyLate(far, near, roundTrip/2) })
				copyLate(near, far, roundTrip/2)
				directions.Wait()
			}()
		}
	}()
	return listener.Addr().String()
}

func copyLate(to, from net.Conn, delay time.Duration) {
	type packet struct {
		data []byte
		due  time.Time
	}
	inFlight := make(chan packet, 4096)
	go func() {
		defer close(inFlight)
		buffer := make([]byte, 64<<10)
		for err := error(nil); err == nil; {
			var n int
			n, err = from.Read(buffer)
			inFlight <- packet{slices.Clone(buffer[:n]), time.Now().Add(delay)}
		}
	}()
	for p := range inFlight {
		time.Sleep(time.Until(p.due))
		_, _ = to.Write(p.data) // a failure shows in the command
	}
	_ = to.(*net.TCPConn).CloseWrite()
}

// BenchmarkConnectLink compares the delay that a 50 ms link adds to a command, through connect and on the daemon's mTLS port.
func BenchmarkConnectLink(b *testing.B) {
	const roundTrip = 50 * time.Millisecond
	o, dir := theOffice(b), testbed.Files(b, commandFiles)
	operator := o.pki.Client(b, "operator")
	var ways []*testbed.Client // the daemon and connect, near and then far
	for _, delay := range []time.Duration{0, roundTrip} {
		daemon := testbed.NewClient(b, "tcp://"+relay(b, "127.0.0.1", o.engine.TLSAddr, delay), operator)
		ways = append(ways, daemon, o.connect(b, relay(b, testbed.HostIP, o.gate.Addr, delay)).Client)
	}
	busy := map[*testbed.Client]string{}
	for _, way := range ways {
		busy[way] = way.Sleeper(b, "--network", "none")
	}
	report := table{"case\tadded on the daemon's mTLS port\tadded through connect\tratio\ttarget"}
	defer report.print(b)
	for _, c := range []struct {
		commandCase
		turns int
	}{
		{commandCase{name: "ps", command: "ps", target: 0.33}, 15},
		{commandCase{name: "exec", command: "exec BUSY true", target: 0.5}, 9},
		{commandCase{name: "run", command: "run --rm --network none busybox true", target: 0.5}, 7},
		{commandCase{name: "build", command: "build --quiet --tag app .", target: 0.5}, 5},
		{commandCase{name: "compose-up", command: "compose up --detach", after: "compose down --volumes --timeout 0", target: 0.5}, 3},
	} {
		b.Run(c.name, func(b *testing.B) {
			var contenders []func() time.Duration
			for _, way := range ways {
				docker := func(command string) {
					way.Command(strings.Fields(strings.ReplaceAll(command, "BUSY", busy[way]))...).In(dir).OK(b)
				}
				contenders = append(contenders, func() time.Duration {
					if c.after != "" {
						defer docker(c.after)
					}
					return timed(func() { docker(c.command) })
				})
			}
			s := medians(c.turns, contenders...) // the median leaves out the first build, which is not cached
			onDaemon, throughConnect := s[2]-s[0], s[3]-s[1]
			report.add("%s\t%.0f ms\t%.0f ms\t%s", c.name, onDaemon*1e3, throughConnect*1e3, verdict(throughConnect/onDaemon, c.target))
		})
	}
}

// largeTree writes 50,000 files of 1 KiB, a hundred to a folder, into the folder src.
func largeTree(b *testing.B) (dir string) {
	b.Helper()
	files := map[string]string{}
	for i := range 50_000 {
		files[fmt.Sprintf("src/%d/%d/%d.js", i/5000, i/100, i)] = fmt.Sprintf("%1024d", i)
	}
	return testbed.Files(b, files)
}

const watchedProject = `
name: watched
services:
  app:
    build: {context: ., dockerfile_inline: FROM busybox}
    command: sleep 1d
    network_mode: none
    stop_grace_period: 0s
    develop: {watch: [{action: sync, path: ./src, target: /src}]}
`

// BenchmarkConnectTree measures a tree of 50,000 files. The rivals use the daemon's mTLS port.
func BenchmarkConnectTree(b *testing.B) {
	o, dir := theOffice(b), largeTree(b)
	daemon := testbed.NewClient(b, "tcp://"+o.engine.TLSAddr, o.pki.Client(b, "operator"))
	laptop := o.connect(b, o.gate.Addr)
	report := table{"case\trival\tits time\tconnect\tratio\ttarget"}
	defer report.print(b)
	compare := func(name, rival string, s []float64, target float64) {
		report.add("%s\t%s\t%.0f ms\t%.0f ms\t%s", name, rival, s[0]*1e3, s[1]*1e3, verdict(s[1]/s[0], target))
	}
	run := func(flags ...string) func() time.Duration {
		args := slices.Concat([]string{"run", "--rm", "--network", "none"}, flags, []string{testbed.Image, "true"})
		return func() time.Duration { return timed(func() { laptop.Docker(b, args...) }) }
	}
	bind := []string{"-v", dir + "/src:/src"}

	// Only the tree is timed: both sides have a container already, and the mirror's helper runs.
	run("-v", testbed.Files(b, nil)+":/empty")()
	target := daemon.Sleeper(b, "--network", "none")
	copying := func() time.Duration { return timed(func() { daemon.Docker(b, "cp", dir+"/src", target+":/") }) }
	var bound string
	uploading := func() time.Duration {
		return timed(func() { bound = laptop.Sleeper(b, append(bind, "--network", "none")...) }) - run()()
	}
	compare("the first upload", "docker cp", medians(1, copying, uploading), 1)
	compare("a start with nothing changed", "no bind", medians(9, run(), run(bind...)), 1.2)

	process := contender{pid: laptop.Status(b).PID}
	const quiet = 5 * time.Second
	before := process.cpu(b)
	time.Sleep(quiet)
	report.add("idle, in %% of a core\t\t\t\t%s", verdict(100*(process.cpu(b)-before).Seconds()/quiet.Seconds(), 1))

	// Each contender has a file of its own. It is read through the container's root, which costs no call.
	saving := func(c *testbed.Client, container, file string) func() time.Duration {
		inside := filepath.Join("/proc", c.Docker(b, "inspect", "--format", "{{.State.Pid}}", container), "root", file)
		return func() time.Duration {
			text := testbed.Name("version")
			time.Sleep(time.Second) // so that no save falls into the batch of the one before
			start := time.Now()
			testbed.Check(b, os.WriteFile(dir+file, []byte(text), 0o644))
			for got := []byte(nil); string(got) != text; got, _ = os.ReadFile(inside) {
				if time.Since(start) > testbed.Patience {
					b.Fatalf("%s did not arrive", file)
				}
				time.Sleep(time.Millisecond)
			}
			return time.Since(start)
		}
	}
	testbed.Check(b, os.WriteFile(dir+"/compose.yaml", []byte(watchedProject), 0o644))
	daemon.Command("compose", "watch").In(dir).Start(b).WaitFor(b, "Watch enabled")
	watching, connected := saving(daemon, "watched-app-1", "/src/0/0/0.js"), saving(laptop.Client, bound, "/src/0/0/1.js")
	compare("a saved file", "compose watch", medians(5, watching, connected), 0.5)
}

// BenchmarkConnectPort moves data through a port on the laptop's localhost, and through `ssh -L`.
func BenchmarkConnectPort(b *testing.B) {
	engine := testbed.SharedEngine(b)
	laptop := testbed.NewLaptop(b, testbed.NewRemoteGateway(b, testbed.GatewayOptions{}).AddUser(b, testbed.Name("dev")))
	laptop.Connect(b)
	forward := func() (net.Conn, error) { return laptop.DialLocal("tcp", "80") }
	compareWithSSH(b, engine, laptop.Direct, laptop.Sleeper(b, "-p", "80:80"), forward)
}
