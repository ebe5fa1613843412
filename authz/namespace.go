package authz

import (
	"crypto/sha256"
	"fmt"
	"regexp"
	"strings"
)

var dnsLabel = regexp.MustCompile(`^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$`)

// CheckNamespaceName refuses what is not a DNS label. That keeps stored names unambiguous.
func CheckNamespaceName(name string) error {
	if !dnsLabel.MatchString(name) {
		return fmt.Errorf("%q is not a namespace name: use up to 63 lower-case letters, digits and inner hyphens", name)
	}
	return nil
}

// QuotaOwner is the namespace whose quota the named one counts against. That is itself, unless
// it is a sandbox: those are named PARENT.ID, which no file can define.
func QuotaOwner(namespace string) string {
	owner, _, _ := strings.Cut(namespace, ".")
	return owner
}

// OwnNamespace names the namespace that "user add" makes for a user. It is the user's name if that
// can name a namespace. Otherwise a hash keeps names that differ only in case or punctuation, such
// as a.b@c and a@b.c, from sharing one.
func OwnNamespace(user string) string {
	if CheckNamespaceName(user) == nil {
		return user
	}
	return hashedLabel(user, 40, 5)
}

// PersonalNamespace names the namespace that a template gives a user. No administrator sees the
// name before its first use, so it always has a hash, too long for anyone to pick a user name that
// lands in another's namespace.
func PersonalNamespace(user string) string { return hashedLabel(user, 30, 8) }

// hashedLabel is a DNS label of the start of text, and of hashBytes of its hash.
func hashedLabel(text string, stemLength, hashBytes int) string {
	notInLabel := func(r rune) bool { return (r < 'a' || r > 'z') && (r < '0' || r > '9') }
	const edge = "x" // keeps a separator at either end, which counts towards the length
	stem := strings.Join(strings.FieldsFunc(edge+strings.ToLower(text)+edge, notInLabel), "-")
	stem = stem[len(edge) : len(stem)-len(edge)]
	stem = strings.Trim(stem[:min(len(stem), stemLength)], "-")
	hash := sha256.Sum256([]byte(text))
	return strings.TrimPrefix(fmt.Sprintf("%s-%x", stem, hash[:hashBytes]), "-")
}
