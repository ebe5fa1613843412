package authn

import (
	"net"
	"path/filepath"
	"strings"
	"testing"
)

// FuzzParsePin checks that no text pins a reserved name, or a listener with no definite place.
func FuzzParsePin(f *testing.F) {
	for _, seed := range []string{"tool=unix:///run/a.sock", "tool=tcp://[::1]:2375", "tool=tcp://:2375", "system:x=unix:///a", "unix:root=unix:///a", "look-up=unix:///a", "=unix:///a", "tool=unix://a"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		pin, err := ParsePin(text, "look-up")
		if err != nil {
			return
		}
		host, _, _ := net.SplitHostPort(pin.Address)
		placed := pin.Network == "unix" && filepath.IsAbs(pin.Address) || pin.Network == "tcp" && host != ""
		if !placed || pin.User == "" || pin.User == "look-up" || strings.HasPrefix(pin.User, "system:") || strings.HasPrefix(pin.User, "unix:") {
			t.Errorf("%q passes as %+v", text, pin)
		}
	})
}
