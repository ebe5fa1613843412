//go:build !windows

package audit

import (
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/google/uuid"

	"dockgate/authz"
	"dockgate/engine"
	"dockgate/tls"
)

// Call is what the gateway knows of a request so far.
type Call struct {
	*authz.Call // its Request is nil until it is parsed
	HTTP        *http.Request
	Caller      *tls.Identity // nil for an unauthenticated caller
	Received    time.Time
	TraceID     string
	HidesEnv    bool
	GivenName   string // what the gateway calls a new object that the client did not name
	// Right is set, in place of the Request, for a call to one of the gateway's own endpoints.
	Right engine.Right
	// Tags are those of a build within a tunnel.
	Tags []string

	// Status and Err say how it ended.
	Status  int
	Err     *engine.Error
	Refused bool
}

// LongRunning reports whether a call on route lasts as long as its data does.
func LongRunning(route *engine.Route) bool {
	return route.Has(engine.Stream | engine.Upload | engine.Hijack)
}

// Event describes the call under a new ID, or under id if that is not empty.
func (c *Call) Event(id, stage string) *Event {
	if id == "" {
		id = uuid.NewString()
	}
	e := &Event{
		Kind: "Event", APIVersion: "audit.k8s.io/v1", Level: "Metadata", AuditID: id, Stage: stage,
		RequestURI:     safeURI(c.HTTP.URL),
		Verb:           clip(strings.ToLower(c.HTTP.Method), maxName),
		User:           User{Username: Anonymous},
		UserAgent:      clip(c.HTTP.UserAgent(), maxName),
		ObjectRef:      c.Object(),
		ResponseStatus: Status{Code: c.Status, Message: c.Message()},
		Received:       Time{c.Received},
		StageTime:      Time{time.Now()},
		Annotations:    map[string]string{},
		TraceID:        c.TraceID,
	}
	if host, _, err := net.SplitHostPort(c.HTTP.RemoteAddr); err == nil {
		e.SourceIPs = []string{host}
	}
	if c.Caller != nil {
		e.User = User{Username: c.Caller.User, Groups: c.Caller.Groups, Extra: map[string][]string{}}
		if c.Caller.Serial != "" {
			e.User.Extra[SerialKey] = []string{c.Caller.Serial}
		}
		if sandbox := c.Caller.Bounds.Sandbox; sandbox != "" {
			e.User.Extra[SandboxKey] = []string{sandbox}
		}
		if roles := c.Caller.Bounds.Roles; len(roles) > 0 {
			e.User.Extra[RolesKey] = roles
		}
		if c.Caller.Container != "" {
			e.User.Extra[ContainerKey] = []string{c.Caller.Container}
		}
	}
	if c.Right != "" {
		e.Verb, _, _ = c.Right.Split()
		e.Questions = c.questions()
	}
	if c.Request != nil {
		e.Verb = c.Route.Verb
		e.Questions = c.questions()
		e.Stream = LongRunning(c.Route)
		c.addDetails(e)
	}
	if len(c.Annotations) > 0 {
		hide := c.Redactor()
		for key, value := range c.Annotations {
			e.Annotations[key] = hide(value)
		}
	}
	e.Annotations[DecisionKey] = decision(!c.Refused)
	if reason := c.Reason(); reason != "" {
		e.Annotations[ReasonKey] = reason
	}
	if used := e.Privileges(); len(used) > 0 {
		e.Annotations[PrivilegesKey] = strings.Join(used, ",")
	}
	return e
}

func decision(allowed bool) string {
	if allowed {
		return Allow
	}
	return Forbid
}

// Object is what the call is about, as far as that is known.
func (c *Call) Object() ObjectRef {
	object := ObjectRef{Namespace: c.Namespace}
	if object.Namespace == "" && c.Caller != nil {
		object.Namespace = c.Caller.Namespace
	}
	if c.Right != "" {
		_, object.Resource, object.Subresource = c.Right.Split()
		object.Name = safeText(c.GivenName, maxName)
	}
	if c.Request != nil {
		object.Resource = c.Route.Resource
		object.Subresource = c.Route.Subresource
		name := c.GivenName
		if target := c.subject(); target != nil {
			name = target.Name()
		}
		object.Name = safeText(name, maxText)
	}
	return object
}

// subject is the object that the right was asked for, or else the one that the call creates.
func (c *Call) subject() *engine.Ref {
	if target := c.Target(); target != nil {
		return target
	}
	for _, ref := range c.Refs {
		if ref.Intent == engine.New {
			return ref
		}
	}
	return nil
}

// Message is the gateway's error as the client got it, less any secret that it quotes.
func (c *Call) Message() string {
	if c.Err == nil {
		return ""
	}
	return c.Redactor()(c.Err.Message)
}

// Reason is the rule that allowed the call's own right, or the cause of its refusal.
func (c *Call) Reason() string {
	if c.Refused && c.Caller == nil && c.Err.Cause != nil {
		return safeText(c.Err.Cause.Error(), maxText) // which the client is not told
	}
	if c.Refused {
		// The causes may follow as an indented list. Any other line starts the advice.
		summary, _, _ := strings.Cut(strings.NewReplacer(":\n  ", ": ", "\n  ", "; ").Replace(c.Message()), "\n")
		return summary
	}
	verb, resource, _ := c.Right.Split()
	if c.Request != nil {
		verb, resource = c.Route.Verb, c.Route.Resource
	}
	for _, a := range c.Answers() {
		if a.Verb == verb && a.Resource == resource {
			return safeText(a.Reason, maxText)
		}
	}
	return ""
}

func (c *Call) questions() (questions []Question) {
	seen := map[Question]bool{}
	for _, a := range c.Answers() {
		q := Question{
			Verb: a.Verb,
			ObjectRef: ObjectRef{
				Resource: a.Resource, Subresource: a.Subresource, Namespace: a.Namespace, Name: safeText(a.Name, maxText),
			},
			Path:       clip(a.Path, maxText),
			Unresolved: a.Unresolved,
			Decision:   decision(a.Allowed()),
			Reason:     safeText(a.Reason, maxText),
		}
		if !seen[q] {
			seen[q] = true
			questions = append(questions, q)
		}
	}
	if c.Request != nil && c.Route.Env != nil && c.Err == nil {
		q := Question{Optional: true, Decision: decision(!c.HidesEnv), Unresolved: c.Target() != nil && c.Target().Names == nil}
		q.Verb, q.Resource, q.Subresource = c.Route.EnvRight.Split()
		q.Namespace = c.Namespace
		if q.Resource == c.Route.Resource {
			q.Name = c.Object().Name
		}
		questions = append(questions, q)
	}
	return questions
}

// Attributes is the question as it was put to the authorizers on behalf of user.
func (q Question) Attributes(user User) authz.Attributes {
	return authz.Attributes{
		User: authz.User{Name: user.Username, Groups: user.Groups}, Namespace: q.Namespace, Verb: q.Verb,
		Resource: q.Resource, Subresource: q.Subresource, Name: q.Name, Path: q.Path, Unresolved: q.Unresolved,
	}
}
