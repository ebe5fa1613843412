package integration

import (
	"archive/tar"
	"bufio"
	"bytes"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/sync/errgroup"

	"dockgate/integration/testbed"
	"dockgate/proxy"
)

// hoard opens n connections, sends each the same bytes, and leaves them open and unread until the test ends.
// The gateway may refuse or close any of them.
func hoard(t *testing.T, n int, dial func(i int) (net.Conn, error), text []byte) []net.Conn {
	t.Helper()
	conns := make([]net.Conn, n)
	var dials errgroup.Group
	dials.SetLimit(16)
	var writes sync.WaitGroup
	for i := range conns {
		dials.Go(func() (err error) {
			if conns[i], err = dial(i); err != nil {
				return err
			}
			t.Cleanup(func() { _ = conns[i].Close() })
			writes.Go(func() {
				_ = conns[i].SetWriteDeadline(time.Now().Add(2 * time.Second))
				_, _ = conns[i].Write(text) // what the gateway does not read times out
			})
			return nil
		})
	}
	testbed.Check(t, dials.Wait())
	writes.Wait()
	return conns
}

// wantAnswers reads the replies' headers until it has seen each status.
func wantAnswers(t *testing.T, conns []net.Conn, statuses ...int) {
	t.Helper()
	answers := make(chan int, len(conns))
	for _, conn := range conns {
		go func() {
			_ = conn.SetReadDeadline(time.Now().Add(testbed.Patience))
			reply, _ := readReplyHead(bufio.NewReaderSize(conn, 512)) // a connection that was closed has no status
			if reply.Response == nil {
				answers <- 0
				return
			}
			answers <- reply.StatusCode
		}()
	}
	seen := map[int]int{}
	for left := len(conns); len(statuses) > 0; left-- {
		if left == 0 {
			t.Fatalf("no answer had the status %d: %v", statuses[0], seen)
		}
		seen[<-answers]++
		for len(statuses) > 0 && seen[statuses[0]] > 0 {
			statuses = statuses[1:]
		}
	}
}

// zerosArchive writes the start of a tar archive: more zeros than the largest window holds.
func zerosArchive(t *testing.T, w io.Writer) {
	const size = 70 << 20
	archive := tar.NewWriter(w)
	testbed.Check(t, archive.WriteHeader(&tar.Header{Name: "layer.tar", Size: 2 * size}))
	_, err := archive.Write(make([]byte, size))
	testbed.Check(t, err)
}

func stalledLoad(compressed []byte) []byte {
	const header = "POST /images/load HTTP/1.1\r\nHost: docker\r\nContent-Type: application/x-tar\r\nContent-Length: %d\r\n\r\n%s"
	return fmt.Appendf(nil, header, len(compressed)+1, compressed)
}

