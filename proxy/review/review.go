// Package review explains a policy: what a caller may do, and who may do a thing. It asks the
// same authorizers as the gateway, but runs no admission policy and no plugin.
package review

import (
	"context"
	"net/url"

	"dockgate/authz"
	"dockgate/authz/host"
	"dockgate/authz/policy"
	"dockgate/engine"
	"dockgate/proxy/namespace"
)

// Where the gateway answers callers about themselves. Each takes GET and a [Query].
const (
	Prefix     = "/dockgate/"
	WhoAmIPath = Prefix + "whoami"
	CanIPath   = Prefix + "can-i"
	RulesPath  = Prefix + "rules"
)

// Subject is a user with the namespace, if any, that the credentials name.
type Subject struct {
	authz.User
	Namespace string
	Bounds    authz.Bounds
}

// Query is a question about a caller. Unless it sets Namespace or HostWide, it is about the
// place where the caller's requests act.
type Query struct {
	Verb, Resource, Subresource, Name, Path string

	Namespace string
	HostWide  bool
}

func (q *Query) parameters() map[string]*string {
	return map[string]*string{
		"verb": &q.Verb, "resource": &q.Resource, "subresource": &q.Subresource,
		"name": &q.Name, "path": &q.Path, "namespace": &q.Namespace,
	}
}

// Values is the query as URL parameters.
func (q Query) Values() url.Values {
	values := url.Values{}
	for name, field := range q.parameters() {
		if *field != "" {
			values.Set(name, *field)
		}
	}
	if q.HostWide {
		values.Set("hostWide", "true")
	}
	return values
}

// ParseQuery undoes [Query.Values].
func ParseQuery(values url.Values) Query {
	q := Query{HostWide: values.Get("hostWide") == "true"}
	for name, field := range q.parameters() {
		*field = values.Get(name)
	}
	return q
}

// Attributes is the question as a request in namespace would put it for user.
func (q Query) Attributes(user authz.User, namespace string) authz.Attributes {
	a := authz.Attributes{User: user, Verb: q.Verb, Resource: q.Resource, Subresource: q.Subresource, Name: q.Name, Path: q.Path}
	if a.Namespaced() {
		a.Namespace = namespace
	}
	if policy.Nameless(a) {
		a.Name = ""
	} else if a.Resource == "images" && !engine.MayBeID(a.Name) {
		a.Name = engine.ImageName(a.Name, false)
	}
	return a
}

func (q Query) namespace(snapshot *policy.Snapshot, caller Subject) (string, error) {
	if q.Namespace != "" || q.HostWide {
		return q.Namespace, nil
	}
	own, err := snapshot.NamespaceFor(caller.User, caller.Namespace)
	if own == nil {
		return "", err
	}
	return own.Name, nil
}

// Self is who the gateway takes a caller for.
type Self struct {
	User      string   `json:"user"`
	Groups    []string `json:"groups"`
	Namespace string   `json:"namespace,omitempty"` // empty for host-wide
	Problem   string   `json:"problem,omitempty"`   // why no namespace can be chosen
	Serial    string   `json:"serial,omitempty"`
	Expires   string   `json:"expires,omitempty"`
	authz.Bounds
}

// WhoAmI describes caller. The certificate's details are left to whoever has seen it.
func WhoAmI(_ context.Context, snapshot *policy.Snapshot, caller Subject, _ Query) Self {
	namespace, err := Query{}.namespace(snapshot, caller)
	self := Self{User: caller.Name, Groups: caller.Groups, Namespace: namespace, Bounds: caller.Bounds}
	if err != nil {
		self.Problem = err.Error()
	}
	return self
}

// Verdict is the answer to "can I?".
type Verdict struct {
	Allowed   bool   `json:"allowed"`
	User      string `json:"user"`
	Namespace string `json:"namespace,omitempty"`
	// Reason names the deciding binding, or what is missing.
	Reason string `json:"reason"`
	// Notes are to be read before Fix: safer ways, and whether it gives root.
	Notes []string `json:"notes,omitempty"`
	// Fix is the command that would allow it, if one would.
	Fix string `json:"fix,omitempty"`
	// Failure is the error of an authorizer. It is for administrators, not for the caller.
	Failure error `json:"-"`
}

// CanI puts the query to the chain.
func CanI(ctx context.Context, snapshot *policy.Snapshot, caller Subject, q Query) Verdict {
	within, err := q.namespace(snapshot, caller)
	if err != nil {
		return Verdict{User: caller.Name, Reason: err.Error()}
	}
	a := q.Attributes(caller.User, within)
	if within != "" && policy.Vocabulary().Check(a) == nil && !namespace.Offers(a) {
		reason := a.Forbidden("it concerns the whole host, and so needs a host-wide certificate")
		return Verdict{User: caller.Name, Namespace: within, Reason: reason}
	}
	answer := host.Ask(ctx, &authz.Checker{User: a.User, Namespace: a.Namespace, Authorizer: snapshot.Within(caller.Bounds)}, a)
	verdict := Verdict{Allowed: answer.Allowed(), User: caller.Name, Namespace: a.Namespace, Reason: answer.Reason}
	if verdict.Allowed {
		return verdict
	}
	verdict.Reason = a.Forbidden(answer.Reason)
	verdict.Failure = answer.Err
	if answer.Err != nil {
		verdict.Reason += "; an authorizer failed"
	} else if answer.Decision == authz.NoOpinion && !answer.BeyondBounds() && policy.Vocabulary().Check(a) == nil {
		advice := authz.Answer{Attributes: a, Unbound: authz.Unbound(snapshot.Chain, a)}.Advice()
		verdict.Notes = advice.Notes
		verdict.Fix = advice.Command
	}
	return verdict
}
