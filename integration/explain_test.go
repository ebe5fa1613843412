package integration

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"dockgate/authz/policy"
	"dockgate/authz/rbac"
	"dockgate/integration/testbed"
	"dockgate/proxy/review"
	"dockgate/tls"
)

// dockgateAs prepares a dockgate command on a user's own machine: with the bundle, and no state folder.
func dockgateAs(t *testing.T, user *testbed.Client, args ...string) *testbed.Cmd {
	return testbed.Command(testbed.Binary(t), args...).WithEnv(user.Env()...).WithEnv("DOCKGATE_DIR=/nonexistent", "GORACE=atexit_sleep_ms=0")
}

func wantAll(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("no %q in:\n%s", part, text)
		}
	}
}

func TestUsersAskTheGatewayAboutThemselves(t *testing.T) {
	t.Parallel()
	gate, name := testbed.SharedGateway(t), testbed.Name("asker")
	user := gate.AddUser(t, name, "--role", "view", "--group", name+"-team")

	wantAll(t, dockgateAs(t, user, "whoami").OK(t), name+"-team,system:authenticated", "Namespace   "+name, "Expires")
	wantAll(t, dockgateAs(t, user, "can-i", "list", "containers").OK(t), `yes - RBAC: allowed by RoleBinding "user:`+name)
	if no := dockgateAs(t, user, "can-i", "create", "volumes").Fails(t, "dockgate grant "+name+" create volumes -n "+name); no.Code != 1 {
		t.Errorf("no must exit 1: %v", no)
	}
	if online, offline := dockgateAs(t, user, "can-i", "--list").OK(t), gate.Run(t, "can-i", "--list", "--as", name); online != offline || !strings.Contains(online, "containers/stats") {
		t.Errorf("the gateway lists\n%s\nand the files\n%s", online, offline)
	}
	if reply := user.Do(t, "GET", review.CanIPath+"?verb=create&resource=volumes&user=admin&as=admin", ""); !strings.Contains(reply.Body, `"allowed":false,"user":"`+name) {
		t.Errorf("the answer must be about the caller: %v", reply)
	}
	if reply := user.Do(t, "POST", review.CanIPath, "{}"); reply.Status != http.StatusBadRequest {
		t.Error(reply)
	}
	dockgateAs(t, gate.Engine.Raw(t), "whoami").Fails(t, "not a dockgate gateway")

	gate.Run(t, "user", "revoke", name)
	testbed.Eventually(t, "the revocation", func() bool {
		return strings.Contains(dockgateAs(t, user, "whoami").Run(t).Stderr, "does not accept your certificate")
	})
}

func TestTheCommandInARefusalGrantsTheCall(t *testing.T) {
	t.Parallel()
	gate, name := testbed.SharedGateway(t), testbed.Name("stuck")
	user := gate.AddUser(t, name, "--role", "view")
	fix := regexp.MustCompile(`dockgate (grant .*)`).FindStringSubmatch(user.Refused(t, "dockgate grant", "volume", "create", name).Output())
	gate.Engine.NeverSaw(t, "POST", name)
	gate.Run(t, strings.Fields(fix[1])...)
	user.Docker(t, "volume", "create", name)
	user.Refused(t, "cannot delete", "volume", "rm", name)
}

