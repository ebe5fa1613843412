package admin

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"dockgate/authz"
	"dockgate/authz/policy"
	"dockgate/authz/rbac"
	"dockgate/engine"
	"dockgate/proxy/admin/wire"
	"dockgate/proxy/authn"
	"dockgate/proxy/login"
	"dockgate/tls"
)

// Members serves the endpoints that list, change and remove users, from one state folder.
type Members struct {
	CA        *tls.Authority
	PolicyDir string
	// SocketRecords is the folder with the records of containers' sockets.
	SocketRecords string
	// Uncertified are the users that the settings bring, such as those of pinned listeners.
	Uncertified []string
	// OtherCA says that users may come from a CA of which the state folder has no records.
	OtherCA bool
	// Request completes claims with what a bundle in the folder out needs.
	Request func(claims tls.Claims, ttl time.Duration, out string) (tls.Request, error)
}

// Endpoints returns its rows of the table.
func (m *Members) Endpoints() []Endpoint {
	return []Endpoint{
		{Method: http.MethodGet, Path: wire.MembersPath, Right: engine.ListMembers, Serve: explained(m.list)},
		{Method: http.MethodGet, Path: wire.RemovalPath, Right: engine.DeleteMembers, DryRun: true, Serve: explained(m.previewRemoval)},
		{Method: http.MethodDelete, Path: wire.MembersPath, Right: engine.DeleteMembers, Serve: explained(m.remove)},
		{Method: http.MethodPost, Path: wire.MovePath, Right: engine.UpdateMembers, Serve: explained(m.move)},
		{Method: http.MethodPost, Path: wire.GrantsPath, Right: engine.UpdateMembers, Serve: explained(m.grant)},
	}
}

// explained shows every failure to an administrator. A team lead sees only those that are written for
// clients, as the others name files and other namespaces.
func explained[T any](serve func(context.Context, *Call) (T, error)) func(context.Context, *Call) (any, error) {
	return func(ctx context.Context, call *Call) (any, error) {
		answer, err := serve(ctx, call)
		if _, forClients := errors.AsType[*engine.Error](err); err != nil && !forClients && !call.Confined {
			err = engine.Errorf(http.StatusUnprocessableEntity, "%v", err)
		}
		return answer, err
	}
}

func badRequest(format string, args ...any) error {
	return engine.Errorf(http.StatusBadRequest, format, args...)
}

func (m *Members) invitations() login.Invitations {
	return login.Invitations{CA: m.CA, PolicyDir: m.PolicyDir}
}

// report collects the sentences of an answer.
type report struct{ wire.Report }

func (r *report) say(format string, args ...any) {
	r.Lines = append(r.Lines, fmt.Sprintf(format, args...))
}

func (r *report) warn(format string, args ...any) {
	r.Warnings = append(r.Warnings, fmt.Sprintf(format, args...))
}

func userRef(name string) rbac.Ref { return rbac.Ref{Kind: rbac.KindUser, Name: name} }

func isAccount(user string) bool { return strings.HasPrefix(user, tls.LocalPrefix) }

// inPlace ends a sentence with where something counts.
func inPlace(namespace string) string {
	if namespace == "" {
		return "host-wide"
	}
	return "in the namespace " + namespace
}

// inFile names a file for those who may know of it.
func (c *Call) inFile(path string) string {
	if c.Confined {
		return ""
	}
	return " (" + path + ")"
}

// moveTo makes a host-wide caller's call act in another place, if they hold the right there too.
func (c *Call) moveTo(ctx context.Context, namespace string, right engine.Right) error {
	c.Namespace = namespace
	return c.Require(ctx, right, c.Name)
}

// holder is a user with every group that the state folder or the host knows them by.
func holder(name string, records []tls.Record) authz.User {
	claims := tls.Claims{User: name}
	if isAccount(name) {
		if account, err := authn.Account(name); err == nil { // one that is gone has no groups
			claims.Groups = account.Groups
		}
	}
	for _, r := range records {
		if r.User == name && !r.Revoked {
			claims.Groups = slices.Concat(claims.Groups, r.Groups)
		}
	}
	return claims.AsUser()
}

// placesOf lists where a record's certificates act. The empty name is host-wide.
func placesOf(snapshot *policy.Snapshot, r tls.Record) []string {
	if r.Login != nil {
		return r.Login.Namespaces
	}
	if r.Namespace == "" && r.Damage == nil {
		if own, _ := snapshot.NamespaceFor(r.AsUser(), ""); own != nil { // there is none between two defaultFor entries
			return []string{own.Name}
		}
	}
	return []string{r.Namespace}
}

// bindingsOf returns the bindings of one place that name the subject itself.
func bindingsOf(snapshot *policy.Snapshot, subject rbac.Ref, namespace string) (found []rbac.Binding) {
	for _, b := range snapshot.Bindings() {
		if b.Namespace == namespace && slices.ContainsFunc(b.Subjects, subject.Is) {
			found = append(found, b)
		}
	}
	return found
}

// belongs reports whether a namespace has the subject already: by a binding, a defaultFor, or a certificate that counts.
func (m *Members) belongs(snapshot *policy.Snapshot, subject rbac.Ref, namespace string) (bool, error) {
	if bound := len(bindingsOf(snapshot, subject, namespace)) > 0; bound || subject.Kind == rbac.KindGroup {
		return bound, nil
	}
	records, err := m.CA.RecordsOf(subject.Name)
	return slices.Contains(snapshot.DefaultsOf(subject.Name), namespace) || slices.ContainsFunc(records, func(r tls.Record) bool {
		if r.Login != nil { // whose record is behind the policy until its next renewal
			return !r.Revoked && (slices.Contains(r.Login.Fixed, namespace) || snapshot.IsIn(r.AsUser(), namespace))
		}
		return !r.Revoked && slices.Contains(placesOf(snapshot, r), namespace)
	}), err
}

// findMember makes the call's name that of a member of its namespace, or of one who is invited there.
// "carol" also finds the "team-a/carol" whom a lead has invited. It says nothing of users elsewhere.
func (m *Members) findMember(ctx context.Context, call *Call, right engine.Right) error {
	snapshot, err := call.Policy()
	if err != nil {
		return err
	}
	pending := m.invitations().List()
	for _, name := range []string{call.Name, login.TeamName(call.Namespace, call.Name)} {
		member, err := m.belongs(snapshot, userRef(name), call.Namespace)
		if err != nil {
			return err
		}
		invited := func(i *login.Invitation) bool { return i.User == name && i.Namespace == call.Namespace }
		if member || right == engine.DeleteMembers && slices.ContainsFunc(pending, invited) {
			call.Name = name
			return call.Require(ctx, right, name)
		}
	}
	return engine.Errorf(http.StatusNotFound, "the namespace %q has no member %q: 'dockgate user list' shows them, "+
		"and 'dockgate invite' adds one", call.Namespace, call.Name)
}
