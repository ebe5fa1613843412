package oidc

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode"

	"dockgate/authz"
)

// maxNameBytes is the limit of a name in a login's certificate.
const maxNameBytes = 192

// prefixPattern has one colon, at the end, so that no prefix is the start of another.
var prefixPattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]{0,22}:$`)

func checkPrefix(prefix string) error {
	switch {
	case prefix == "":
		return errors.New(`is missing; dockgate puts one such as "oidc:" before every name from a provider, an expression's too`)
	case !prefixPattern.MatchString(prefix):
		return errors.New(`must be a word of up to 23 letters, digits, dots and hyphens, and then a colon, such as "oidc:"`)
	case strings.EqualFold(prefix, "system:") || strings.EqualFold(prefix, authz.LocalPrefix):
		return fmt.Errorf(`%q is kept for dockgate's own names; use one such as "oidc:"`, prefix)
	}
	return nil
}

// prefixOf is a name up to and with its first colon, or empty.
func prefixOf(name string) string { return name[:strings.IndexByte(name, ':')+1] }

// spell is a prefixed name as a certificate holds it. What is invisible, and a backslash, becomes
// %XX. A long name is cut, and ends with ~ and a hash of the whole. Both marks are escaped too, so
// no two names get one spelling.
func spell(name string) string {
	var escaped strings.Builder
	for i, c := range name {
		lastSpace := c == ' ' && i == len(name)-1
		if unicode.IsPrint(c) && !lastSpace && !strings.ContainsRune(`%~\`, c) {
			escaped.WriteRune(c)
			continue
		}
		for _, b := range []byte(string(c)) {
			fmt.Fprintf(&escaped, "%%%02X", b)
		}
	}
	spelled := escaped.String()
	if len(spelled) <= maxNameBytes {
		return spelled
	}
	hash := sha256.Sum256([]byte(name))
	end := fmt.Sprintf("~%x", hash[:16])
	return strings.ToValidUTF8(spelled[:maxNameBytes-len(end)], "") + end
}

// CheckSpelling says so if the policy names a provider's user or group as the token does, and the
// certificate will not.
func (all Issuers) CheckSpelling(name string) error {
	unmarked := strings.NewReplacer("%", "-", "~", "-").Replace(name) // it may be spelled already
	if all.Owner(name) == "" || spell(unmarked) == unmarked {
		return nil
	}
	return fmt.Errorf("a certificate cannot hold this name as it is; write %q", spell(name))
}
