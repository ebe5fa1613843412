package wire

import "time"

// Paths for callers who have authenticated. The query names the user and the place.
const (
	// InvitationsPath takes an [Order] by POST and gives an [Outcome]. GET lists each [Pending] one, and DELETE withdraws one.
	InvitationsPath = "/dockgate/invitations"
	// CommandPath gives an [Outcome] with the [Command] for those who log in by OIDC.
	CommandPath = "/dockgate/login-command"
)

// Order asks for an invitation. The zero value has the defaults.
type Order struct {
	Role   string        `json:"role,omitempty"`
	Groups []string      `json:"groups,omitempty"`
	TTL    time.Duration `json:"ttl,omitempty"`
	// Again says that the invitation is for the person who has the name already.
	Again bool `json:"again,omitempty"`
}

// Outcome is what became of an [Order].
type Outcome struct {
	// Command is empty if a user who exists was only given the role.
	Command string `json:"command,omitempty"`
	// Notes say what was done, for the inviter.
	Notes []string `json:"notes"`
}

// Pending is an invitation that can still be used.
type Pending struct {
	User      string    `json:"user"`
	Namespace string    `json:"namespace,omitempty"`
	Role      string    `json:"role"`
	Groups    []string  `json:"groups,omitempty"`
	InvitedBy string    `json:"invitedBy"`
	Expires   time.Time `json:"expires"`
}