func TestHugeFloodsStayWithinTheGatewaysMemory(t *testing.T) {
	testbed.SkipUnderRace(t)
	engine := testbed.NewEngine(t, testbed.EngineOptions{Quiet: true})
	var gate *testbed.Gateway
	var other *testbed.Client
	asUser := func(c *testbed.Client) func(int) (net.Conn, error) {
		return func(int) (net.Conn, error) { return tls.Dial("tcp", gate.Addr, c.TLS) }
	}
	// Each flood has a gateway of its own, so that the peak is that flood's.
	flood := func(name string, flags []string, start func(t *testing.T, greedy *testbed.Client)) {
		t.Run(name, func(t *testing.T) {
			gate = testbed.NewGateway(t, testbed.GatewayOptions{Engine: engine})
			other = gate.AddUser(t, "other")
			start(t, gate.AddUser(t, "greedy", flags...))
			other.Docker(t, "ps")
			peak := peakMemoryMiB(t, gate.Process)
			t.Logf("the gateway took %d MiB", peak)
			if peak > proxy.DefaultMemory>>20 {
				t.Error("that is more than its memory")
			}
		})
	}
	largeHeader := "GET /events HTTP/1.1\r\nHost: docker\r\nX-Pad: " + strings.Repeat("a", 250_000) + "\r\n"

	flood("event streams with large headers", nil, func(t *testing.T, greedy *testbed.Client) {
		conns := hoard(t, 1900, asUser(greedy), []byte(largeHeader+"\r\n"))
		wantAnswers(t, conns, http.StatusOK, http.StatusTooManyRequests)
	})
	flood("streams with data behind the request", nil, func(t *testing.T, greedy *testbed.Client) {
		text := "GET /events HTTP/1.1\r\nHost: docker\r\n\r\n" + strings.Repeat("a", 100_000)
		conns := hoard(t, proxy.DefaultLimits.Connections+50, asUser(greedy), []byte(text))
		wantAnswers(t, conns, http.StatusOK, http.StatusTooManyRequests)
	})
	flood("unfinished headers with no certificate", nil, func(t *testing.T, _ *testbed.Client) {
		anonymous := &testbed.Client{TLS: &tls.Config{RootCAs: other.TLS.RootCAs}}
		wantAnswers(t, hoard(t, 1000, asUser(anonymous), []byte(largeHeader)), http.StatusRequestHeaderFieldsTooLarge)
	})
	flood("unfinished handshakes from many addresses", nil, func(t *testing.T, _ *testbed.Client) {
		// Two records with the start of a ClientHello of 64 KiB.
		record := append([]byte("\x16\x03\x01\x3e\x00\x01\x00\xff\xff"), make([]byte, 0x3e00-4)...)
		hoard(t, 3000, func(i int) (net.Conn, error) {
			return (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 1, byte(i>>8), byte(i)|1)}}).Dial("tcp", gate.Addr)
		}, bytes.Repeat(record, 2))
	})
	flood("bodies of many values", nil, func(t *testing.T, greedy *testbed.Client) {
		body := `{"HostConfig":{"Mounts":[` + strings.Repeat("{},", 99_000) + `{}]}}`
		const header = "POST /containers/create HTTP/1.1\r\nHost: docker\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s"
		wantAnswers(t, hoard(t, 128, asUser(greedy), fmt.Appendf(nil, header, len(body), body)), http.StatusBadRequest)
	})
	flood("lists that are not read", nil, func(t *testing.T, greedy *testbed.Client) {
		for range 15 {
			greedy.Do(t, "POST", "/volumes/create", `{"Labels":{"pad":"`+strings.Repeat("a", 400_000)+`"}}`)
		}
		conns := hoard(t, 100, asUser(greedy), []byte("GET /volumes HTTP/1.1\r\nHost: docker\r\n\r\n"))
		wantAnswers(t, conns, http.StatusOK)
		testbed.Eventually(t, "the replies to pile up", func() bool { return peakMemoryMiB(t, gate.Process) > 128 })
	})
	flood("logs that are not read", hostWideAdmin, func(t *testing.T, greedy *testbed.Client) {
		greedy.Docker(t, "run", "--name", "loud", "--network", "none", "--detach", testbed.Image, "head", "-c", "2000000", "/dev/zero")
		greedy.Docker(t, "wait", "loud")
		conns := hoard(t, 200, asUser(greedy), []byte("GET /containers/loud/logs?stdout=1 HTTP/1.1\r\nHost: docker\r\n\r\n"))
		wantAnswers(t, conns[len(conns)-1:], http.StatusOK)
	})
	flood("stalled loads", nil, func(t *testing.T, greedy *testbed.Client) {
		var small bytes.Buffer
		encoder, err := zstd.NewWriter(&small, zstd.WithWindowSize(64<<20), zstd.WithEncoderLevel(zstd.SpeedFastest))
		testbed.Check(t, err)
		zerosArchive(t, encoder)
		testbed.Check(t, encoder.Flush())
		conns := hoard(t, 20, asUser(greedy), stalledLoad(small.Bytes()))

		var plain bytes.Buffer
		zerosArchive(t, &plain)
		xz := exec.Command("xz", "--threads=1", "--lzma2=preset=0,dict=64MiB")
		xz.Stdin = &plain
		compressed, err := xz.Output()
		testbed.Check(t, err)
		conns = append(conns, hoard(t, 20, asUser(greedy), stalledLoad(compressed[:len(compressed)-100]))...)
		wantAnswers(t, conns, http.StatusTooManyRequests)
	})
}
