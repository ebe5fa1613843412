package engine

// The rights on what the gateway itself keeps. Its own endpoints ask for them, and no route does.
const (
	CreateInvitations Right = "create invitations"
	ListInvitations   Right = "list invitations"
	DeleteInvitations Right = "delete invitations"
	ListMembers       Right = "list members"
	UpdateMembers     Right = "update members"
	DeleteMembers     Right = "delete members"
	GetUsage          Right = "get usage"
	ListAuditEvents   Right = "list auditevents"
	CreateSandboxes   Right = "create sandboxes"
)

// GatewayRights lists them. Each counts in a namespace as well as host-wide.
var GatewayRights = []Right{
	CreateInvitations, ListInvitations, DeleteInvitations,
	ListMembers, UpdateMembers, DeleteMembers,
	GetUsage, ListAuditEvents, CreateSandboxes,
}
