package policy

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"dockgate/authz"
	"dockgate/authz/policy/internal/fixture"
)

const abacChain = chainHead + "- {type: ABAC, name: legacy, abac: {policyFile: abac.jsonl}}\n"

func TestABAC(t *testing.T) {
	chain := mustLoad(t, fixture.Folder(t, "chain.yaml", abacChain, "abac.jsonl", "\ufeff# old rules\r\n# more\r"+
		`{"apiVersion":"abac.authorization.kubernetes.io/v1beta1","kind":"Policy","spec":{"user":"root","namespace":"*","resource":"*","apiGroup":"*"}}
{"spec": {"user": "reader", "resource": "*", "readonly": true}}
{"spec": {"user": "alice", "namespace": "a", "resource": "containers"}}
{"spec": {"user": "*", "nonResourcePath": "*", "readonly": true}}
{"spec": {"user": "*", "group": "dev", "resource": "images"}}
{"spec": {"user": "bob", "group": "ops", "resource": "volumes"}}
{"spec": {"user": "prof", "nonResourcePath": "/debug/*"}}
{"spec": {"user": "df", "resource": "system"}}`)).Chain
	fixture.Expect(t, chain,
		"root delete nodes n", "root@a create containers/exec web", "!root use privileges privileged",
		"reader list containers", "reader watch events", "!reader@a list containers", "!reader create containers",
		"!reader get containers/env web", "!reader get containers/logs web", "!reader get swarm", "!reader list secrets",
		"alice@a create containers/exec web", "!alice list containers", "!alice@a list images",
		"bob get /_ping", "!bob get /debug/vars", "prof get /debug/vars", "!bob list images", "!bob list volumes", "df get system/df")
	for _, text := range []string{"bob list images", "bob list volumes"} {
		a := fixture.Question(text)
		a.User.Groups = []string{"dev", "ops"}
		if decision, reason, _ := chain.Authorize(t.Context(), a); decision != authz.Allow {
			t.Errorf("%s in both groups: %v %s", text, decision, reason)
		}
	}
}

func TestABACMistakesGiveTheirLine(t *testing.T) {
	_, err := Load(Options{Dir: fixture.Folder(t, "chain.yaml", abacChain, "abac.jsonl", `# comment
{"spec": {"user": "a", "resource": "containers", "readOnly": true}}
{"spec": {"user": "a", "resource": "container"}}
{"spec": {"user": "a", "resource": "privileges"}}
{"spec": {"resource": "containers/exec"}}
{"spec": {"user": "a", "reso
{"spec": {"user": "a", "resource": "*", "readonly": null}}`)})
	fixture.Contains(t, fmt.Sprint(err), `abac.jsonl:2: spec: unknown key "readOnly"; did you mean "readonly"?`,
		`abac.jsonl:3: spec.resource: unknown resource`,
		"abac.jsonl:4: spec.resource: ABAC never grants", "abac.jsonl:5: spec.user: is missing", "abac.jsonl:5: spec.resource",
		"abac.jsonl:6: not a JSON object",
		"abac.jsonl:7: spec.readonly: expected true or false")
}

func TestABACWarnsOfLinesThatMatchNothing(t *testing.T) {
	snapshot := mustLoad(t,
		fixture.Folder(t, "chain.yaml", abacChain, "abac.jsonl", `{"spec": {"user": "a", "namespace": "gone", "resource": "*"}}
{"spec": {"user": "zoe\u0308", "resource": "*"}}`))
	fixture.Contains(t, snapshot.Warnings.Error(), `abac.jsonl:1: spec.namespace: no file defines the Namespace "gone"`,
		`abac.jsonl:2: spec.user: "zoe\u0308" has an accent`)
}

// Its folder may be /etc, or hold a busy log.
func TestOnlyTheFileThatPolicyNamesIsWatched(t *testing.T) {
	outside := filepath.Join(fixture.Folder(t, "abac.jsonl", ""), "abac.jsonl")
	dir := fixture.Folder(t, "chain.yaml", strings.Replace(abacChain, "abac.jsonl", outside, 1))
	store, err := Open(Options{Dir: dir})
	fixture.Check(t, err)
	if got := store.paths(); !slices.Equal(got, []string{dir, outside}) {
		t.Errorf("watches %q", got)
	}
}
