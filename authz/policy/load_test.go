package policy

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf16"

	"dockgate/authz"
	"dockgate/authz/policy/internal/fixture"
	"dockgate/authz/rbac"
	"dockgate/engine"
	"dockgate/internal/reload"
	"dockgate/internal/yamlfile"
)

const (
	roleHead    = "kind: ClusterRole\nmetadata: {name: r}\nrules:\n"
	bindingHead = "kind: ClusterRoleBinding\nmetadata: {name: b}\n"
	spaceHead   = "kind: Namespace\nmetadata: {name: a}\nspec:\n"
	chainHead   = "kind: AuthorizationConfiguration\nauthorizers:\n"
	bobsBinding = bindingHead + "roleRef: {kind: ClusterRole, name: r}\nsubjects: [{kind: User, name: bob}]\n"
	bobLists    = roleHead + "- verbs: [list]\n  resources: [images]\n---\n" + bobsBinding
)

func TestEachMistakeIsReportedWithLineAndFix(t *testing.T) {
	bomb := "a0: &a0 [x, x, x, x, x, x, x, x, x]\n"
	for i := range 12 {
		bomb += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i+1, strings.Repeat(fmt.Sprintf("*a%d, ", i), 9))
	}
	for _, c := range []struct {
		text string
		line int
		want string
	}{
		{"\nkind: Clusterrole\n", 2, `did you mean "ClusterRole"`},
		{"services: {}\n", 1, "kind is missing"},
		{"just words\n", 1, "kind is missing"},
		{"kind: ClusterRole\n", 1, "needs a name"},
		{"kind: ClusterRole\nmetadata:\n  name: r\n  lables: {}\n", 4, `did you mean "labels"`},
		{"kind: Role\nmetadata: {name: r}\n", 2, "name the namespace"},
		{"kind: ClusterRole\nmetadata: {name: r, namespace: a}\n", 2, "applies in every namespace"},
		{roleHead + "- verbs: [get]\n  resources: [containers]\n  resourceName: [web]\n", 6, `did you mean "resourceNames"`},
		{roleHead + "- verbs: [get]\n  resources: [containers]\n  resourceNames:\n", 6, "a name is missing"},
		{roleHead + "- resources: [containers]\n  verbs:\n  - get\n  - lsit\n", 7, `did you mean "list"`},
		{roleHead + "- {verbs: [restart], resources: [containers]}\n", 4, `verb "update" on resource "containers/restart"`},
		{roleHead + "- {verbs: [patch], resources: [containers]}\n", 4, `did you mean "update"`},
		{roleHead + "- {verbs: [get], resources: [containers/log]}\n", 4, `did you mean "containers/logs"`},
		{roleHead + "- {verbs: [get], resources: [containers/*]}\n", 4, "not a wildcard"},
		{roleHead + "- {verbs: [get], resources: [deployments]}\n", 4, "use one of: *, auditevents, builds"},
		{roleHead + "- {verbs: [get], resources: [services], apiGroups: [apps]}\n", 4, "no API group"},
		{roleHead + "- verbs: get\n  resources: [images]\n", 4, "put it in [ ]"},
		{roleHead + "- verbs: [*]\n", 4, `in quotes: "*"`},
		{roleHead + "\t- verbs: [get]\n", 4, "not tabs"},
		{roleHead + "- verbs: [get]\n  resources: [contai", 4, "file is complete"},
		{roleHead + "- verbs: [get]\n\x00\x00\x00", 5, "written whole"},
		{roleHead + "# caf\xe9 au lait\n", 4, "UTF-8"},
		{"kind:\u00a0ClusterRole\nmetadata: {name: r}\n", 2, "line 1 has a no-break space"},
		{"```yaml\n" + roleHead + "```\n", 1, "Markdown fence"},
		{roleHead + "- verbs: [get]\n", 4, "resources is missing"},
		{roleHead + "- {verbs: [get], nonResourceURLs: [info]}\n", 4, "such as /info"},
		{roleHead + "kind: Role\n", 4, "already set on line 1"},
		{roleHead + "---\n" + roleHead, 6, "already defined at"},
		{"kind: Role\nmetadata: {name: r, namespace: a}\nrules: [{verbs: [get], nonResourceURLs: [/info]}]\n", 3, "in a ClusterRole"},
		{"kind: ClusterRole\nmetadata: {name: r}\naggregationRule: {clusterRoleSelectors: [{matchLabels: }]}\n", 3, "empty selector"},
		{bindingHead, 1, "roleRef: is missing"},
		{bindingHead + "roleRef: {kind: Role, name: r}\n", 3, "use a RoleBinding"},
		{bindingHead + "roleRef: {kind: ClusterRole, name: view}\nsubjects:\n- {kind: user, name: bob}\n", 5, `did you mean "User"`},
		{bindingHead + "roleRef: {kind: ClusterRole, name: view}\nsubjects: [{kind: User, name: '*'}]\n", 4, authz.Authenticated},
		{"kind: Namespace\nmetadata: {name: a__b}\n", 2, "lower-case letters"},
		{spaceHead + "  quota: {memory: 512m}\n", 4, "512Mi"},
		{spaceHead + "  quota: {memory: 16GB}\n", 4, "16Gi"},
		{spaceHead + "  quota: {memory: 9Ei}\n", 4, "16Gi"},
		{spaceHead + "  quota:\n    containers:\n", 5, "whole number"},
		{spaceHead + "  quota: {containers: 1.5}\n", 4, "whole number"},
		{spaceHead + "  quota: {cpus: -1}\n", 4, "500m"},
		{spaceHead + "  quota: {cpu: 1}\n", 4, `did you mean "cpus"`},
		{spaceHead + "  template: defaults\n", 4, `did you mean "default"`},
		{templateHead + "  quota: {disc: 1Gi}\n", 4, `did you mean "disk"`},
		{templateHead + "  personalFor: [{kind: Team, name: a}]\n", 4, "Group"},
		{templateHead + "  role: view\n", 4, "personalFor"},
		{chainHead, 2, "at least one"},
		{chainHead + "- {type: rbac}\n", 3, `did you mean "RBAC"`},
		{chainHead + "- {type: RBAC}\n- {type: RBAC, name: again}\n", 4, "already in the chain"},
		{chainHead + "- {type: RBAC, name: x}\n- {type: AlwaysDeny, name: x}\n", 4, "its own name"},
		{chainHead + "- {type: RBAC, webhook: {}}\n", 3, `unknown key "webhook"`},
		{chainHead + "- {type: ABAC}\n", 3, "abac: is missing"},
		{chainHead + "- {type: ABAC, abac: {policyFile: none.jsonl}}\n", 3, "no such file"},
		{"kind: AuthorizationConfiguration\n---\nkind: AuthorizationConfiguration\n", 3, "merge the two"},
		{bomb, 1, "aliases expand"},
		{"a: &a [*a]\n", 1, "nested more than"},
		{strings.Repeat("[", 100) + strings.Repeat("]", 100), 1, "nested more than"},
		{strings.Repeat("#", yamlfile.MaxFileSize+1), 0, "larger than"},
	} {
		_, err := Load(Options{Dir: fixture.Folder(t, "p.yaml", c.text)})
		problems, _ := errors.AsType[Problems](err)
		if len(problems) != 1 || filepath.Base(problems[0].File) != "p.yaml" || problems[0].Line != c.line ||
			!strings.Contains(problems[0].Message, c.want) {
			t.Errorf("%.200q\nwant only line %d: %s\ngot %v", c.text, c.line, c.want, err)
		}
	}
}

