// Package client holds what dockgate's commands need on the user's machine: the docker CLI's
// configuration, and the way to the gateway that it describes. It builds on Linux, macOS and Windows.
package client

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"dockgate/proxy/portforward/wire"
)

// Endpoint is where a gateway is, and the user's certificates for it.
type Endpoint struct {
	// Host is as in DOCKER_HOST.
	Host string `json:"host"`
	// CertDir holds ca.pem, cert.pem and key.pem. It is empty without TLS.
	CertDir string `json:"certDir,omitempty"`
}

const dialTimeout = 15 * time.Second

// keepAlive makes a quiet connection fail within half a minute of its link.
var keepAlive = net.KeepAliveConfig{Enable: true, Idle: 15 * time.Second, Interval: 5 * time.Second, Count: 3}

// Dial opens one connection to a gateway.
type Dial func(context.Context) (wire.Conn, error)

// Dialer checks the endpoint, and returns the way to it. The certificates are read for each
// connection, so a renewed one counts at once. The server's is always verified.
func (e Endpoint) Dialer() (Dial, error) {
	dialer := &net.Dialer{Timeout: dialTimeout, KeepAliveConfig: keepAlive}
	network, address, _ := strings.Cut(e.Host, "://")
	if network == "unix" {
		return dialWith(dialer.DialContext, network, address), nil
	}
	target, err := url.Parse("tcp://" + address)
	if network != "tcp" || err != nil || target.Hostname() == "" {
		return nil, fmt.Errorf("%q is not a gateway's address, which is tcp://HOST:PORT or unix://PATH", e.Host)
	}
	ways := &routes{dialer: dialer}
	if e.CertDir == "" {
		return dialWith(ways.dial, network, net.JoinHostPort(target.Hostname(), cmp.Or(target.Port(), "2375"))), nil
	}
	address = net.JoinHostPort(target.Hostname(), cmp.Or(target.Port(), "2376"))
	_, err = e.tlsConfig()
	return func(ctx context.Context) (wire.Conn, error) {
		config, err := e.tlsConfig()
		if errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("%w; if you have left that namespace, run 'dockgate disconnect' and connect again", err)
		}
		if err != nil {
			return nil, err
		}
		config.ServerName = target.Hostname()
		ctx, cancel := context.WithTimeout(ctx, dialTimeout)
		defer cancel()
		conn, err := ways.dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		secure := tls.Client(conn, config)
		if err := secure.HandshakeContext(ctx); err != nil {
			_ = conn.Close()
			return nil, err
		}
		return secure, nil
	}, err
}

func dialWith(dial func(context.Context, string, string) (net.Conn, error), network, address string) Dial {
	return func(ctx context.Context) (wire.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return conn.(wire.Conn), nil
	}
}

func (e Endpoint) tlsConfig() (*tls.Config, error) {
	certificate, err := tls.LoadX509KeyPair(filepath.Join(e.CertDir, "cert.pem"), filepath.Join(e.CertDir, "key.pem"))
	if err != nil {
		return nil, fmt.Errorf("reading your certificate: %w", err)
	}
	config := &tls.Config{Certificates: []tls.Certificate{certificate}, MinVersion: tls.VersionTLS12}
	path := filepath.Join(e.CertDir, "ca.pem")
	authorities, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return config, nil // the system's authorities count
	}
	if err != nil {
		return nil, err
	}
	config.RootCAs = x509.NewCertPool()
	if !config.RootCAs.AppendCertsFromPEM(authorities) {
		return nil, fmt.Errorf("%s holds no certificate", path)
	}
	return config, nil
}

// Identity tells apart the gateways, and the users of each, by local files alone. A renewal keeps it.
func (e Endpoint) Identity() (string, error) {
	if e.CertDir == "" {
		return e.Host, nil
	}
	config, err := e.tlsConfig()
	if err != nil {
		return "", err
	}
	leaf := config.Certificates[0].Leaf
	return fmt.Sprintf("%s %q %q", e.Host, leaf.Subject.CommonName, leaf.URIs), nil
}
