package tls

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"al.essio.dev/pkg/shellescape"
	"github.com/moby/sys/atomicwriter"
)

// The files of a bundle. Docker's clients fix the names of the first three.
const (
	bundleCA   = "ca.pem"
	bundleCert = "cert.pem"
	bundleKey  = "key.pem"
	// EnvFile points a shell at the gateway.
	EnvFile = "env.sh"
	// ContextFile is for `docker context import`.
	ContextFile = "context.tar"
)

var bundleFiles = []string{bundleCA, bundleCert, bundleKey, EnvFile, ContextFile}

// envScript finds its own folder in bash and zsh, so the bundle can be moved. A plain POSIX shell
// does not tell a sourced file where it is: there it is the current folder if that holds this
// bundle, or else the one it was written to.
const envScript = `# Source this file to use Docker through dockgate.
DOCKER_CERT_PATH=%s
if [ -n "${BASH_VERSION-}${ZSH_VERSION-}" ]; then
	DOCKER_CERT_PATH=$(CDPATH='' builtin cd -- "$(dirname -- "${BASH_SOURCE:-$0}")" >/dev/null && pwd)
elif grep -qsF -e %s ./cert.pem; then
	DOCKER_CERT_PATH=$PWD
elif [ ! -f "$DOCKER_CERT_PATH/cert.pem" ]; then
	echo 'env.sh: this bundle has moved: cd to its folder and source it again' >&2
fi
export DOCKER_CERT_PATH
export DOCKER_HOST=%s
export DOCKER_TLS_VERIFY=1
unset DOCKER_CONTEXT
# Testcontainers for Java and .NET would start a privileged reaper, which needs no privilege.
export TESTCONTAINERS_RYUK_CONTAINER_PRIVILEGED="${TESTCONTAINERS_RYUK_CONTAINER_PRIVILEGED:-false}"
`

type bundle struct {
	user, address string
	ca, cert, key []byte
}

type file struct {
	name    string
	content []byte
	mode    os.FileMode
}

// write calls record once dir is known to take files, and before any of them can be used.
func (b bundle) write(dir string, record func() error) error {
	context, err := b.context()
	if err != nil {
		return err
	}
	lineWithSerial := bytes.SplitN(b.cert, []byte("\n"), 3)[1]
	script := fmt.Appendf(nil, envScript, shellescape.Quote(dir), shellescape.Quote(string(lineWithSerial)),
		shellescape.Quote("tcp://"+b.address))
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	if err := atomicwriter.WriteFile(filepath.Join(dir, bundleCA), b.ca, publicFile); err != nil {
		return err
	}
	if err := record(); err != nil {
		return err
	}
	for _, f := range []file{
		{bundleKey, b.key, privateFile},
		{bundleCert, b.cert, publicFile},
		{EnvFile, script, publicFile},
		{ContextFile, context, privateFile},
	} {
		if err := atomicwriter.WriteFile(filepath.Join(dir, f.name), f.content, f.mode); err != nil {
			return err
		}
	}
	return nil
}

// context is the bundle as `docker context export` would write it.
func (b bundle) context() ([]byte, error) {
	type endpoint struct{ Host string }
	meta, err := json.Marshal(struct {
		Name      string
		Metadata  map[string]string
		Endpoints map[string]endpoint
	}{"dockgate", map[string]string{"Description": b.user + " through dockgate"}, map[string]endpoint{"docker": {"tcp://" + b.address}}})
	if err != nil {
		return nil, err
	}
	var out bytes.Buffer
	archive := tar.NewWriter(&out)
	const keys = "tls/docker/"
	for _, f := range []file{
		{"meta.json", meta, publicFile},
		{keys + bundleCA, b.ca, publicFile},
		{keys + bundleCert, b.cert, publicFile},
		{keys + bundleKey, b.key, privateFile},
	} {
		headerErr := archive.WriteHeader(&tar.Header{Name: f.name, Mode: int64(f.mode), Size: int64(len(f.content))})
		if _, err := archive.Write(f.content); headerErr != nil || err != nil {
			return nil, errors.Join(headerErr, err)
		}
	}
	err = archive.Close()
	return out.Bytes(), err
}