func TestABACAfterRBAC(t *testing.T) {
	t.Parallel()
	name := testbed.Name("legacy")
	gate := testbed.NewGateway(t, testbed.GatewayOptions{Policy: map[string]string{
		"chain.yaml": "kind: AuthorizationConfiguration\nauthorizers: [{type: RBAC}, {type: ABAC, abac: {policyFile: abac.jsonl}}, {type: AlwaysDeny}]\n",
		"abac.jsonl": `{"spec": {"user": "` + name + `", "resource": "*", "readonly": true}}`,
	}})
	user := gate.AddUser(t, name, "--role", "none")
	user.Docker(t, "volume", "ls")
	user.Refused(t, "denied by AlwaysDeny", "volume", "create", name)
	gate.Engine.NeverSaw(t, "POST", name)
	wantAll(t, gate.Run(t, "who-can", "list", "volumes"), name, "abac.jsonl:1")

	testbed.Check(t, os.WriteFile(gate.PolicyFile("abac.jsonl"), []byte(`{"spec": {"user": "`+name+`", "resource": "*"}}`), 0o600))
	testbed.Eventually(t, "the changed ABAC file", func() bool { return user.Try(t, "volume", "create", name).Code == 0 })
	user.Refused(t, "privileged", "create", "--privileged", testbed.Image)
	wantAll(t, dockgateAs(t, user, "can-i", "--list").OK(t), "containers/exec", "abac.jsonl:1")
}

// A probe is a harmless request, with the one right that decides it.
type probe struct {
	method, path, body string
	review.Query
}

func TestCanIAgreesWithTheGateway(t *testing.T) {
	t.Parallel()
	gate := testbed.NewGateway(t, testbed.GatewayOptions{})
	space, group, folder := testbed.Name("space"), testbed.Name("group"), t.TempDir()
	testbed.Check(t, os.MkdirAll(folder+"/below", 0o700))
	owners := map[string]*testbed.Client{"": gate.Admin(t), space: gate.AddUser(t, testbed.Name("owner"), "-n", space)}
	callers := map[string]*testbed.Client{
		"":    gate.AddUser(t, testbed.Name("wide"), "--role", "none", "--group", group),
		space: gate.AddUser(t, testbed.Name("inside"), "--role", "none", "-n", space),
	}
	gate.Run(t, "grant", owners[space].Name, "use", "hostimages", testbed.Image)
	gate.Run(t, "grant", callers[space].Name, "use", "hostimages", testbed.Image)
	names := []string{testbed.Name("web"), testbed.Name("db")}
	probes := map[string][]probe{}
	for place, owner := range owners {
		probes[place] = []probe{
			{"GET", "/containers/json", "", review.Query{Verb: "list", Resource: "containers"}},
			{"GET", "/volumes", "", review.Query{Verb: "list", Resource: "volumes"}},
			{"GET", "/plugins", "", review.Query{Verb: "list", Resource: "plugins"}},
			{"GET", "/debug/vars", "", review.Query{Verb: "get", Path: "/debug/vars"}},
			{"GET", "/images/busybox/history", "", review.Query{Verb: "get", Resource: "images", Subresource: "history", Name: "busybox"}},
		}
		for _, name := range names {
			id := owner.Docker(t, "create", "--name", name, testbed.Image)
			t.Cleanup(func() { owner.Do(t, "DELETE", "/containers/"+id, "") })
			probes[place] = append(probes[place],
				probe{"GET", "/containers/" + name + "/json", "", review.Query{Verb: "get", Resource: "containers", Name: name}},
				probe{"GET", "/containers/" + id + "/logs?stdout=1", "", review.Query{Verb: "get", Resource: "containers", Subresource: "logs", Name: name}},
				probe{"POST", "/containers/" + id[:12] + "/stop", "", review.Query{Verb: "update", Resource: "containers", Subresource: "stop", Name: name}})
		}
		// The daemon turns these down for their memory limit, so that they leave nothing behind.
		gate.Run(t, "grant", callers[place].Name, "create", "containers")
		gate.Run(t, "grant", callers[place].Name, "get", "images")
		gate.Run(t, "grant", callers[place].Name, "get", "networks")
		for option, query := range map[string]review.Query{
			`"Privileged": true`:                      {Verb: "use", Resource: "privileges", Name: "privileged"},
			`"Binds": ["` + folder + `/below:/b:ro"]`: {Verb: "use", Resource: "hostpaths", Subresource: "readonly", Name: folder + "/below"},
		} {
			probes[place] = append(probes[place], probe{"POST", "/containers/create", `{"Image": "busybox", "Cmd": ["true"], "HostConfig": {"Memory": 1, ` + option + `}}`, query})
		}
	}

	policies := randomPolicies(space, append(names, testbed.Image, folder, "privileged"), []rbac.Ref{
		{Kind: "User", Name: callers[""].Name}, {Kind: "User", Name: callers[space].Name}, {Kind: "Group", Name: group}, {Kind: "Group", Name: "system:authenticated"},
	})
	verdicts := map[bool]int{}
	for seed := range 16 {
		text := policies.Example(seed)
		gate.WritePolicy(t, "random.yaml", text)
		snapshot, err := policy.Load(policy.Options{Dir: gate.PolicyFile("")})
		testbed.Check(t, err)
		for place, caller := range callers {
			records, err := (&tls.Authority{Dir: gate.Dir}).Current(caller.Name)
			testbed.Check(t, err)
			for i, p := range probes[place] {
				reply := caller.Do(t, p.method, p.path, p.body)
				live := reply.Status != http.StatusForbidden
				verdicts[live]++
				var online review.Verdict
				caller.Do(t, "GET", review.CanIPath+"?"+p.Values().Encode(), "").Decode(t, &online)
				offline := review.CanI(t.Context(), snapshot, review.Subject{User: records[0].AsUser(), Namespace: place}, p.Query).Allowed
				if i == seed%len(probes[place]) {
					args := []string{"can-i", "--as", caller.Name, p.Verb, strings.TrimSuffix(p.Resource+"/"+p.Name, "/") + p.Path}
					if p.Subresource != "" {
						args = append(args, "--subresource", p.Subresource)
					}
					offline = gate.Command(args...).Run(t).Code == 0
				}
				if online.Allowed != live || offline != live {
					t.Fatalf("%s: %+v got %.300v\nbut can-i says %+v, and %v offline, under\n%s", caller.Name, p, reply, online, offline, text)
				}
			}
		}
	}
	if verdicts[true] < 40 || verdicts[false] < 40 {
		t.Errorf("the policies are too one-sided to show much: %v", verdicts)
	}
}

