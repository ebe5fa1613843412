package admin

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"

	"dockgate/authz"
	"dockgate/authz/policy"
	"dockgate/engine"
	"dockgate/tls"
)

// Call is one request to an endpoint.
type Call struct {
	// Checker asks for the caller's rights. Its Namespace is where the call acts, and is empty for the whole host.
	*authz.Checker
	Identity *tls.Identity
	// Confined says that the caller's requests act in a namespace. They must learn nothing of others.
	Confined bool
	// Local says that a command makes the call in its own process, on the state folder.
	Local bool
	// Name is what the call is about: the query parameter "name".
	Name  string
	Query url.Values
	Body  []byte
	// Policy returns the same snapshot throughout the call. It fails only for a local one.
	Policy func() (*policy.Snapshot, error)
	// Stream begins a reply with the status 200, which the endpoint writes in place of an answer.
	// It is nil for a local call.
	Stream func() http.ResponseWriter
	// Annotations go into the audit event.
	Annotations map[string]string
}

// Decode reads the body. An unknown field is refused, as a newer command may rely on it.
func (c *Call) Decode(into any) error {
	decoder := json.NewDecoder(bytes.NewReader(c.Body))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(into)
	if err == nil && len(bytes.TrimSpace(c.Body[decoder.InputOffset():])) > 0 {
		err = errors.New("there is text after the JSON")
	}
	if err != nil {
		return engine.Errorf(http.StatusBadRequest, "the gateway cannot read the request, and may be older than the command: %v", err)
	}
	return nil
}

// Annotate adds a fact to the audit event, under a key such as "dockgate/role".
func (c *Call) Annotate(key, value string) {
	if c.Annotations == nil {
		c.Annotations = map[string]string{}
	}
	c.Annotations[key] = value
}

// Require refuses a caller who lacks a right where the call acts.
func (c *Call) Require(ctx context.Context, right engine.Right, name string) error {
	a := authz.Attributes{Name: name}
	a.Verb, a.Resource, a.Subresource = right.Split()
	answer := c.Ask(ctx, a)
	c.Record(answer)
	return answer.Refusal()
}

// findOwnPlace sets the namespace in which the caller's requests act.
func (c *Call) findOwnPlace() error {
	if c.Local {
		return nil
	}
	c.Confined = true // also if it is not known which namespace that is
	c.Namespace = c.Identity.Namespace
	snapshot, err := c.Policy()
	if err != nil {
		return err
	}
	own, err := snapshot.NamespaceFor(c.User, c.Identity.Namespace)
	if err != nil {
		return engine.Errorf(http.StatusForbidden, "%v", err)
	}
	c.Confined = own != nil
	if own != nil {
		c.Namespace = own.Name
	}
	return nil
}

// choosePlace follows the query. A caller in a namespace stays there, whatever rights they hold elsewhere.
func (c *Call) choosePlace() error {
	named, hostWide := c.Query.Get("namespace"), c.Query.Get("hostWide") == "true"
	switch {
	case named != "" && hostWide:
		return engine.Errorf(http.StatusBadRequest, "choose one of namespace and hostWide")
	case c.Confined && (hostWide || named != "" && named != c.Namespace):
		return engine.Errorf(http.StatusForbidden, "forbidden: User %q acts in the namespace %q, and can administer only that one: "+
			"change to the Docker context of the other, or ask an administrator", c.User.Name, c.Namespace)
	case c.Confined || named == "":
		return nil
	}
	if err := authz.CheckNamespaceName(named); err != nil {
		return engine.Errorf(http.StatusBadRequest, "%v", err)
	}
	c.Namespace = named
	return nil
}
