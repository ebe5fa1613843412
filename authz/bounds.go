package authz

import (
	"slices"
	"strings"
)

// SandboxIDLength is the length of what a sandbox adds to a name, after the dot.
const SandboxIDLength = 10

// Outer returns the namespace or sandbox that a sandbox was opened in. A sandbox is named
// OUTER.ID, so one inside another is PARENT.ID.ID. It reports false for any other name.
func Outer(name string) (outer string, isSandbox bool) {
	dot := strings.LastIndexByte(name, '.')
	if dot <= 0 || len(name)-dot-1 != SandboxIDLength {
		return "", false
	}
	return name[:dot], true
}

// IsSandbox reports whether name has the form of a sandbox's.
func IsSandbox(name string) bool {
	_, is := Outer(name)
	return is
}

// Inside reports whether name is outer, or that of a sandbox at any depth in it.
func Inside(name, outer string) bool {
	rest, found := strings.CutPrefix(name, outer)
	return found && (rest == "" || rest[0] == '.')
}

// Bounds leave a caller with less than their user has. The zero value takes nothing away.
type Bounds struct {
	// Sandbox is the one that holds the caller's objects. Rights are still those in its parent namespace.
	Sandbox string `json:"sandbox,omitempty"`
	// Roles must each allow a question too.
	Roles []string `json:"roles,omitempty"`
}

// Any reports whether the bounds take anything away.
func (b Bounds) Any() bool { return b.Sandbox != "" || len(b.Roles) > 0 }

// Within reports whether b gives nothing that wider does not.
func (b Bounds) Within(wider Bounds) bool {
	lacks := func(role string) bool { return !slices.Contains(b.Roles, role) }
	return (wider.Sandbox == "" || Inside(b.Sandbox, wider.Sandbox)) && !slices.ContainsFunc(wider.Roles, lacks)
}

// WithRoles returns b with those roles added.
func (b Bounds) WithRoles(roles ...string) Bounds {
	b.Roles = slices.Compact(slices.Sorted(slices.Values(slices.Concat(b.Roles, roles))))
	return b
}

// BeyondRole starts the reason for a refusal that comes from one of [Bounds.Roles].
const BeyondRole = "this sandbox or socket is limited to the role "

// BeyondBounds reports whether the user has the right and the caller's bounds take it away. No grant
// to the user helps then.
func (a Answer) BeyondBounds() bool { return strings.HasPrefix(a.Reason, BeyondRole) }
