// Package login is `dockgate login` and `dockgate logout`: it makes a key on the user's machine,
// gets short-lived certificates for it, keeps them renewed, and makes a Docker context of each.
package login

import (
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"dockgate/client"
	"dockgate/internal/drafts"
)

// The files that a home has for each gateway.
const (
	loginSuffix = ".json"
	lockSuffix  = ".lock"
	// keySuffix marks the key of a login that is being made. If the gateway's reply is lost, the
	// next try shows the same key, and the invitation still counts.
	keySuffix = ".key"
)

// Home is the folder of logins, inside the docker CLI's. It has at most one for each gateway.
type Home struct {
	config client.Config
	dir    string
}

// FindHome returns the home that belongs to the docker CLI's configuration.
func FindHome() (Home, error) {
	config, err := client.FindConfig()
	return Home{config: config, dir: filepath.Join(string(config), "dockgate", "logins")}, err
}

// Login is what this machine holds for one gateway.
type Login struct {
	Gateway
	User    string    `json:"user"`
	Expires time.Time `json:"expires"`
	// Contexts are the Docker contexts that it owns, the usual one first.
	Contexts []Context `json:"contexts"`
	// Undecided says that the gateway names no usual one, so none is selected for the user.
	Undecided bool `json:"undecided,omitempty"`
	// Previous is the context that was current before.
	Previous string `json:"previous"`

	Key         []byte  `json:"key"`              // in PKCS #8
	Certificate []byte  `json:"certificate"`      // the latest, which a renewal presents
	Source      *Source `json:"source,omitempty"` // nil after an invitation
	// CodeHash is that of the invitation, if it began with one.
	CodeHash string `json:"codeHash,omitempty"`

	// Due is when to renew, and Retry when to try again after a failure.
	Due   time.Time `json:"due"`
	Retry time.Time `json:"retry,omitzero"`
	// Background says that a process is started to keep it renewed.
	Background bool `json:"background"`
}

func (l *Login) keyPair() (*tls.Certificate, error) {
	key, err := parseKey(l.Key)
	return &tls.Certificate{Certificate: [][]byte{l.Certificate}, PrivateKey: key}, err
}

func parseKey(der []byte) (crypto.Signer, error) {
	key, _ := x509.ParsePKCS8PrivateKey(der)
	if signer, ok := key.(*ecdsa.PrivateKey); ok {
		return signer, nil
	}
	return nil, errors.New("the login's key is damaged: run 'dockgate logout --force', and log in again")
}

func (h Home) file(address, suffix string) string {
	sum := sha256.Sum256([]byte(address))
	return filepath.Join(h.dir, fmt.Sprintf("%x%s", sum[:8], suffix))
}

func (h Home) save(l *Login) error { return client.WriteJSON(h.file(l.Address, loginSuffix), l) }

func readLogin(path string) (*Login, error) {
	l := &Login{}
	err := client.ReadJSON(path, l)
	if err == nil && (l.Address == "" || len(l.Contexts) == 0) {
		err = fmt.Errorf("%s describes no login", path)
	}
	if err != nil {
		return nil, fmt.Errorf("%w; delete that file, and log in again", err)
	}
	return l, nil
}

// List returns every login that can be read, and the errors of the others.
func (h Home) List() (logins []*Login, err error) {
	entries, err := os.ReadDir(h.dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		if !strings.HasSuffix(entry.Name(), loginSuffix) || strings.HasPrefix(entry.Name(), ".") { // a dot marks a half-written one
			continue
		}
		if l, unread := readLogin(filepath.Join(h.dir, entry.Name())); unread == nil {
			logins = append(logins, l)
		} else {
			err = errors.Join(err, unread)
		}
	}
	return logins, err
}

// InUse returns the login of the context that the docker CLI would use, or nil.
func (h Home) InUse() *Login {
	logins, _ := h.List() // a damaged one is not in use
	if len(logins) == 0 {
		return nil
	}
	endpoint, err := h.config.Endpoint()
	if err != nil {
		return nil
	}
	for _, l := range logins {
		if slices.ContainsFunc(l.Contexts, func(c Context) bool { return h.config.ContextCertDir(c.Name) == endpoint.CertDir }) {
			return l
		}
	}
	return nil
}

// locked calls change with the gateway's login, or nil, while no other process changes it.
func (h Home) locked(ctx context.Context, address string, change func(*Login) error) error {
	if err := os.MkdirAll(h.dir, 0o700); err != nil {
		return err
	}
	lock := flock.New(h.file(address, lockSuffix))
	if _, err := lock.TryLockContext(ctx, 50*time.Millisecond); err != nil {
		return fmt.Errorf("waiting for another dockgate command to finish with this login: %w", err)
	}
	defer lock.Close()
	drafts.ClearOf(h.file(address, loginSuffix)) // they hold the key
	drafts.ClearOf(h.file(address, keySuffix))
	l, err := readLogin(h.file(address, loginSuffix))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return change(l)
}

// nextKey returns the key for a new login, which is on disk before the gateway hears of it.
func (h Home) nextKey(address string) (der []byte, err error) {
	path := h.file(address, keySuffix)
	if client.ReadJSON(path, &der) == nil {
		if _, damage := parseKey(der); damage == nil {
			return der, nil
		}
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	der, err = x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, err
	}
	return der, client.WriteJSON(path, der)
}

func (h Home) dropNextKey(address string) error {
	if err := os.Remove(h.file(address, keySuffix)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// Has reports whether there is a login for the gateway.
func (h Home) Has(gateway Gateway) bool {
	_, err := os.Stat(h.file(gateway.Address, loginSuffix))
	return err == nil
}

// CurrentContext is the context that `docker context use` chose, or empty.
func (h Home) CurrentContext() string {
	name, _ := h.config.CurrentContext() // the docker CLI reports a damaged file
	return name
}
