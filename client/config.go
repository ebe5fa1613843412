package client

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/moby/sys/atomicwriter"
)

// Config is the docker CLI's configuration folder, as an absolute path.
type Config string

// FindConfig returns DOCKER_CONFIG, or else .docker in the home folder.
func FindConfig() (Config, error) {
	dir := os.Getenv("DOCKER_CONFIG")
	if dir == "" {
		home, err := os.UserHomeDir()
		if err != nil {
			return "", err
		}
		dir = filepath.Join(home, ".docker")
	}
	dir, err := filepath.Abs(dir)
	return Config(dir), err
}

// DefaultHost is where the docker CLI goes when nothing names a daemon.
const DefaultHost = "unix:///var/run/docker.sock"

// ErrNoGateway is for a command that has been left with [DefaultHost], which is a gateway only inside a container.
var ErrNoGateway = errors.New("DOCKER_HOST is not set, and no Docker context names a gateway: " +
	"run 'dockgate login', or source the env.sh of your bundle")

const (
	defaultContext = "default"
	currentKey     = "currentContext"
)

// contextMeta is a context's meta.json.
type contextMeta struct {
	Name      string
	Metadata  struct{ Description string }
	Endpoints struct {
		Docker struct{ Host string } `json:"docker"`
	}
}

// Endpoint returns what the docker CLI would use: DOCKER_HOST, else DOCKER_CONTEXT, else the current context.
func (c Config) Endpoint() (Endpoint, error) {
	host := os.Getenv("DOCKER_HOST")
	current, err := c.CurrentContext()
	if err != nil {
		return Endpoint{}, err
	}
	name := cmp.Or(os.Getenv("DOCKER_CONTEXT"), current, defaultContext)
	if host == "" && name != defaultContext {
		return c.ContextEndpoint(name)
	}
	endpoint := Endpoint{Host: cmp.Or(host, DefaultHost)}
	certDir := os.Getenv("DOCKER_CERT_PATH")
	usesTLS := cmp.Or(os.Getenv("DOCKER_TLS_VERIFY"), os.Getenv("DOCKER_TLS"), certDir) != ""
	if usesTLS && strings.HasPrefix(host, "tcp://") {
		endpoint.CertDir, err = filepath.Abs(cmp.Or(certDir, string(c)))
	}
	return endpoint, err
}

// ContextEndpoint returns the endpoint of a stored context.
func (c Config) ContextEndpoint(name string) (Endpoint, error) {
	var meta contextMeta
	if err := ReadJSON(filepath.Join(c.contextDir("meta", name), "meta.json"), &meta); err != nil {
		return Endpoint{}, fmt.Errorf("the Docker context %q: %w", name, err)
	}
	endpoint := Endpoint{Host: meta.Endpoints.Docker.Host}
	certDir := c.ContextCertDir(name)
	if _, err := os.Stat(certDir); err == nil {
		endpoint.CertDir = certDir
	}
	return endpoint, nil
}

// ContextCertDir is the folder for a context's ca.pem, cert.pem and key.pem.
func (c Config) ContextCertDir(name string) string {
	return filepath.Join(c.contextDir("tls", name), "docker")
}

func (c Config) contextDir(part, name string) string {
	sum := sha256.Sum256([]byte(name))
	return filepath.Join(string(c), "contexts", part, hex.EncodeToString(sum[:]))
}

// WriteContext makes or replaces a context. It uses TLS if [Config.ContextCertDir] exists.
func (c Config) WriteContext(name, description, host string) error {
	meta := contextMeta{Name: name}
	meta.Metadata.Description = description
	meta.Endpoints.Docker.Host = host
	return WriteJSON(filepath.Join(c.contextDir("meta", name), "meta.json"), meta)
}

// RemoveContext removes a context and its certificates.
func (c Config) RemoveContext(name string) error {
	return errors.Join(os.RemoveAll(c.contextDir("meta", name)), os.RemoveAll(c.contextDir("tls", name)))
}

// CurrentContext returns the context that `docker context use` chose, or "" for the default one.
func (c Config) CurrentContext() (name string, err error) {
	settings, err := c.settings()
	if value, set := settings[currentKey]; set {
		err = json.Unmarshal(value, &name)
	}
	return name, err
}

// UseContext does what `docker context use` does, and keeps every other setting.
func (c Config) UseContext(name string) error {
	settings, err := c.settings()
	if err != nil {
		return err
	}
	delete(settings, currentKey)
	if name != "" {
		settings[currentKey], _ = json.Marshal(name) // a string always encodes
	}
	return WriteJSON(c.settingsFile(), settings)
}

// settingsFile follows a link, as one into a repository of dotfiles must stay a link.
func (c Config) settingsFile() string {
	path := filepath.Join(string(c), "config.json")
	target, _ := filepath.EvalSymlinks(path) // empty if it is missing
	return cmp.Or(target, path)
}

func (c Config) settings() (map[string]json.RawMessage, error) {
	var settings map[string]json.RawMessage
	err := ReadJSON(c.settingsFile(), &settings)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if settings == nil {
		settings = map[string]json.RawMessage{}
	}
	return settings, nil
}

// ReadJSON decodes a file. An empty one sets nothing.
func ReadJSON(path string, into any) error {
	data, err := os.ReadFile(path)
	if err != nil || len(bytes.TrimSpace(data)) == 0 {
		return err
	}
	if err := json.Unmarshal(data, into); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

// WriteJSON replaces a file in one step, and makes its folder. Only the user can read them.
func WriteJSON(path string, value any) error {
	data, err := json.MarshalIndent(value, "", "\t")
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return atomicwriter.WriteFile(path, append(data, '\n'), 0o600)
}
