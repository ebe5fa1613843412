package node

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"dockgate/authz"
	"dockgate/engine"
	"dockgate/engine/daemon"
	"dockgate/proxy/api"
)

// cluster is a daemon that answers by path, and counts its calls.
type cluster struct {
	replies map[string]string
	calls   int
}

func (c *cluster) RoundTrip(r *http.Request) (*http.Response, error) {
	c.calls++
	body, ok := c.replies[r.URL.Path]
	if !ok {
		return nil, errors.New("the daemon is down")
	}
	return &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, Body: io.NopCloser(strings.NewReader(body))}, nil
}

const (
	one = `{"ID":"id1","Version":{"Index":7},"Description":{"Hostname":"one"},"Spec":{"Role":"worker","Labels":{"zone":"a"}}}`
	two = `{"ID":"id2","Description":{"Hostname":"two"}}`
)

func task(id, desired, state, secret string) string {
	return fmt.Sprintf(`{"ID":%q,"ServiceID":"sid","DesiredState":%q,"Status":{"State":%q},
		"NetworksAttachments":[{"Network":{"ID":"nid","Spec":{"Name":"net"}}}],
		"Spec":{"ContainerSpec":{"Secrets":[{"SecretID":"id-%[4]s","SecretName":%[4]q}],"Configs":[{"ConfigID":"cid","ConfigName":"conf"}]}}}`, id, desired, state, secret)
}

func newCluster() (*cluster, *Authorizer) {
	tasks := []string{task("t1", "running", "running", "used"), task("t2", "shutdown", "running", "dropped"), task("t3", "complete", "running", "job"), task("t4", "complete", "complete", "done")}
	c := &cluster{replies: map[string]string{
		"/nodes": "[" + one + "," + two + "]", "/nodes/id1": one, "/nodes/id2": two,
		"/tasks": "[" + strings.Join(tasks, ",") + "]", "/services": `[{"ID":"sid","Spec":{"Name":"web"}}]`,
	}}
	return c, New(&daemon.Client{Transport: c})
}

func agent(name string) authz.User {
	return authz.User{Name: UserPrefix + name, Groups: []string{Group}}
}

func question(user authz.User, need engine.Right, name string) authz.Attributes {
	a := authz.Attributes{User: user, Name: name}
	a.Verb, a.Resource, a.Subresource = need.Split()
	return a
}

func allows(t *testing.T, n *Authorizer, a authz.Attributes) bool {
	t.Helper()
	decision, _, err := n.Authorize(t.Context(), a)
	if decision == authz.Deny || err != nil {
		t.Fatalf("%+v: got %v, %v", a, decision, err)
	}
	return decision == authz.Allow
}

func TestANodeReadsOnlyWhatIsLinked(t *testing.T) {
	_, n := newCluster()
	for _, c := range []struct {
		need          engine.Right
		linked, other string
	}{
		{"get nodes", "one", "two"},
		{"update nodes", "one", "two"},
		{"get tasks", "t2", "t9"},
		{"get services", "web", "used"},
		{"get services/env", "web", ""},
		{"get secrets", "used", "dropped"},
		{"get secrets", "job", "done"},
		{"get configs", "conf", "cid"},
		{"get networks", "net", "bridge"},
	} {
		for _, user := range []authz.User{agent("one"), agent("id1")} {
			if !allows(t, n, question(user, c.need, c.linked)) || allows(t, n, question(user, c.need, c.other)) {
				t.Errorf("%s: %s must allow %q and not %q", user.Name, c.need, c.linked, c.other)
			}
		}
	}
	for _, need := range []engine.Right{"update services", "delete secrets", "list secrets", "get services/logs", "get containers"} {
		if allows(t, n, question(agent("one"), need, "web")) {
			t.Errorf("%s is allowed", need)
		}
	}
}

func TestTypedTextCountsOnlyAsAFullID(t *testing.T) {
	_, n := newCluster()
	for typed, want := range map[string]error{"id-used": nil, "used": authz.ErrUnresolved, "id-u": authz.ErrUnresolved} {
		a := question(agent("one"), "get secrets", typed)
		a.Unresolved = true
		if decision, _, err := n.Authorize(t.Context(), a); !errors.Is(err, want) || (decision == authz.Allow) != (want == nil) {
			t.Errorf("%s: got %v, %v", typed, decision, err)
		}
	}
}