func TestAllProblemsAreReportedTogether(t *testing.T) {
	_, err := Load(Options{Dir: fixture.Folder(t, "a.yaml", roleHead+"- {verbs: [gte], resources: [imags], extra: 1}\n", "sub/b.yml", "[")})
	fixture.Contains(t, fmt.Sprint(err), `"gte"`, `"imags"`, `"extra"`, "b.yml:1")
}

func TestWhatHasNoEffectOnlyWarns(t *testing.T) {
	snapshot := mustLoad(t, fixture.Folder(t, "a.yaml", roleHead+`- {verbs: [get], resources: [containers/exec], resourceNames: ["web-*"]}
- {verbs: [use], resources: [privileges], resourceNames: [privilegd, "gpus "]}
- {verbs: [use], resources: [hostpaths, hostpaths/readonly], resourceNames: [/srv/]}
- {verbs: [use], resources: [capabilities], resourceNames: [cap_net_admin]}
- {verbs: [get], resources: [images], resourceNames: [docker.io/library/nginx]}
---
kind: RoleBinding
metadata: {name: b, namespace: gone}
roleRef: {kind: ClusterRole, name: veiw}
subjects:
# - {kind: User, name: bob}
`))
	fixture.Contains(t, snapshot.Warnings.Error(), "its verbs are: create", "no wildcard", `did you mean "privileged"`,
		`"gpus " starts or ends with a space`, `write "/srv"`, `write "NET_ADMIN"`, `write "nginx:latest"`,
		`a.yaml:12: roleRef.name: there is no ClusterRole "veiw"; did you mean "view"?`, `Namespace "gone"`)
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	var wide []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + bobLists)) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	const asJSON = `{"kind": "ClusterRole", "metadata": {"name": "r"},` + "\n\t" +
		`"rules": [{"verbs": ["list"], "resources": ["images"]}, {"verbs": ["get"], "nonResourceURLs": ["\/x\ud83d\ude00\\/"]}]},
{"kind": "ClusterRoleBinding", "metadata": {"name": "b"}, "roleRef": {"kind": "ClusterRole", "name": "r"}, "subjects": [{"kind": "User", "name": "bob"}]}`
	for name, text := range map[string]string{
		"crlf.yaml":     "\ufeff" + strings.ReplaceAll(bobLists, "\n", "\r\n"),
		"utf16.yaml":    string(wide),
		"sub/UPPER.YML": "---\n# nothing\n---\n" + bobLists + "---\n...\n",
		"list.json":     `{"apiVersion": "v1", "kind": "List", "metadata": {"resourceVersion": ""}, "items": [` + asJSON + "]}",
		"array.json":    "[" + asJSON + "]",
		"merge.yaml": roleHead + "- &base {verbs: [list], resources: [volumes]}\n- {<<: *base, resources: [images]}\n---\n" +
			bobsBinding,
		"exported.yaml": `apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  annotations:
    kubectl.kubernetes.io/last-applied-configuration: |
      {"kind":"ClusterRole"}
  creationTimestamp: null
  managedFields: [{manager: kubectl, fieldsV1: {"f:rules": {}}}]
  name: r
  resourceVersion: "812"
  uid: 5c1f
rules: [{apiGroups: [""], resources: [images], verbs: [get, list, watch]}]
---
{apiVersion: v1, kind: Namespace, metadata: {name: a}, spec: {finalizers: [kubernetes]}, status: {phase: Active}}
---
` + strings.ReplaceAll(bobsBinding, "{kind:", "{apiGroup: rbac.authorization.k8s.io, kind:"),
	} {
		t.Run(name, func(t *testing.T) {
			dir := fixture.Folder(t, name, text, ".p.yaml.swp", "[", ".#p.yaml", "[", "p.yaml~", "[", "..data/p.yaml", "[", "README.md",
				"[", "empty.yaml", "")
			fixture.Expect(t, mustLoad(t, dir).Chain, "bob list images", "!bob list containers")
		})
	}
}

