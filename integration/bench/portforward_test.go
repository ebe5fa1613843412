package bench

import (
	"errors"
	"io"
	"net"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"dockgate/integration/testbed"
	"dockgate/proxy/portforward/wire"
)

// sshTunnel forwards a local port to address with `ssh -L`, and returns the local address.
func sshTunnel(b *testing.B, engine *testbed.Engine, address string) string {
	b.Helper()
	sshd, err := exec.LookPath("sshd")
	if err != nil {
		b.Skip("it needs OpenSSH's server: ", err)
	}
	key := filepath.Join(testbed.Files(b, nil), "key")
	port, local := testbed.Port(), "127.0.0.1:"+testbed.Port()
	testbed.Command("sh", "-euc", `
		mkdir -p /run/sshd
		id sshd || echo sshd:x:64998:65534::/run/sshd:/bin/false >>/etc/passwd
		ssh-keygen -q -t ed25519 -N '' -f $0`, key).OK(b)
	engine.Command(sshd, "-D", "-e", "-f", "/dev/null", "-h", key, "-o", "ListenAddress="+engine.IP+":"+port,
		"-o", "AuthorizedKeysFile="+key+".pub", "-o", "StrictModes=no").Start(b).WaitFor(b, "listening")
	testbed.Command("ssh", "-N", "-F", "/dev/null", "-i", key, "-p", port, "-o", "StrictHostKeyChecking=no",
		"-o", "UserKnownHostsFile=/dev/null", "-L", local+":"+address, "root@"+engine.IP).Start(b)
	testbed.Eventually(b, "the tunnel", func() bool { return testbed.Listening(local) })
	return local
}

// BenchmarkPortForward moves data to and from one published port, through dockgate and through `ssh -L`.
func BenchmarkPortForward(b *testing.B) {
	measure := func(b *testing.B, engine *testbed.Engine) {
		user := testbed.NewGateway(b, testbed.GatewayOptions{Engine: engine}).Admin(b)
		container := user.Sleeper(b, "-p", "127.0.0.1::80")
		compareWithSSH(b, engine, user, container, func() (net.Conn, error) {
			return wire.Open(user.Dial(b), container, wire.Port{Number: 80, Protocol: wire.TCP})
		})
	}
	b.Run("on the host", func(b *testing.B) { measure(b, testbed.SharedEngine(b)) })
	b.Run("through the helper", func(b *testing.B) { measure(b, testbed.NewEngine(b, testbed.EngineOptions{Quiet: true})) })
}

// compareWithSSH compares forward, which leads to the container's port 80.
func compareWithSSH(b *testing.B, engine *testbed.Engine, user *testbed.Client, container string, forward func() (net.Conn, error)) {
	const size = 64 << 20
	var listener net.Listener
	user.InContainer(b, container, func() (err error) {
		listener, err = net.Listen("tcp", ":80")
		return err
	})
	defer listener.Close()
	tunnel := sshTunnel(b, engine, strings.TrimSpace(user.Docker(b, "port", container, "80")))
	probe, err := listener.Accept() // the one that found the tunnel open
	testbed.Check(b, errors.Join(err, probe.Close()))

	dial := []func() (net.Conn, error){
		func() (net.Conn, error) { return net.Dial("tcp", tunnel) },
		forward,
	}
	results := table{"case\tssh -L, MiB/s\tdockgate, MiB/s\ttime ratio\ttarget"}
	for _, direction := range []string{"download", "upload"} {
		seconds := interleave(len(dial), func(contender int) float64 {
			to, err := dial[contender]()
			testbed.Check(b, err)
			from, err := listener.Accept()
			testbed.Check(b, err)
			defer to.Close()
			defer from.Close()
			if direction == "upload" {
				from, to = to, from
			}
			return transfer(b, to, from, size)
		})
		speed := func(contender int) float64 {
			return median(func(round int) float64 { return size / (1 << 20) / seconds[contender][round] })
		}
		ratio := median(func(round int) float64 { return seconds[1][round] / seconds[0][round] })
		results.add("%s\t%.0f\t%.0f\t%s", direction, speed(0), speed(1), verdict(ratio, 1))
	}
	results.print(b)
}

// transfer returns the seconds that size bytes take.
func transfer(b *testing.B, to io.Reader, from io.Writer, size int) float64 {
	b.Helper()
	const blockSize = 256 << 10
	start := time.Now()
	go func() {
		block := make([]byte, blockSize)
		for range size / blockSize {
			_, _ = from.Write(block) // a failure shows in the reading
		}
	}()
	block := make([]byte, blockSize)
	for range size / blockSize {
		_, err := io.ReadFull(to, block)
		testbed.Check(b, err)
	}
	return time.Since(start).Seconds()
}