func TestOthersCostNoLookUp(t *testing.T) {
	c, n := newCluster()
	for _, user := range []authz.User{{Name: "alice", Groups: []string{Group}}, {Name: UserPrefix + "one"}, agent("")} {
		if allows(t, n, question(user, "get secrets", "used")) || n.Admit(t.Context(), &authz.Call{Checker: &authz.Checker{User: user}}) != nil || c.calls > 0 {
			t.Errorf("%+v was taken for a node", user)
		}
	}
}

func TestTheGraphStaysCurrent(t *testing.T) {
	c, n := newCluster()
	old, fresh := question(agent("one"), "get secrets", "used"), question(agent("one"), "get secrets", "fresh")
	allows(t, n, old)
	if before := c.calls; !allows(t, n, old) || c.calls != before {
		t.Error("a link that was just read is read again")
	}
	c.replies["/tasks"] = "[" + task("t5", "ready", "preparing", "fresh") + "]"
	if !allows(t, n, fresh) {
		t.Error("a new link does not count at once")
	}
	delete(c.replies, "/tasks")
	g, _ := n.graphs.Get("one")
	g.read = g.read.Add(-2 * maxAge)
	if decision, _, err := n.Authorize(t.Context(), fresh); decision == authz.Allow || err == nil {
		t.Errorf("with an old graph and no daemon: %v, %v", decision, err)
	}
}

func TestASharedHostNameStandsForNoNode(t *testing.T) {
	c, n := newCluster()
	c.replies["/nodes"] = "[" + one + "," + strings.Replace(two, `"two"`, `"one"`, 1) + "]"
	if allows(t, n, question(agent("one"), "get secrets", "used")) || allows(t, n, question(agent("id2"), "get nodes", "one")) {
		t.Error("the shared name was believed")
	}
	if !allows(t, n, question(agent("id1"), "get secrets", "used")) {
		t.Error("a node that goes by its ID is refused")
	}
}

func TestNodeRestriction(t *testing.T) {
	const update, same = "POST /nodes/id1/update?version=7", `"Role":"worker","Labels":{"zone":"a"}`
	for _, c := range []struct{ endpoint, body, want string }{
		{update, `{"Availability":"drain",` + same + `}`, "<nil>"},
		{update, `{"Role":"manager","Labels":{"zone":"a"}}`, "its role"},
		{update, `{"Role":"worker"}`, "its labels"},
		{update, `{"Name":"two",` + same + `}`, "only its availability"},
		{update, `{"Novel":1,` + same + `}`, "only its availability"},
		{"POST /nodes/id1/update?version=8", `{` + same + `}`, "out of sequence"},
		{"POST /nodes/id2/update?version=7", `{` + same + `}`, "another node"},
		{"DELETE /nodes/id2", "", "another node"},
		{"DELETE /nodes/id1", "", "remove itself"},
		{`GET /tasks?filters={"node":["id1"]}`, "", "<nil>"},
		{`GET /tasks?filters={"node":{"id1":true,"id2":false}}`, "", "only its own tasks"},
		{"GET /tasks", "", "node=id1"},
	} {
		_, n := newCluster()
		method, target, _ := strings.Cut(c.endpoint, " ")
		r := httptest.NewRequest(method, target, strings.NewReader(c.body))
		r.Header.Set("Content-Type", "application/json")
		request, err := engine.Parse(r)
		if err == nil {
			call := &authz.Call{Request: request, Checker: &authz.Checker{User: agent("one")}, Daemon: n.daemon}
			call.Objects = api.DaemonObjects{Lookups: n.daemon}
			err = n.Admit(t.Context(), call)
		}
		if !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("%s %s: got %v, want %q", c.endpoint, c.body, err, c.want)
		}
	}
}

func BenchmarkOtherUsers(b *testing.B) {
	n, a, ctx := New(nil), question(authz.User{Name: "alice"}, "list containers", ""), b.Context()
	for b.Loop() {
		if decision, _, _ := n.Authorize(ctx, a); decision != authz.NoOpinion {
			b.Fatal(decision)
		}
	}
}
