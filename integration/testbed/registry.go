package testbed

import (
	"fmt"
	"path/filepath"
	"testing"

	"golang.org/x/crypto/bcrypt"
)

// Registry is a real image registry, over plain HTTP, that every engine accepts.
type Registry struct {
	Host     string // registry.test:PORT, which every engine reaches
	Loopback string // 127.0.0.1:PORT: the same registry, for the shared engine only
	Process  *Process

	passwords map[string]string
}

// NewRegistry starts an empty registry for this test. It is open to all if passwords is nil,
// and otherwise only to the users named there.
func NewRegistry(t testing.TB, passwords map[string]string) *Registry {
	t.Helper()
	dir := Files(t, nil)
	port := Port()
	config := fmt.Sprintf("version: 0.1\nhttp: {addr: ':%s'}\nstorage: {filesystem: {rootdirectory: %q}}\n", port, dir)
	if passwords != nil {
		var htpasswd []byte
		for user, password := range passwords {
			hash, err := bcrypt.GenerateFromPassword([]byte(password), bcrypt.MinCost)
			Check(t, err)
			htpasswd = fmt.Appendf(htpasswd, "%s:%s\n", user, hash)
		}
		writeFile(t, filepath.Join(dir, "htpasswd"), string(htpasswd))
		config += "auth: {htpasswd: {realm: test, path: htpasswd}}\n"
	}
	writeFile(t, filepath.Join(dir, "config.yml"), config)
	r := &Registry{Host: "registry.test:" + port, Loopback: "127.0.0.1:" + port, passwords: passwords}
	r.Process = Command(filepath.Join(rootfs("28"), "usr/bin/docker-registry"), "serve", "config.yml").In(dir).Start(t)
	r.Process.Until(t, "listen", func() bool { return Listening(r.Loopback) })
	return r
}

// Login runs `docker login` for a client, as one of the registry's users.
func (r *Registry) Login(t testing.TB, c *Client, user string) {
	t.Helper()
	c.Command("login", "--username", user, "--password-stdin", r.Host).WithStdin(r.passwords[user]).OK(t)
}

// Seed pushes one of the engine's images as name, such as "team/app:1", and returns the full reference.
// The engine does not keep that tag.
func (r *Registry) Seed(t testing.TB, e *Engine, image, name string) string {
	t.Helper()
	raw := e.Raw(t)
	reference := r.Host + "/" + name
	for user := range r.passwords {
		r.Login(t, raw, user)
		break
	}
	raw.Docker(t, "tag", image, reference)
	raw.Docker(t, "push", reference)
	raw.Docker(t, "rmi", reference)
	return reference
}
