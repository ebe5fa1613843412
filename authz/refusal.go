package authz

import (
	"fmt"
	"strings"

	"dockgate/engine"
)

// Forbidden says who was refused what, and why if an authorizer gave a reason.
func (a Attributes) Forbidden(reason string) string {
	var text string
	switch {
	case a.Resource == "":
		text = fmt.Sprintf("forbidden: User %q cannot %s path %q", a.User.Name, a.Verb, a.Path)
	case a.Name == "":
		text = fmt.Sprintf("%s is forbidden: User %q cannot %s resource %q", a.Resource, a.User.Name, a.Verb, a.FullResource())
	default:
		text = fmt.Sprintf("%s %q is forbidden: User %q cannot %s resource %q", a.Resource, a.Name, a.User.Name, a.Verb, a.FullResource())
	}
	if a.Namespace != "" {
		text += fmt.Sprintf(" in the namespace %q", a.Namespace)
	}
	if reason != "" {
		text += ": " + reason
	}
	return text
}

// GrantCommand is the shell command that would allow a. It leaves out a name that may be an
// ID, as rules match names only.
func (a Attributes) GrantCommand() string {
	operands := []string{a.User.Name, a.Verb, a.FullResource() + a.Path}
	plainContainer := a.Resource == "containers" && !engine.MayBeID(a.Name) && !strings.Contains(a.Name, "/")
	if a.Name != "" && (!a.Unresolved || plainContainer) {
		operands = append(operands, a.Name)
	}
	var flags []string
	if a.Namespace != "" {
		flags = []string{"-n", a.Namespace}
	} else if a.Namespaced() {
		flags = []string{"--host-wide"} // the user may also act in a namespace
	}
	return command([]string{"grant"}, flags, operands...)
}
