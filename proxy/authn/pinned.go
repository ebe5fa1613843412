package authn

import (
	"fmt"
	"net"
	"net/http"
	"net/url"
	"path/filepath"
	"strings"

	"dockgate/engine"
	"dockgate/internal/socket"
	"dockgate/tls"
)

// Pin is a listener without TLS on which every caller is one user.
type Pin struct {
	User string
	// Network is "unix" or "tcp", and Address the path or host:port.
	Network, Address string
}

// ParsePin reads "USER=unix:///PATH" or "USER=tcp://HOST:PORT".
func ParsePin(text, lookupUser string) (p Pin, err error) {
	name, address, _ := strings.Cut(text, "=")
	p.User = name
	p.Network, p.Address, _ = strings.Cut(address, "://")
	host, port, _ := net.SplitHostPort(p.Address) // both are empty if it is no host:port
	switch {
	case p.Network == "unix" && filepath.IsAbs(p.Address):
		p.Address = filepath.Clean(p.Address)
	case p.Network != "tcp" || host == "" || port == "":
		return p, fmt.Errorf("%q must look like USER=unix:///PATH or USER=tcp://HOST:PORT", text)
	}
	return p, tls.CheckName(p.User, lookupUser)
}

// Listen opens the listener: a socket for the gateway's own account and group, or a TCP port on
// one loopback or private address.
func (p Pin) Listen() (net.Listener, error) {
	if p.Network == "unix" {
		return listenUnix(p.Address, 0o660)
	}
	address, err := net.ResolveTCPAddr("tcp", p.Address)
	if err != nil {
		return nil, err
	}
	if !address.IP.IsLoopback() && !address.IP.IsPrivate() {
		return nil, fmt.Errorf("whoever reaches %s would be %q: choose one loopback or private address", address, p.User)
	}
	return socket.ListenTCP(address.String())
}

// Authenticator identifies the callers of the listener, which must be among u.Pins.
func (u *Users) Authenticator(p Pin) Authenticator {
	user := u.lease(p.User)
	if p.Network == "unix" {
		return user
	}
	return pinnedPort{user, hostOf(p.Address)}
}

// pinnedPort is a TCP listener, which a web page could make a browser connect to.
type pinnedPort struct {
	*Lease
	host string
}

func hostOf(address string) string { return strings.ToLower((&url.URL{Host: address}).Hostname()) }

// Screen refuses what a browser sends for a page, and a host name that the page's author could
// have pointed at this address.
func (p pinnedPort) Screen(r *http.Request) error {
	var why string
	switch host := hostOf(r.Host); {
	case r.Header["Origin"] != nil || r.Header["Sec-Fetch-Site"] != nil || strings.HasPrefix(r.UserAgent(), "Mozilla/"):
		why = "a pinned listener does not serve web browsers"
	case host != p.host && host != "localhost" && host != "" && net.ParseIP(host) == nil:
		why = fmt.Sprintf("a pinned listener answers only to an IP address, localhost or the name in DOCKGATE_PINNED, not to %.80q", host)
	default:
		return nil
	}
	return engine.Errorf(http.StatusForbidden, "forbidden: %s", why)
}
