// Package tls says who is calling. A [Server] turns client certificates into identities and
// follows changes to its files; an [Authority] is the built-in CA, kept in plain files.
//
// Only the configured CAs are trusted, never the system's.
package tls

import (
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"
	"unicode"
	"unicode/utf8"

	"dockgate/authz"
)

// LocalPrefix starts the names and groups of Unix accounts. No certificate may claim one.
const LocalPrefix = authz.LocalPrefix

const namespaceURN = "urn:dockgate:namespace:"

// Identity is a verified caller. It is shared between connections, so it must not be changed.
type Identity struct {
	User      string
	Groups    []string            // with system:authenticated
	Namespace string              // empty if the certificate names none
	Serial    string              // in hexadecimal, as openssl prints it
	Expires   time.Time           // the earliest end in the chain
	Chain     []*x509.Certificate // as presented, leaf first
	Container string              // the ID of the container whose socket the call came by, if any
	IsLogin   bool                // Serial is that of a [Login]
	// Bounds are those of a sandbox, or of a container's socket.
	Bounds authz.Bounds

	verifiedBy   atomic.Pointer[trust]
	renewedUntil atomic.Int64 // in Unix seconds; see [Server.renewed]
}

// Claims is what a client certificate says about its holder.
type Claims struct {
	User      string   `json:"user"`
	Groups    []string `json:"groups,omitempty"`
	Namespace string   `json:"namespace,omitempty"`
}

func claimsOf(leaf *x509.Certificate) (Claims, error) {
	c := Claims{User: leaf.Subject.CommonName, Groups: slices.Clone(leaf.Subject.Organization)}
	for _, uri := range leaf.URIs {
		text := uri.String()
		if !strings.HasPrefix(strings.ToLower(text), namespaceURN) {
			continue
		}
		name := text[len(namespaceURN):]
		if name == "" || c.Namespace != "" {
			return c, errors.New("a certificate must name one namespace or none")
		}
		c.Namespace = name
	}
	return c, nil
}

// check refuses what no certificate may say, whoever signed it.
func (c Claims) check(lookupUser string) error {
	if c.User == "" {
		return errors.New("the user name (CN) is empty")
	}
	if c.User == lookupUser {
		return fmt.Errorf("the name %q is kept for dockgate's own look-ups", c.User)
	}
	for _, name := range append([]string{c.User}, c.Groups...) {
		if strings.HasPrefix(name, LocalPrefix) {
			return fmt.Errorf("%q: names that start with %q are kept for local accounts", name, LocalPrefix)
		}
		if !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) {
			return fmt.Errorf("%q: names cannot hold control characters", name)
		}
	}
	if c.Namespace == "" {
		return nil
	}
	return authz.CheckNamespaceName(c.Namespace)
}

// AsUser is the holder as the authorizers see it.
func (c Claims) AsUser() authz.User {
	groups := slices.Clone(c.Groups)
	if !slices.Contains(groups, authz.Authenticated) {
		groups = append(groups, authz.Authenticated)
	}
	return authz.User{Name: c.User, Groups: groups}
}

func serialOf(cert *x509.Certificate) string { return fmt.Sprintf("%X", cert.SerialNumber.Bytes()) }
