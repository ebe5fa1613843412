package authz

import (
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
