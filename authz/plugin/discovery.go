package plugin

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/docker/docker/api/types"
	"github.com/docker/go-connections/tlsconfig"

	"dockgate/engine"
	"dockgate/engine/daemon"
)

// Where the daemon looks for plugins.
var (
	socketDir = "/run/docker/plugins"
	specDirs  = []string{"/etc/docker/plugins", "/usr/lib/docker/plugins"}
)

// address is where a plugin listens.
type address struct {
	network, host string
	tls           *tls.Config
}

// discover finds a plugin by path, by the daemon's search, or among the daemon's managed plugins.
func discover(ctx context.Context, name string, daemon *daemon.Client) (address, error) {
	if filepath.IsAbs(name) {
		return readAddress(name)
	}
	paths := []string{filepath.Join(socketDir, name+".sock"), filepath.Join(socketDir, name, name+".sock")}
	for _, dir := range specDirs {
		for _, extension := range []string{".spec", ".json"} {
			paths = append(paths, filepath.Join(dir, name+extension), filepath.Join(dir, name, name+extension))
		}
	}
	for _, path := range paths {
		if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
			return readAddress(path)
		}
	}
	if daemon != nil {
		if found, err := managed(ctx, name, daemon); !engine.IsNotFound(err) {
			return found, err
		}
	}
	return address{}, fmt.Errorf("no plugin %q is in %s, %s or `docker plugin ls`", name, socketDir, strings.Join(specDirs, ", "))
}

func managed(ctx context.Context, name string, daemon *daemon.Client) (address, error) {
	description, err := daemon.Inspect(ctx, engine.Plugin, name)
	if err != nil {
		return address{}, err
	}
	var installed types.Plugin
	if err := json.Unmarshal(description, &installed); err != nil {
		return address{}, err
	}
	return address{network: "unix", host: filepath.Join(socketDir, installed.ID, installed.Config.Interface.Socket)}, nil
}

// spec is a .json file. A .spec file holds only the Addr.
type spec struct {
	Addr      string
	TLSConfig struct {
		CAFile, CertFile, KeyFile string
		InsecureSkipVerify        bool
	}
}

func readAddress(path string) (address, error) {
	extension := filepath.Ext(path)
	if extension != ".spec" && extension != ".json" {
		return address{network: "unix", host: path}, nil
	}
	text, err := os.ReadFile(path)
	if err != nil {
		return address{}, err
	}
	text = bytes.TrimSpace(bytes.TrimPrefix(text, []byte("\uFEFF")))
	var s spec
	if extension == ".spec" {
		s.Addr = string(text)
	} else if err := json.Unmarshal(text, &s); err != nil {
		return address{}, fmt.Errorf("%s: %w", path, err)
	}
	found, err := s.address()
	if err != nil {
		return address{}, fmt.Errorf("%s: %w", path, err)
	}
	return found, nil
}

func (s spec) address() (address, error) {
	target, err := url.Parse(s.Addr)
	switch {
	case err != nil:
		return address{}, errors.Unwrap(err) // without the URL, which may hold a password
	case target.Scheme == "unix":
		return address{network: "unix", host: target.Host + target.Path}, nil
	case target.Scheme != "tcp" && target.Scheme != "http" && target.Scheme != "https" || target.Host == "":
		return address{}, errors.New("the address must be one unix://, tcp://, http:// or https:// URL")
	}
	found := address{network: "tcp", host: target.Host}
	if target.Port() == "" {
		found.host += ":" + strings.Replace(target.Scheme, "tcp", "http", 1) // the dialer knows these ports by name
	}
	if target.Scheme == "https" {
		files := s.TLSConfig
		found.tls, err = tlsconfig.Client(tlsconfig.Options{
			CAFile:             files.CAFile,
			ExclusiveRootPools: true,
			CertFile:           files.CertFile,
			KeyFile:            files.KeyFile,
			InsecureSkipVerify: files.InsecureSkipVerify,
		})
		if err != nil {
			return address{}, err
		}
		found.tls.ServerName = target.Hostname()
	}
	return found, nil
}
