package bench

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"dockgate/integration/testbed"
)

// load is a fixed amount of work: one turn of one contender.
type load struct {
	connections, requestsEach int
	reconnect                 bool // a full handshake for every request
	perGiB                    bool // count bytes in place of requests
}

// sample is what one turn measured.
type sample struct {
	cpu, wall time.Duration
	bytes     int64
	latencies []time.Duration
}

// units is how much was done: requests, or GiB.
func (l load) units(s sample) float64 {
	if l.perGiB {
		return float64(s.bytes) / (1 << 30)
	}
	return float64(len(s.latencies))
}

// run sends GET requests, each as soon as the last on its connection has been answered.
// Anything but a whole 200 reply fails the benchmark.
func (l load) run(t testing.TB, c contender, path string) sample {
	t.Helper()
	address := strings.TrimPrefix(c.clients[0].Host, "tcp://")
	request := []byte("GET " + path + " HTTP/1.1\r\nHost: " + address + "\r\nUser-Agent: Docker-Client/28.5.2 (linux)\r\n\r\n")
	workers := make([]worker, l.connections)
	for i := range workers {
		workers[i] = worker{address: address, config: c.clients[i%len(c.clients)].TLS, reader: bufio.NewReaderSize(nil, 64<<10)}
		if !l.reconnect {
			// The handshake is not part of this figure, and the server finishes its half with the first request.
			testbed.Check(t, workers[i].get([]byte("GET /_ping HTTP/1.1\r\nHost: docker\r\n\r\n")))
			workers[i].bytes = 0
		}
	}
	s := sample{latencies: make([]time.Duration, l.connections*l.requestsEach)}
	var group errgroup.Group
	cpu, start := c.cpu(t), time.Now()
	for i := range workers {
		group.Go(func() error {
			for n := range l.requestsEach {
				sent := time.Now()
				if err := workers[i].get(request); err != nil {
					return fmt.Errorf("%s: GET %s: %w", c.name, path, err)
				}
				s.latencies[i*l.requestsEach+n] = time.Since(sent)
				if l.reconnect {
					workers[i].close()
				}
			}
			return nil
		})
	}
	err := group.Wait()
	s.wall, s.cpu = time.Since(start), c.cpu(t)-cpu
	for i := range workers {
		s.bytes += workers[i].bytes
		workers[i].close()
	}
	testbed.Check(t, err)
	return s
}

// worker is a client that costs little, as it shares the cores with the proxy.
type worker struct {
	address string
	config  *tls.Config
	conn    *tls.Conn
	reader  *bufio.Reader
	bytes   int64
}

func (w *worker) get(request []byte) (err error) {
	if w.conn == nil {
		if w.conn, err = tls.Dial("tcp", w.address, w.config); err != nil {
			return err
		}
		w.reader.Reset(w.conn)
		if err := w.conn.SetDeadline(time.Now().Add(testbed.Patience)); err != nil {
			return err
		}
	}
	if _, err := w.conn.Write(request); err != nil {
		return err
	}
	response, err := http.ReadResponse(w.reader, nil)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		body, _ := io.ReadAll(response.Body)
		return fmt.Errorf("%s: %s", response.Status, body)
	}
	n, err := io.Copy(io.Discard, response.Body)
	w.bytes += n
	return err
}

func (w *worker) close() {
	if w.conn != nil {
		_ = w.conn.Close()
		w.conn = nil
	}
}
