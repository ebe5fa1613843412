package daemon

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"syscall"
	"time"
)

const dialTimeout = 5 * time.Second

// Connect returns a Transport to the daemon at address: unix://PATH, or tcp://HOST:PORT with TLS.
// For tcp, certDir holds ca.pem, cert.pem and key.pem, as DOCKER_CERT_PATH would.
func Connect(address, certDir string) (*Transport, error) {
	target, err := url.Parse(address)
	dialer := &net.Dialer{Timeout: dialTimeout}
	switch {
	case err == nil && target.Scheme == "unix" && target.Path != "":
		return &Transport{Dial: func(ctx context.Context) (net.Conn, error) {
			conn, err := dialer.DialContext(ctx, "unix", target.Host+target.Path)
			if errors.Is(err, syscall.ECONNREFUSED) {
				err = fmt.Errorf("%w (a socket that is mounted into a container as a file goes stale when the daemon restarts: "+
					"restart the container, or mount the folder)", err)
			}
			return conn, err
		}}, nil
	case err != nil || target.Scheme != "tcp" || target.Port() == "":
		return nil, fmt.Errorf("%q is neither unix://PATH nor tcp://HOST:PORT", address)
	}
	secure := func() (*tls.Config, error) { return clientTLS(certDir, target.Hostname()) } // so that renewed files need no restart
	if _, err := secure(); err != nil {
		return nil, fmt.Errorf("%s needs TLS: %w", address, err)
	}
	dial := func(ctx context.Context) (net.Conn, error) { return dialer.DialContext(ctx, "tcp", target.Host) }
	return &Transport{TLS: secure, Dial: dial}, nil
}

func clientTLS(dir, host string) (*tls.Config, error) {
	if dir == "" {
		return nil, errors.New("no folder with ca.pem, cert.pem and key.pem is set")
	}
	pair, err := tls.LoadX509KeyPair(filepath.Join(dir, "cert.pem"), filepath.Join(dir, "key.pem"))
	if err != nil {
		return nil, err
	}
	authority, err := os.ReadFile(filepath.Join(dir, "ca.pem"))
	if err != nil {
		return nil, err
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(authority) {
		return nil, fmt.Errorf("%s holds no certificate", filepath.Join(dir, "ca.pem"))
	}
	return &tls.Config{ServerName: host, RootCAs: roots, Certificates: []tls.Certificate{pair}, MinVersion: tls.VersionTLS12}, nil
}
