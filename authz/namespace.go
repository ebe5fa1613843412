package authz

import (
	"fmt"
	"regexp"
)

var dnsLabel = regexp.MustCompile(`^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$`)

// CheckNamespaceName refuses what is not a DNS label. That keeps stored names unambiguous.
func CheckNamespaceName(name string) error {
	if !dnsLabel.MatchString(name) {
		return fmt.Errorf("%q is not a namespace name: use up to 63 lower-case letters, digits and inner hyphens", name)
	}
	return nil
}
