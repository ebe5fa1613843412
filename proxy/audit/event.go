// Package audit keeps the trail of who did what, as JSON lines in the shape of Kubernetes' audit
// Event. An event holds no request body but the image, command and ports of a run or an exec, no
// environment values and no credentials.
//
// The files that read events build on Windows too, and so import neither authz nor tls.
package audit

import (
	"strings"
	"time"
)

// The stages of a call. One that is forwarded has both, under one AuditID; a refusal has only the last.
const (
	// RequestReceived is written once the call is allowed, before the daemon sees it.
	RequestReceived = "RequestReceived"
	// ResponseComplete is written when the reply or stream has ended.
	ResponseComplete = "ResponseComplete"
)

// Keys of an event's annotations and of its user's extras.
const (
	DecisionKey   = "authorization.k8s.io/decision" // Allow or Forbid
	ReasonKey     = "authorization.k8s.io/reason"   // the deciding rule, or the cause of a refusal
	PrivilegesKey = "dockgate/privileges"           // as in [Event.Privileges], joined by commas
	SkippedKey    = "dockgate/skipped"              // how many events a flood has cost since the last
	SerialKey     = "dockgate/serial"
	SandboxKey    = "dockgate/sandbox"   // the one that the call acts in
	RolesKey      = "dockgate/roles"     // those that the caller is limited to
	ContainerKey  = "dockgate/container" // the ID of the container whose socket the call came by
)

// The decisions.
const (
	Allow  = "allow"
	Forbid = "forbid"
)

// Anonymous is the user of a call that did not authenticate.
const Anonymous = "system:anonymous"

// Event is one line of the log.
type Event struct {
	Kind           string            `json:"kind"`
	APIVersion     string            `json:"apiVersion"`
	Level          string            `json:"level"`
	AuditID        string            `json:"auditID"`
	Stage          string            `json:"stage"`
	RequestURI     string            `json:"requestURI"`
	Verb           string            `json:"verb"`
	User           User              `json:"user"`
	SourceIPs      []string          `json:"sourceIPs,omitempty"`
	UserAgent      string            `json:"userAgent,omitempty"`
	ObjectRef      ObjectRef         `json:"objectRef,omitzero"`
	ResponseStatus Status            `json:"responseStatus,omitzero"`
	Received       Time              `json:"requestReceivedTimestamp"`
	StageTime      Time              `json:"stageTimestamp"`
	Annotations    map[string]string `json:"annotations"`

	// The rest is not in Kubernetes' type.
	Stream    bool       `json:"stream,omitempty"`
	Image     string     `json:"image,omitempty"`   // of a run
	Command   []string   `json:"command,omitempty"` // of a run or an exec
	Ports     []string   `json:"ports,omitempty"`   // that a run publishes
	Tags      []string   `json:"tags,omitempty"`    // of a build
	Questions []Question `json:"questions,omitempty"`
	TraceID   string     `json:"traceID,omitempty"`
}

// User is the caller.
type User struct {
	Username string              `json:"username"`
	Groups   []string            `json:"groups,omitempty"`
	Extra    map[string][]string `json:"extra,omitempty"`
}

// ObjectRef is what a call or question is about, under the name that the caller knows.
type ObjectRef struct {
	Resource    string `json:"resource,omitempty"`
	Subresource string `json:"subresource,omitempty"`
	Namespace   string `json:"namespace,omitempty"`
	Name        string `json:"name,omitempty"`
}

// FullResource is the resource as a rule spells it, such as "containers/exec".
func (o ObjectRef) FullResource() string {
	return strings.TrimSuffix(o.Resource+"/"+o.Subresource, "/")
}

// Status is how the call ended. Only the gateway's own errors have a message.
type Status struct {
	Code    int    `json:"code"`
	Message string `json:"message,omitempty"`
}

// Question is one right that the call needed: its own, one on another object, or a privilege.
type Question struct {
	Verb string `json:"verb"`
	ObjectRef
	Path string `json:"path,omitempty"` // in place of a resource
	// Unresolved says that Name is as the client typed it, so it may be an ID.
	Unresolved bool `json:"unresolved,omitempty"`
	// Optional says that the call goes on without the right, and shows less.
	Optional bool   `json:"optional,omitempty"`
	Decision string `json:"decision"` // Allow or Forbid
	Reason   string `json:"reason,omitempty"`
}

// Refused reports whether the gateway turned the call down.
func (e *Event) Refused() bool { return e.Annotations[DecisionKey] != Allow }

// Privileges lists what the call was allowed to use of the host, such as "capabilities:NET_ADMIN".
func (e *Event) Privileges() (used []string) {
	for _, q := range e.Questions {
		if q.Verb == "use" && q.Decision == Allow {
			used = append(used, strings.TrimSuffix(q.FullResource()+":"+q.Name, ":"))
		}
	}
	return used
}

// Time is written as Kubernetes requires: in UTC, with exactly six decimals.
type Time struct{ time.Time }

// MarshalJSON implements json.Marshaler.
func (t Time) MarshalJSON() ([]byte, error) {
	return t.UTC().AppendFormat(nil, `"2006-01-02T15:04:05.000000Z"`), nil
}
