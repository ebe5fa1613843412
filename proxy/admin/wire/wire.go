// Package wire holds what the commands and the endpoints of package admin agree on. It builds on Windows too.
package wire

import "time"

// The endpoints. Each acts in the place that the query's namespace or hostWide names, and on its name.
const (
	// MembersPath takes GET for [Members], and DELETE for a [Removal].
	MembersPath = "/dockgate/members"
	// RemovalPath takes GET for the [Removal] that DELETE would make.
	RemovalPath = "/dockgate/members/removal"
	// MovePath takes POST with a [Move], and answers with a [Report].
	MovePath = "/dockgate/members/move"
	// GrantsPath takes POST with a [Grant], and answers with a [Report].
	GrantsPath = "/dockgate/grants"
	// AuditPath takes GET with an audit.Filter and a cursor, and answers with an audit.Page.
	AuditPath = "/dockgate/audit"
)

// ChangeKey is the annotation of an audit event that says what a call changed.
const ChangeKey = "dockgate/change"

// Report is what a change did, in sentences.
type Report struct {
	Lines    []string `json:"lines,omitempty"`
	Warnings []string `json:"warnings,omitempty"`
}

// Members is a list of users and groups.
type Members struct {
	Rows     []Member `json:"rows"`
	Warnings []string `json:"warnings,omitempty"`
}

// Member is one certificate or invitation in one place, or else a user or group that the policy puts there.
type Member struct {
	// User is empty for a group, which is then the only one in Groups.
	User      string    `json:"user"`
	Groups    []string  `json:"groups,omitempty"`
	Namespace string    `json:"namespace,omitempty"`
	Roles     []string  `json:"roles,omitempty"`
	Serial    string    `json:"serial"`
	Issued    time.Time `json:"issued,omitzero"`
	Expires   time.Time `json:"expires,omitzero"`
	Bundle    string    `json:"bundle"`
	Replaces  string    `json:"replaces,omitempty"`
	Status    string    `json:"status"`
}

// Grant gives or takes either a role or one right.
type Grant struct {
	// Group says that the name is a group's.
	Group  bool   `json:"group,omitempty"`
	Remove bool   `json:"remove,omitempty"`
	Role   string `json:"role,omitempty"`
	// Default also changes the namespace's defaultFor.
	Default bool `json:"default,omitempty"`
	// Right is a verb, a resource or URL, and perhaps a name.
	Right []string `json:"right,omitempty"`
}

// Move takes a user out of one namespace and puts them in another. From and Role may be left out.
type Move struct {
	From string `json:"from,omitempty"`
	To   string `json:"to"`
	Role string `json:"role,omitempty"`
}

// Removal is what goes with a user, and what stays.
type Removal struct {
	User string `json:"user"`
	// Namespace is empty if the user goes from the whole host.
	Namespace string   `json:"namespace,omitempty"`
	Goes      []string `json:"goes"`
	Stays     []string `json:"stays"`
}
