package login

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/moby/sys/atomicwriter"

	"dockgate/internal/drafts"
	"dockgate/proxy/login/wire"
)

// Context is the Docker context for one namespace, or with none for the whole host.
type Context struct {
	Name      string `json:"name"`
	Namespace string `json:"namespace,omitempty"`
}

// Place says in words where the context works.
func (c Context) Place() string {
	if c.Namespace == "" {
		return "host-wide"
	}
	return "in the namespace " + c.Namespace
}

func (l *Login) owns(name string) bool {
	return slices.ContainsFunc(l.Contexts, func(c Context) bool { return c.Name == name })
}

var notInContextName = regexp.MustCompile(`[^a-zA-Z0-9.-]+`)

// contextFor returns the login's context for a namespace. A new one is named NAMESPACE.HOST, and
// never takes the name of one that exists.
func (h Home) contextFor(l *Login, namespace string) Context {
	if i := slices.IndexFunc(l.Contexts, func(c Context) bool { return c.Namespace == namespace }); i >= 0 {
		return l.Contexts[i]
	}
	host, port, _ := net.SplitHostPort(l.Address)
	if port != defaultPort {
		host += "-" + port
	}
	if namespace == "" {
		host = "host-wide." + host
	}
	stem := strings.Trim(notInContextName.ReplaceAllString(namespace+"."+host, "-"), ".-")
	name := stem
	for n := 2; ; n++ {
		if _, err := h.config.ContextEndpoint(name); err != nil && !l.owns(name) {
			return Context{name, namespace}
		}
		name = fmt.Sprintf("%s-%d", stem, n)
	}
}

// install stores a grant, and makes the login's contexts match it. The login is saved first, with
// the old contexts and the new, so that after a crash the next renewal puts them right.
//
// Unless the user has asked for it, the current context stays, even if they have left its namespace.
// Their next command must be refused there, and not reach another team's objects or the whole host's.
func (h Home) install(l *Login, hello greeting, grant wire.Grant, asked bool) error {
	if count := len(grant.Certificates); count == 0 || count > wire.MaxCertificates {
		return fmt.Errorf("%s sent %d certificates, and a login has 1 to %d", l.Address, count, wire.MaxCertificates)
	}
	var wanted []Context
	for _, cert := range grant.Certificates {
		context := h.contextFor(l, cert.Namespace)
		wanted = append(wanted, context)
		if !l.owns(context.Name) {
			l.Contexts = append(l.Contexts, context)
		}
	}
	l.User = grant.User
	l.Certificate = grant.Certificates[0].DER
	if err := h.save(l); err != nil {
		return err
	}
	for i, context := range wanted {
		if err := h.writeContext(l, context, hello.trusted, grant.Certificates[i].DER); err != nil {
			return err
		}
	}
	stale := slices.DeleteFunc(slices.Clone(l.Contexts), func(c Context) bool { return slices.Contains(wanted, c) })
	current := h.CurrentContext()
	if i := slices.IndexFunc(stale, func(c Context) bool { return c.Name == current }); i >= 0 && !asked {
		wanted = append(wanted, stale[i])
		stale = slices.Delete(stale, i, i+1)
	}
	l.Undecided = grant.Undecided
	usual := wanted[0].Name
	if l.Undecided {
		usual = ""
	}
	if err := h.removeContexts(stale, usual); err != nil {
		return err
	}
	l.Contexts = wanted
	l.Expires = grant.Expires
	l.Due = time.Now().Add(max(grant.RenewAfter, time.Second))
	l.Retry = time.Time{}
	return h.save(l)
}

// writeContext replaces each file in one step. A renewal keeps the key, so a client never reads a pair that does not match.
func (h Home) writeContext(l *Login, context Context, trusted, certificate []byte) error {
	dir := h.config.ContextCertDir(context.Name)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	drafts.ClearBelow(dir, time.Now())
	for name, text := range map[string][]byte{
		"ca.pem": trusted, "key.pem": encodePEM("PRIVATE KEY", l.Key), "cert.pem": encodePEM("CERTIFICATE", certificate),
	} {
		if err := atomicwriter.WriteFile(filepath.Join(dir, name), text, 0o600); err != nil {
			return err
		}
	}
	return h.config.WriteContext(context.Name, fmt.Sprintf("dockgate login: %q %s", l.User, context.Place()), l.Host())
}

// removeContexts selects the context instead, if one of them is the current one.
func (h Home) removeContexts(contexts []Context, instead string) error {
	if len(contexts) == 0 {
		return nil
	}
	current, err := h.config.CurrentContext()
	if err != nil {
		return err
	}
	for _, context := range contexts {
		if context.Name == current {
			if err := h.config.UseContext(instead); err != nil {
				return err
			}
		}
		if err := h.config.RemoveContext(context.Name); err != nil {
			return err
		}
	}
	return nil
}

// forget removes the login, its key and its contexts, and selects the context that was current before it.
func (h Home) forget(l *Login) error {
	if _, missing := h.config.ContextEndpoint(l.Previous); missing != nil || l.owns(l.Previous) {
		l.Previous = ""
	}
	if err := h.removeContexts(l.Contexts, l.Previous); err != nil {
		return err
	}
	if err := h.dropNextKey(l.Address); err != nil {
		return err
	}
	return os.Remove(h.file(l.Address, loginSuffix))
}