func TestOddFolders(t *testing.T) {
	_, err := Open(Options{Dir: filepath.Join(t.TempDir(), "none")})
	fixture.Contains(t, fmt.Sprint(err), "policy folder is missing")
	dir := fixture.Folder(t, "..data/p.yaml", bobLists)
	fixture.Check(t, os.Symlink("..data/p.yaml", filepath.Join(dir, "p.yaml")))
	fixture.Expect(t, mustLoad(t, dir).Chain, "bob list images")
	fixture.Check(t, errors.Join(os.Symlink(".", filepath.Join(dir, "loop")), os.Symlink("gone", filepath.Join(dir, "dangling.yaml"))))
	_, err = Load(Options{Dir: dir})
	fixture.Contains(t, fmt.Sprint(err), "symbolic link to a parent", "dangling.yaml: no such file")
}

func bind(role string) string {
	return fmt.Sprintf("{kind: ClusterRoleBinding, metadata: {name: %s}, roleRef: {kind: ClusterRole, name: %[1]s}, subjects: [{kind: "+
		"User, name: %[1]s}]}\n---\n", role)
}

func TestBuiltInRoles(t *testing.T) {
	snapshot := mustLoad(t, fixture.Folder(t, "p.yaml", bind("view")+bind("edit")+bind("cluster-admin")))
	if len(snapshot.Warnings) > 0 {
		t.Error(snapshot.Warnings)
	}
	fixture.Expect(t, snapshot.Chain, "edit create containers/exec", "edit list containers", "edit update services",
		"edit create system/login", "edit list nodes",
		"!edit get swarm", "!edit update nodes", "!edit create plugins/pull", "!edit get /debug/vars",
		"cluster-admin use privileges privileged",
		"cluster-admin get /debug/vars", "anyone get /info", "!"+lookupUser+" list containers")
	fixture.Expect(t, snapshot.Lookups, lookupUser+" get containers/env", lookupUser+" watch events", "!"+lookupUser+" create containers",
		"!anyone list containers")
	for _, route := range engine.Routes {
		if route.Resource != "" &&
			(route.Is&engine.Sensitive != 0 || route.Verb != "get" && route.Verb != "list" && route.Verb != "watch") {
			fixture.Expect(t, snapshot.Chain, "!view "+string(route.Right))
		}
		if route.EnvRight != "" {
			fixture.Expect(t, snapshot.Chain, "!view "+string(route.EnvRight))
		}
	}
	for _, resource := range engine.Usable {
		fixture.Expect(t, snapshot.Chain, "!edit use "+resource+" x")
	}
}

