//go:build !windows

package main

import (
	"log/slog"
	"net"
	"slices"

	"github.com/coreos/go-systemd/v22/activation"

	"dockgate/internal/socket"
	"dockgate/proxy/authn"
)

// inheritListeners takes the sockets that systemd, or another supervisor, keeps open across restarts.
// The settings decide what each is for, by its address. Where they name no TLS port, that is the one left over.
func (s *settings) inheritListeners() {
	listeners, _ := activation.Listeners() // it gives nil for what is not a listener, and no error
	listeners = slices.DeleteFunc(listeners, func(l net.Listener) bool { return l == nil })
	_, portChosen := s.given[envPrefix+"LISTEN"]
	portChosen = portChosen || slices.ContainsFunc(listeners, func(l net.Listener) bool { return socket.ListensAt(l, "tcp", s.Listen) })
	for _, l := range listeners {
		if !portChosen && l.Addr().Network() == "tcp" && !s.names(l) {
			portChosen = true
			s.Listen = l.Addr().String()
			s.given[envPrefix+"LISTEN"] = s.Listen // for the commands that write bundles
		}
		if s.names(l) {
			socket.Inherit(l)
			continue
		}
		slog.Warn("closing an inherited socket that the settings do not name; to keep the new addresses open across restarts, run: "+
			"systemctl daemon-reload; systemctl stop dockgate.socket; systemctl restart dockgate", "address", l.Addr().String())
		if err := socket.Shutdown(l); err != nil {
			slog.Warn("cannot close the inherited socket", "error", err)
		}
	}
}

// names reports whether a setting has the address of l.
func (s *settings) names(l net.Listener) bool {
	pinned := slices.ContainsFunc(s.pins, func(pin authn.Pin) bool { return socket.ListensAt(l, pin.Network, pin.Address) })
	return pinned || socket.ListensAt(l, "tcp", s.Listen) || socket.ListensAt(l, "tcp", s.MetricsListen) ||
		socket.ListensAt(l, "unix", s.Socket)
}
