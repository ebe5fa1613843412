package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"dockgate/integration/testbed"
)

// rivals are the proxies to compare with; ratios are to the first. Each configuration takes the
// address to listen at, the daemon's socket and a folder of certificates. Neither has rules or a log.
var rivals = []struct {
	name    string
	command []string
	config  string
}{
	{"haproxy", []string{"/usr/sbin/haproxy", "-db", "-f"}, `
global
	maxconn 1000
defaults
	mode http
	option http-server-close
	timeout connect 10s
	timeout client 10m
	timeout server 10m
listen docker
	bind %[1]s ssl crt %[3]s/both.pem ca-file %[3]s/ca.pem verify required
	server docker unix@%[2]s
`},
	{"nginx", []string{"/usr/sbin/nginx", "-e", "stderr", "-c"}, `
daemon off; user root; worker_processes auto; pid %[3]s/nginx.pid;
events {}
http {
	access_log off; keepalive_requests 1000000;
	client_body_temp_path %[3]s; proxy_temp_path %[3]s; fastcgi_temp_path %[3]s; uwsgi_temp_path %[3]s; scgi_temp_path %[3]s;
	upstream docker { server unix:%[2]s; keepalive 64; keepalive_requests 1000000; }
	server {
		listen %[1]s ssl; ssl_protocols TLSv1.3;
		ssl_certificate %[3]s/cert.pem; ssl_certificate_key %[3]s/key.pem;
		ssl_client_certificate %[3]s/ca.pem; ssl_verify_client on;
		location / {
			proxy_pass http://docker; proxy_http_version 1.1; proxy_set_header Connection "";
			proxy_buffering off; proxy_buffer_size 64k; proxy_buffers 4 64k;
		}
	}
}
`},
}

// contender is a running proxy and clients that it accepts.
type contender struct {
	name    string
	pid     int
	clients []*testbed.Client
}

// startRivals starts each rival in front of a socket, with P-256 certificates like dockgate's own.
func startRivals(t testing.TB, socket string) (started []contender) {
	t.Helper()
	pki := testbed.NewPKI(t)
	for _, rival := range rivals {
		address, dir := "127.0.0.1:"+testbed.Port(), pki.Server(t, "127.0.0.1")
		testbed.Command("sh", "-c", "cat cert.pem key.pem >both.pem").In(dir).OK(t)
		config := filepath.Join(dir, "config")
		testbed.Check(t, os.WriteFile(config, fmt.Appendf(nil, rival.config, address, socket, dir), 0o600))
		process := testbed.Command(rival.command[0], append(rival.command[1:], config)...).Start(t)
		process.Until(t, "listen", func() bool { return testbed.Listening(address) })
		client := testbed.NewClient(t, "tcp://"+address, pki.Client(t, "operator"))
		started = append(started, contender{rival.name, process.Pid(), []*testbed.Client{client}})
	}
	return started
}

// cpu is the time that every thread of the contender's process group has spent running, in user and kernel mode.
func (c contender) cpu(t testing.TB) (total time.Duration) {
	t.Helper()
	processes, err := filepath.Glob("/proc/[0-9]*")
	testbed.Check(t, err)
	for _, process := range processes {
		stat, _ := os.ReadFile(process + "/stat") // it may have ended
		_, afterName, _ := strings.Cut(string(stat), ") ")
		if fields := strings.Fields(afterName); len(fields) < 3 || fields[2] != strconv.Itoa(c.pid) {
			continue
		}
		threads, err := filepath.Glob(process + "/task/*/schedstat")
		testbed.Check(t, err)
		for _, thread := range threads {
			schedstat, err := os.ReadFile(thread)
			testbed.Check(t, err)
			var ran time.Duration
			_, err = fmt.Sscan(string(schedstat), &ran)
			testbed.Check(t, err)
			total += ran
		}
	}
	if total == 0 {
		t.Fatalf("/proc gives no CPU time for %s", c.name)
	}
	return total
}