func TestBuiltInRolesCanBeExtendedOrReplaced(t *testing.T) {
	extra := "kind: ClusterRole\nmetadata: {name: x, labels: {rbac.authorization.k8s.io/aggregate-to-view: 'true'}}\n" +
		"rules: [{verbs: [list], resources: [plugins/env, swarm, secrets]}]\n"
	fixture.Expect(t, mustLoad(t, fixture.Folder(t, "p.yaml", bind("edit")+bind("view")+extra)).Chain, "view list secrets",
		"edit list swarm")
	fixture.Expect(t, mustLoad(t, fixture.Folder(t, "p.yaml", bind("view")+"kind: ClusterRole\nmetadata: {name: view}\n")).Chain,
		"!view list containers")
}

func TestChainFollowsTheConfiguredOrder(t *testing.T) {
	chain := func(types string) authz.Chain {
		return mustLoad(t, fixture.Folder(t, "p.yaml", bobLists, "chain.yaml", chainHead+"  "+types)).Chain
	}
	fixture.Expect(t, chain("[{type: AlwaysDeny}, {type: RBAC}]"), "!bob list images")
	fixture.Expect(t, chain("[{type: RBAC}, {type: AlwaysDeny}, {type: AlwaysAllow}]"), "bob list images", "!bob list volumes")
	fixture.Expect(t, chain("[{type: AlwaysAllow}]"), "bob list volumes")
	closed := mustLoad(t, fixture.Folder(t, "chain.yaml", chainHead+"  [{type: RBAC}, {type: AlwaysDeny}]"))
	fixture.Expect(t, closed.Lookups, lookupUser+" get containers web", "!"+lookupUser+" delete containers web")
}

func TestNamespaceLimitsAndSelection(t *testing.T) {
	snapshot := mustLoad(t, fixture.Folder(t, "p.yaml", spaceHead+`  defaultFor: [{kind: Group, name: dev}, {kind: User, name: bob}]
  quota: {containers: 0, volumes: 1k, memory: 1.5Gi, cpus: 1.5}
  defaults: {memory: 5e8, cpus: 500m, pids: "1024"}
---
{kind: Namespace, metadata: {name: b}, spec: {defaultFor: [{kind: Group, name: ops}]}}
`))
	a := snapshot.Namespaces()[0]
	if q := a.Quota; *q.Containers != 0 || *q.Volumes != 1000 || q.Networks != nil || *q.Memory != 3<<29 || *q.NanoCPUs != 15e8 ||
		a.Defaults != (Defaults{5e8, 5e8, 1024}) {
		t.Errorf("%+v", a)
	}
	for _, c := range []struct{ user, groups, certificate, want string }{
		{"bob", "dev", "", "&{a "}, {"bob", "dev ops", "b", "&{b "}, {"dev", "bob", "", "<nil> <nil>"},
		{"bob", "ops", "", "ambiguous"}, {"bob", "", "c", "does not exist"},
	} {
		fixture.Contains(t, fmt.Sprint(snapshot.NamespaceFor(authz.User{Name: c.user, Groups: strings.Fields(c.groups)}, c.certificate)),
			c.want)
	}
}

