package testbed

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// Client is one identity at one endpoint, with a Docker configuration folder of its own.
type Client struct {
	Name    string       // the user's name, if it came from a Gateway
	Host    string       // DOCKER_HOST
	CertDir string       // holds ca.pem, cert.pem and key.pem; empty for a unix socket
	Config  string       // DOCKER_CONFIG
	TLS     *tls.Config  // nil for a unix socket
	HTTP    *http.Client // keeps connections alive; use it with URL

	bin string // a folder that holds only the docker CLI
}

// NewClient returns a client of "unix://PATH", or of "tcp://HOST:PORT" with the certificates in certDir.
func NewClient(t testing.TB, host, certDir string) *Client {
	t.Helper()
	Require(t)
	c := &Client{Host: host, CertDir: certDir, Config: scratch(t, "client")}
	clients := rootfs(max("28", EngineVersion()))
	c.useCLI(t, filepath.Join(clients, "usr/bin/docker"))
	Check(t, os.Symlink(filepath.Join(clients, "usr/libexec/docker/cli-plugins"), filepath.Join(c.Config, "cli-plugins")))
	if certDir != "" {
		certificate, err := tls.LoadX509KeyPair(filepath.Join(certDir, "cert.pem"), filepath.Join(certDir, "key.pem"))
		Check(t, err)
		ca, err := os.ReadFile(filepath.Join(certDir, "ca.pem"))
		Check(t, err)
		c.TLS = &tls.Config{Certificates: []tls.Certificate{certificate}, RootCAs: x509.NewCertPool()}
		c.TLS.RootCAs.AppendCertsFromPEM(ca)
	}
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) { return c.dial(ctx) }
	c.HTTP = &http.Client{
		Transport:     &http.Transport{DialContext: dial, DialTLSContext: dial, DisableCompression: true, MaxIdleConnsPerHost: 64},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Timeout:       Patience,
	}
	t.Cleanup(c.HTTP.CloseIdleConnections)
	return c
}

// WithCLI returns the same client with docker CLI "29", "26" or "20.10" in place of the usual one,
// which is 28, or 29 on Engine 29.
func (c *Client) WithCLI(t testing.TB, version string) *Client {
	t.Helper()
	other := *c
	if version == "29" {
		other.useCLI(t, Tool(t, "docker"))
	} else {
		Require(t, "engine-"+version)
		other.useCLI(t, filepath.Join(rootfs(version), "usr/bin/docker"))
	}
	return &other
}

func (c *Client) useCLI(t testing.TB, path string) {
	t.Helper()
	c.bin = scratch(t, "bin")
	Check(t, os.Symlink(path, filepath.Join(c.bin, "docker")))
}

// Env is the environment that points a program at the endpoint, with the docker CLI on its PATH.
func (c *Client) Env() []string {
	env := []string{"PATH=" + c.bin + ":" + systemPath, "DOCKER_HOST=" + c.Host, "DOCKER_CONFIG=" + c.Config}
	if c.CertDir != "" {
		env = append(env, "DOCKER_TLS_VERIFY=1", "DOCKER_CERT_PATH="+c.CertDir)
	}
	return env
}

// Command prepares a docker command; "compose" and "buildx" are among its subcommands.
func (c *Client) Command(args ...string) *Cmd {
	return Command(filepath.Join(c.bin, "docker"), args...).WithEnv(c.Env()...)
}

// Docker runs a docker command that must succeed, and returns its standard output, trimmed.
func (c *Client) Docker(t testing.TB, args ...string) string {
	t.Helper()
	return c.Command(args...).OK(t)
}

// Try runs a docker command that may fail.
func (c *Client) Try(t testing.TB, args ...string) Result {
	t.Helper()
	return c.Command(args...).Run(t)
}

// Refused runs a docker command that must fail and print want.
func (c *Client) Refused(t testing.TB, want string, args ...string) Result {
	t.Helper()
	return c.Command(args...).Fails(t, want)
}

// Sleeper starts an idle container of Image, with more flags for `docker run`, and returns its name.
// The container is removed when the test ends. "--network", "none" makes it start sooner.
func (c *Client) Sleeper(t testing.TB, flags ...string) string {
	t.Helper()
	name := Name("sleeper")
	t.Cleanup(func() { c.Try(t, "rm", "--force", "--volumes", name) })
	args := append([]string{"run", "--detach", "--stop-timeout", "0", "--name", name}, flags...)
	c.Docker(t, append(args, Image, "sleep", "3600")...)
	return name
}

// Python prepares a docker-py program. It starts with `docker` imported and `client` connected.
func (c *Client) Python(program string, args ...string) *Cmd {
	program = "import docker, sys\nclient = docker.from_env(version='auto')\n" + program
	return Command(script("inside.sh"), append([]string{rootfs("28"), "/usr/bin/python3", "-uc", program}, args...)...).WithEnv(c.Env()...)
}

// URL turns a path and query into a URL for HTTP.
func (c *Client) URL(path string) string {
	if c.TLS == nil {
		return "http://docker" + path
	}
	return "https://" + strings.TrimPrefix(c.Host, "tcp://") + path
}

// Reply is a whole HTTP response.
type Reply struct {
	Status int
	Header http.Header
	Body   string
}

func (r Reply) String() string { return fmt.Sprintf("%d %s", r.Status, tail(r.Body)) }

// Decode reads the body as JSON.
func (r Reply) Decode(t testing.TB, into any) {
	t.Helper()
	if err := json.Unmarshal([]byte(r.Body), into); err != nil {
		t.Fatalf("%v in reply %v", err, r)
	}
}

// Do sends one request and reads the reply. Each header is "Name: value".
// A body is sent as application/json unless a header says otherwise.
func (c *Client) Do(t testing.TB, method, path, body string, headers ...string) Reply {
	t.Helper()
	request, err := http.NewRequest(method, c.URL(path), strings.NewReader(body))
	Check(t, err)
	if body != "" {
		request.Header.Set("Content-Type", "application/json")
	}
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ":")
		request.Header.Set(name, strings.TrimSpace(value))
	}
	response, err := c.HTTP.Do(request)
	Check(t, err)
	data, err := io.ReadAll(response.Body)
	Check(t, err)
	Check(t, response.Body.Close())
	return Reply{Status: response.StatusCode, Header: response.Header, Body: string(data)}
}

// Conn is a connection that can be half-closed.
type Conn interface {
	net.Conn
	CloseWrite() error
}

// Dial opens a connection for bytes written by hand. It has a deadline, and closes when the test ends.
func (c *Client) Dial(t testing.TB) Conn {
	t.Helper()
	conn, err := c.dial(context.Background())
	Check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	Check(t, conn.SetDeadline(time.Now().Add(Patience)))
	return conn.(Conn)
}

func (c *Client) dial(ctx context.Context) (net.Conn, error) {
	network, address, _ := strings.Cut(c.Host, "://")
	if c.TLS == nil {
		return new(net.Dialer).DialContext(ctx, network, address)
	}
	return (&tls.Dialer{Config: c.TLS}).DialContext(ctx, network, address)
}
