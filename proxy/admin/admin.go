// Package admin is the gateway's own API, under /dockgate/: one [Table] of endpoints for callers who
// have authenticated. A command on the gateway's machine runs the same endpoints in its own process.
package admin

import (
	"context"
	"encoding/json"
	"net/http"
	"net/url"
	"sync"

	"dockgate/authz"
	"dockgate/authz/policy"
	"dockgate/engine"
	"dockgate/internal/flood"
	"dockgate/tls"
)

// Prefix starts the path of every endpoint.
const Prefix = "/dockgate/"

// Limits, in bytes, on a request.
const (
	MaxQuery = 4096
	MaxBody  = 64 << 10
)

// A change reads the whole policy under a lock, so one user must not make them without end.
const (
	changeRate  = 2 // a second, for each user
	changeBurst = 200
)

// Endpoint is one row of the table. A GET only reads. Any other method is a change, and is audited.
type Endpoint struct {
	Method, Path string
	// Right is asked for on [Call.Name], in the place where the call acts. Without one, every caller
	// is served, and the call acts in the caller's own place.
	Right engine.Right
	// Delegable opens the endpoint to containers' sockets and to sandboxes. It must give them no
	// access that outlasts their own.
	Delegable bool
	// Lasts counts the call among its user's open streams. See [Call.Stream].
	Lasts bool
	// Unmetered frees a change from the limit on their rate.
	Unmetered bool
	// DryRun counts a GET against that limit, as it does the work of a change.
	DryRun bool
	// Serve returns the answer, which is sent as JSON.
	Serve func(ctx context.Context, call *Call) (answer any, err error)
}

// Changes reports whether the endpoint does more than read.
func (e *Endpoint) Changes() bool { return e.Method != http.MethodGet }

// Table holds the endpoints. Add them all before the first call.
type Table struct {
	rows    []Endpoint
	changes flood.Gate
}

// NewTable returns a table with the given endpoints.
func NewTable(rows ...Endpoint) *Table {
	return &Table{rows: rows, changes: flood.Gate{Rate: changeRate, Burst: changeBurst}}
}

// Add puts more endpoints in the table.
func (t *Table) Add(rows ...Endpoint) { t.rows = append(t.rows, rows...) }

// Find returns the endpoint for a request.
func (t *Table) Find(method, path string) (*Endpoint, error) {
	failure := engine.Errorf(http.StatusNotFound, "page not found")
	for i := range t.rows {
		if row := &t.rows[i]; row.Path == path && row.Method == method {
			return row, nil
		} else if row.Path == path {
			failure = engine.Errorf(http.StatusBadRequest, "%s does not take that method", path)
		}
	}
	return nil, failure
}

// Admit sets the place where the call acts, and refuses a caller who may not make it there.
func (t *Table) Admit(ctx context.Context, row *Endpoint, call *Call) error {
	if delegated(call.Identity) && !row.Delegable {
		return engine.Errorf(http.StatusForbidden, "forbidden: User %q cannot call %s from a container's socket or a sandbox: "+
			"run the command with the user's own certificate", call.User.Name, row.Path)
	}
	call.Name = call.Query.Get("name")
	err := call.findOwnPlace()
	if row.Right != "" {
		if err == nil {
			err = call.choosePlace()
		}
		if err == nil {
			err = call.Require(ctx, row.Right, call.Name)
		}
		if err != nil {
			return err
		}
	}
	if (row.Changes() || row.DryRun) && !row.Unmetered && !call.User.In(authz.Masters) {
		if _, pass := t.changes.Pass(call.User.Name); !pass {
			return engine.Errorf(http.StatusTooManyRequests,
				"too many requests: User %q is at the limit of %d changes a second; try again later", call.User.Name, changeRate)
		}
	}
	return nil
}

// delegated reports whether a program holds the identity on its user's behalf.
func delegated(id *tls.Identity) bool {
	return id.Container != "" || id.Bounds.Any()
}

// Local calls the endpoints of a table in this process, for one who can write the state folder and
// so needs no right.
type Local struct {
	Table *Table
	// Load reads the policy. It is called only if an endpoint asks for that.
	Load func() (*policy.Snapshot, error)
}

// Call sends in, unless it is nil, and decodes the answer into out, unless that is nil.
func (l Local) Call(ctx context.Context, method, path string, query url.Values, in, out any) (err error) {
	row, err := l.Table.Find(method, path)
	if err != nil {
		return err
	}
	user := authz.User{Name: "system:local", Groups: []string{authz.Masters, authz.Authenticated}}
	call := &Call{
		Checker:  &authz.Checker{User: user, Authorizer: authz.Chain{}},
		Identity: &tls.Identity{User: user.Name, Groups: user.Groups},
		Local:    true,
		Query:    query,
		Policy:   sync.OnceValues(l.Load),
	}
	if call.Body, err = json.Marshal(in); err != nil {
		return err
	}
	if err := l.Table.Admit(ctx, row, call); err != nil {
		return err
	}
	answer, err := row.Serve(ctx, call)
	if err != nil || out == nil {
		return err
	}
	text, err := json.Marshal(answer)
	if err != nil {
		return err
	}
	return json.Unmarshal(text, out)
}
