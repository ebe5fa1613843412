package proxy

import (
	"bufio"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"
)

// anonymousPort returns a function that opens unauthenticated connections from a loopback address.
func (r *rig) anonymousPort() func(from string) *peer {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		r.t.Fatal(err)
	}
	handler := http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})
	go r.server.ServeAnonymous(listener, handler) //nolint:errcheck // The requests would fail.
	return func(from string) *peer {
		dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(from)}}
		conn, err := dialer.Dial("tcp", listener.Addr().String())
		if err != nil {
			r.t.Skip("no second loopback address: ", err)
		}
		r.t.Cleanup(func() { _ = conn.Close() })
		_ = conn.SetDeadline(time.Now().Add(20 * time.Second))
		return &peer{conn, bufio.NewReader(conn)}
	}
}

func TestTheMostCrowdedAddressMakesRoomForNewConnections(t *testing.T) {
	r := newRig(t, func(l *Limits) { l.Unauthenticated = 4 })
	user, dial := r.listenAs("alice")(), r.anonymousPort()
	expect(t, "a user", user.send(ping).answer(), "200")
	lone, oldest := dial("127.0.0.2"), dial("127.0.0.3")
	for range 10 {
		expect(t, "the newest of a crowd", dial("127.0.0.3").send(ping).answer(), "200")
	}
	expect(t, "the oldest of that crowd", oldest.send(ping).answer(), "closed")
	expect(t, "an older one from elsewhere", lone.send(ping).answer(), "200")

	for _, from := range []string{"127.0.0.4", "127.0.0.5", "127.0.0.6", "127.0.0.7"} {
		expect(t, "one of many addresses", dial(from).send(ping).answer(), "200")
	}
	expect(t, "the oldest among equals", lone.send(ping).answer(), "closed")
	expect(t, "the user again", user.send(ping).answer(), "200")
	expect(t, "a new connection of a user", r.listenAs("bob")().send(ping).answer(), "200")
}

func TestOnlyUsersMaySendLargeHeaders(t *testing.T) {
	r := newRig(t, func(*Limits) {})
	large := "X-Registry-Config: " + strings.Repeat("a", 100<<10)
	expect(t, "anybody", r.anonymousPort()("127.0.0.1").send(ping, large).answer(), "431")
	expect(t, "a user", r.listenAs("alice")().send(ping, large).answer(), "200")
	tooLarge := "X: " + strings.Repeat("a", 2*DefaultLimits.HeaderBytes)
	expect(t, "a user, past the limit", r.listenAs("alice")().send(ping, tooLarge).answer(), "431")
}

func TestOneNetworkOfIPv6IsOneAddress(t *testing.T) {
	of := func(ip string) string { return prefixOf(&net.TCPAddr{IP: net.ParseIP(ip)}).String() }
	if of("2001:db8::1") != of("2001:db8::ffff:2") || of("2001:db8::1") == of("2001:db8:0:1::1") || of("192.0.2.1") == of("192.0.2.2") {
		t.Error(of("2001:db8::1"), of("2001:db8:0:1::1"), of("192.0.2.1"))
	}
}
