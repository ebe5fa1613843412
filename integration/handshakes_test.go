package integration

import (
	"bytes"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"runtime"
	"strings"
	"testing"
	"time"

	"dockgate/integration/testbed"
)

func TestHandshakesThatFailKeepNobodyOut(t *testing.T) {
	t.Parallel()
	gate := guarded(t)
	user := gate.Admin(t)
	for range runtime.NumCPU() { // more than take turns at once
		conn, err := net.Dial("tcp", gate.Addr)
		testbed.Check(t, err)
		testbed.Check(t, conn.SetDeadline(time.Now().Add(testbed.Patience)))
		_, _ = io.WriteString(conn, "POST /build HTTP/1.1\r\n\r\n"+strings.Repeat("a", 100<<10)) // the gateway need not read it all
		_, _ = io.ReadAll(conn)
		testbed.Check(t, conn.Close())
	}

	padded := user.TLS.Clone()
	certificate := padded.Certificates[0]
	for len(bytes.Join(certificate.Certificate, nil)) < 128<<10 {
		certificate.Certificate = append(certificate.Certificate, certificate.Certificate[0])
	}
	padded.Certificates = []tls.Certificate{certificate}
	if conn, err := tls.Dial("tcp", gate.Addr, padded); err == nil { // the client's side ends before the server's
		defer conn.Close()
	}
	gate.Process.WaitFor(t, "the TLS message is too large")

	if reply := user.Do(t, "GET", "/_ping", ""); reply.Status != http.StatusOK {
		t.Errorf("a user afterwards: %v", reply)
	}
}