func randomPolicies(namespace string, names []string, subjects []rbac.Ref) *rapid.Generator[string] {
	some := func(t *rapid.T, least int, from ...string) []string {
		return rapid.SliceOfN(rapid.SampledFrom(from), least, 3).Draw(t, "words")
	}
	return rapid.Custom(func(t *rapid.T) string {
		var text strings.Builder
		for i := range 6 {
			rule := rbac.Rule{Verbs: some(t, 1, "get", "list", "update", "use", "*"), ResourceNames: some(t, 0, names...)}
			rule.Resources = some(t, 1, "containers", "containers/logs", "hostpaths", "*/stop", "images/history", "volumes", "plugins", "privileges", "hostpaths/readonly", "*")
			if rapid.IntRange(0, 7).Draw(t, "kind of rule") == 7 {
				rule = rbac.Rule{Verbs: []string{"get"}, NonResourceURLs: some(t, 1, "/debug/*", "/debug", "*")}
			}
			kind, scope := "ClusterRoleBinding", ""
			if rapid.Bool().Draw(t, "namespaced") {
				kind, scope = "RoleBinding", ", namespace: "+namespace
			}
			ruleJSON, _ := json.Marshal(rule)
			subject := rapid.SampledFrom(subjects).Draw(t, "subject")
			fmt.Fprintf(&text, "---\n{kind: ClusterRole, metadata: {name: r%d}, rules: [%s]}\n---\n", i, ruleJSON)
			fmt.Fprintf(&text, "{kind: %s, metadata: {name: r%d%s}, roleRef: {kind: ClusterRole, name: r%[2]d}, subjects: [{kind: %[4]s, name: %q}]}\n", kind, i, scope, subject.Kind, subject.Name)
		}
		return text.String()
	})
}
