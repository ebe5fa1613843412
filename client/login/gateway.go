package login

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"dockgate/engine"
	"dockgate/proxy/login/wire"
)

const (
	defaultPort = "2376"
	callTime    = time.Minute
	// maxReply bounds what is held of a reply, as the server is not trusted.
	maxReply = 4 << 20
	// tries is how often a call is made while the gateway says that there are too many.
	tries = 10
)

// Gateway is where to log in, and how to know that it is the right server.
type Gateway struct {
	Address string `json:"address"` // host:port
	// Fingerprint is that of its built-in CA. Without one, the system's CAs must vouch for the server.
	Fingerprint string `json:"fingerprint"`
}

// ParseURL reads https://HOST[:PORT][/ca-FINGERPRINT]. The scheme may be tcp, as in DOCKER_HOST, or left out.
func ParseURL(text string) (Gateway, error) {
	rest := strings.TrimPrefix(strings.TrimPrefix(text, "https://"), "tcp://")
	u, err := url.Parse("https://" + strings.TrimSuffix(rest, "/"))
	if err == nil && u.Hostname() != "" && u.User == nil && u.RawQuery+u.Fragment == "" {
		if fingerprint, pinned := strings.CutPrefix(u.Path, wire.PinPrefix); u.Path == "" || pinned && fingerprint != "" {
			return Gateway{net.JoinHostPort(strings.ToLower(u.Hostname()), cmp.Or(u.Port(), defaultPort)), fingerprint}, nil
		}
	}
	return Gateway{}, fmt.Errorf("%q is not a gateway's URL, such as https://docker.example.com:2376", text)
}

// Host is the gateway as DOCKER_HOST names it.
func (g Gateway) Host() string { return "tcp://" + g.Address }

// verifyPinned accepts a server certificate from the CA with the fingerprint. That CA signs for one
// gateway only, so the name need not be checked.
func (g Gateway) verifyPinned(state tls.ConnectionState) error {
	roots := x509.NewCertPool()
	for _, cert := range state.PeerCertificates[1:] {
		if wire.Fingerprint(cert) == g.Fingerprint {
			roots.AddCert(cert)
		}
	}
	if _, err := state.PeerCertificates[0].Verify(x509.VerifyOptions{Roots: roots}); err != nil {
		return fmt.Errorf("the server does not match the fingerprint, so nothing was sent to it: "+
			"it is another server, its CA was replaced, or it lacks its CA's key (%w)", err)
	}
	return nil
}

// call makes one request, with the certificate if there is one. The gateway's refusal is an [engine.Error].
func (g Gateway) call(ctx context.Context, method string, certificate *tls.Certificate, request, answer any) error {
	ctx, cancel := context.WithTimeout(ctx, callTime)
	defer cancel()
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if g.Fingerprint != "" {
		config.NextProtos = []string{wire.Protocol, "http/1.1"}
		config.InsecureSkipVerify = true // verifyPinned takes its place
		config.VerifyConnection = g.verifyPinned
	}
	if certificate != nil {
		config.Certificates = []tls.Certificate{*certificate}
	}
	transport := &http.Transport{TLSClientConfig: config, Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true}
	var body []byte
	if request != nil {
		body, _ = json.Marshal(request) // the wire's types always encode
	}
	for try := 1; ; try++ {
		err := g.send(ctx, transport, method, body, answer)
		if !refusedWith(err, http.StatusTooManyRequests) || try == tries {
			return err
		}
		pause(ctx, time.Second)
	}
}

func (g Gateway) send(ctx context.Context, transport http.RoundTripper, method string, body []byte, answer any) error {
	r, err := http.NewRequestWithContext(ctx, method, "https://"+g.Address+wire.Path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	r.Header.Set("User-Agent", "dockgate-login")
	r.Header.Set("Content-Type", "application/json")
	reply, err := transport.RoundTrip(r)
	if _, unverified := errors.AsType[*tls.CertificateVerificationError](err); unverified {
		return fmt.Errorf("this machine cannot tell that %s is the right server (%w): "+
			"ask an administrator for an invitation, or for the line that 'dockgate invite --oidc' prints", g.Address, err)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", g.Address, err)
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		return engine.ReadError(reply)
	}
	if err := json.NewDecoder(io.LimitReader(reply.Body, maxReply)).Decode(answer); err != nil {
		return fmt.Errorf("reading the answer of %s: %w", g.Address, err)
	}
	return nil
}

func refusedWith(err error, status int) bool {
	refusal, ok := errors.AsType[*engine.Error](err)
	return ok && refusal.Status == status
}

// greeting is what a verified gateway says of itself.
type greeting struct {
	wire.Info
	fingerprint string
	trusted     []byte // the ca.pem of its contexts
}

// greet also makes sure that Docker's clients will accept the server, before an invitation is spent.
func (g Gateway) greet(ctx context.Context) (hello greeting, err error) {
	err = g.call(ctx, http.MethodGet, nil, nil, &hello.Info)
	if refusedWith(err, http.StatusUnauthorized) || refusedWith(err, http.StatusNotFound) {
		return hello, fmt.Errorf("%s is not a dockgate gateway that takes logins", g.Address)
	}
	if err != nil {
		return hello, err
	}
	ca, caErr := x509.ParseCertificate(hello.CA)
	chain, err := x509.ParseCertificates(slices.Concat(hello.ServerChain...))
	if caErr != nil || err != nil || len(chain) == 0 {
		return hello, fmt.Errorf("%s sent certificates that cannot be read", g.Address)
	}
	host, _, _ := net.SplitHostPort(g.Address)
	if err := chain[0].VerifyHostname(host); err != nil {
		return hello, fmt.Errorf("docker would refuse this server (%w): use one of its names, "+
			"or have an administrator add this one with 'dockgate init --host'", err)
	}
	hello.fingerprint = wire.Fingerprint(ca)
	for _, cert := range anchors(ca, chain) {
		hello.trusted = append(hello.trusted, encodePEM("CERTIFICATE", cert.Raw)...)
	}
	return hello, nil
}

// anchors are what Docker's clients need to trust. A public CA's root is among them, as it
// outlasts the intermediates.
func anchors(ca *x509.Certificate, chain []*x509.Certificate) []*x509.Certificate {
	if chain[0].CheckSignatureFrom(ca) == nil {
		return []*x509.Certificate{ca}
	}
	found := []*x509.Certificate{ca, chain[len(chain)-1]}
	options := x509.VerifyOptions{Intermediates: x509.NewCertPool()}
	for _, cert := range chain[1:] {
		options.Intermediates.AddCert(cert)
	}
	paths, _ := chain[0].Verify(options) // a private CA has none
	for _, path := range paths {
		found = append(found, path[len(path)-1])
	}
	return found
}

func encodePEM(kind string, der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})
}

func pause(ctx context.Context, length time.Duration) {
	select {
	case <-time.After(length):
	case <-ctx.Done():
	}
}