func TestStoreKeepsTheLastGoodPolicyAndSeesNewFilesAtOnce(t *testing.T) {
	dir := fixture.Folder(t, "p.yaml", bobLists)
	store, err := Open(Options{Dir: dir})
	fixture.Check(t, err)
	if before := store.Current(); store.Latest() != before {
		t.Error("refreshed with no change")
	}
	for i := range 5 {
		text := fmt.Sprint("bob get volumes v", i)
		role := fmt.Sprintf("%s- {verbs: [get], resources: [volumes], resourceNames: [v%d]}\n", roleHead, i)
		fixture.Write(t, filepath.Join(dir, "p.yaml"), role+"---\n"+bobsBinding)
		reload.AwaitRefresh()
		fixture.Expect(t, store.Latest().Chain, text)
	}
	good := store.Current()
	fixture.Write(t, filepath.Join(dir, "p.yaml"), bobLists[:55])
	if err := store.Load(); err == nil || store.Latest() != good {
		t.Error("took half a file")
	}
	fixture.Check(t, os.RemoveAll(dir))
	if store.Load() == nil || store.Current() != good {
		t.Error("took a missing folder")
	}
	fixture.Expect(t, store.Current().Chain, "bob get volumes v4")
}

func FuzzManifest(f *testing.F) {
	for _, seed := range []string{bobLists, spaceHead + "  quota: {cpus: 1}\n", chainHead + "- {type: RBAC}\n",
		"a: &a {b: 1}\nc: {<<: [*a]}\n", `{"spec": {"user": "a", "resource": "*"}}`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		l := load(Options{Dir: "/nonexistent"}, Parse("p.yaml", []byte(text)))
		l.readABACLine(l.Root("abac.jsonl", nil), []byte(text))
		for _, problem := range l.Problems {
			if problem.File == "" || problem.Message == "" {
				t.Errorf("%+v", problem)
			}
		}
	})
}

func BenchmarkLoad10000Bindings(b *testing.B) {
	for _, files := range []int{1, 10000} {
		b.Run(fmt.Sprint("files=", files), func(b *testing.B) {
			dir, texts := b.TempDir(), make([][]byte, files)
			for i := range 10000 {
				texts[i%files] = fmt.Appendf(texts[i%files], "---\nkind: ClusterRoleBinding\nmetadata: {name: b%d}\n"+
					"roleRef: {kind: ClusterRole, name: edit}\nsubjects: [{kind: User, name: u%[1]d}]\n", i)
			}
			for i, text := range texts {
				fixture.Check(b, os.WriteFile(filepath.Join(dir, fmt.Sprint(i, ".yaml")), text, 0o600))
			}
			for b.Loop() {
				if got := mustLoad(b, dir).Objects[rbac.KindClusterRoleBinding]; got != 10000 {
					b.Fatal(got)
				}
			}
		})
	}
}

const lookupUser = "system:dockgate"

func mustLoad(t testing.TB, dir string) *Snapshot {
	t.Helper()
	snapshot, err := Load(Options{Dir: dir, LookupUser: lookupUser})
	fixture.Check(t, err)
	return snapshot
}

func TestANameWithAControlCharacterWarns(t *testing.T) {
	dir := fixture.Folder(t, "p.yaml", strings.Replace(bobLists, "name: bob", `name: "bob\tsmith"`, 1))
	fixture.Contains(t, mustLoad(t, dir).Warnings.Error(), "subjects[0].name", "control character")
}
