package proxy

import (
	"log/slog"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"dockgate/internal/socket"
	"dockgate/tls"
)

// untilExpiry is an authenticator whose callers count until they expire.
type untilExpiry struct{ fixedUser }

func (untilExpiry) Valid(id *tls.Identity) bool { return time.Now().Before(id.Expires) }

// A revocation must count within a second, and the other half is the reload's.
func TestAConnectionEndsWithinHalfASecondOfItsCaller(t *testing.T) {
	for _, life := range []time.Duration{time.Millisecond, 501 * time.Millisecond, time.Minute} {
		synctest.Test(t, func(t *testing.T) {
			server := NewServer(New(nil, "system:dockgate", t.TempDir(), slog.New(slog.DiscardHandler)))
			client, accepted := net.Pipe()
			end := time.Now().Add(life)
			c := &conn{Conn: &socket.Conn{Conn: accepted}, server: server, authenticator: untilExpiry{}, closed: make(chan struct{})}
			c.account = server.accountOf("alice")
			server.conns[c] = struct{}{}
			c.caller.Store(&tls.Identity{Expires: end})
			go server.Run(t.Context())
			_, err := client.Read(make([]byte, 1))
			if late := time.Since(end); err == nil || late < 0 || late > 500*time.Millisecond {
				t.Errorf("closed %v after its caller's end: %v", late, err)
			}
		})
	}
}
