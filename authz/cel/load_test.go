package cel_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
)

func TestMistakesStopTheLoadWithTheirLine(t *testing.T) {
	fine := creates + validates("true")
	for _, c := range []struct{ spec, binding, want string }{
		{creates + validates("object.HostConfig.Priviledged"), denies,
			`p.yaml:3: spec.validations[0].expression: column 18: undefined field 'Priviledged'; did you mean "Privileged"?`},
		{creates + validates("object.TaskTemplate.Runtime == ''"), denies, "undefined field 'TaskTemplate'"},
		{creates + validates("object.labels == ''"), denies, `did you mean "Labels"`},
		{rule("CREATE", "containers, services") + validates("object.TaskTemplate.Runtim == ''"), denies, `did you mean "Runtime"`},
		{everything + validates("oldObject.Config.Usr == ''"), denies, `did you mean "User"`},
		{creates + validates("oldObject.Name == ''"), denies, "does not support field selection"},
		{rule("DELETE", "containers") + validates("!object.forse"), denies, `did you mean "force"`},
		{creates + validates("object.HostConfig.Memory == '1g'"), denies, "no matching overload"},
		{creates + validates("object.Image"), denies, "must be a bool, not string"},
		{creates + validates("object.Image.matches('(')"), denies, "invalid matches argument"},
		{creates + validates("params.data.x == ''"), denies, "undeclared reference to 'params'"},
		{creates + validates("request.user == ''"), denies, "undefined field 'user'"},
		{creates + "variables: [{name: a, expression: variables.a}], " + validates("true"), denies, "variables[0].expression"},
		{creates + "variables: [{name: a, expression: object.HostConfig}], " + validates("variables.a.Memry > 0"), denies,
			`did you mean "Memory"`},
		{creates + "matchConditions: [{name: a, expression: object.Nope}], " + validates("true"), denies,
			"spec.matchConditions[0].expression"},
		{rule("CREATE", "container") + validates("true"), denies, `unknown resource "container"; did you mean "containers"?`},
		{rule("POST", "containers") + validates("true"), denies, `unknown operation "POST"`},
		{rule("CREATE", "containers/start") + validates("true"), denies, "it has UPDATE"},
		{validates("true"), denies, "resourceRules: is missing"},
		{creates, denies, "validations: is missing"},
		{fine + ", failurePolicy: Allow", denies, "unknown failure policy"},
		{fine, "validationActions: [Deny, Warn]", "p.yaml:7: spec.validationActions"},
		{fine, "", "p.yaml:7: spec.validationActions"},
		{fine, denies + ", matchResources: {resourceRules: [{operations: [CREATE], resources: [volumes]}]}", "leaves none of the calls"},
		{fine, denies + ", matchResources: {objectSelector: {matchExpressions: [{key: a, operator: Is}]}}",
			"spec.matchResources.objectSelector.matchExpressions[0].operator"},
		{fine, denies + ", matchResources: {excludeResourceRules: [{operations: [CREATE], resources: [containers], scope: " +
			"Cluster, resourceNames: []}]}", "a name is missing"},
		{fine, denies + ", paramRef: {name: x}", "has no paramKind"},
		{fine + ", paramKind: {kind: ConfigMap}", denies, "paramRef: is missing"},
		{fine + ", paramKind: {kind: ConfigMap}", denies + ", paramRef: {name: x}", "no file defines such a ConfigMap"},

		// Credentials are not in the types.
		{rule("CREATE", "system/login") + validates("object.Password != ''"), denies, "undefined field 'Password'"},
		{rule("CREATE", "secrets") + validates("size(object.Data) > 0"), denies, "undefined field 'Data'"},
		{rule("UPDATE", "secrets") + validates("size(oldObject.Spec.Data) > 0"), denies, "undefined field 'Data'"},
		{rule("UPDATE", "swarm/join") + validates("object.JoinToken != ''"), denies, "undefined field 'JoinToken'"},
	} {
		if _, err := load(t, manifest(c.spec, c.binding)); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s; %s\ngot  %v\nwant %s", c.spec, c.binding, err, c.want)
		}
	}
}

func TestABindingNeedsItsPolicyAndAPolicyWithoutOneIsReported(t *testing.T) {
	text := manifest(creates+validates("true"), denies)
	if _, err := load(t, strings.Replace(text, "policyName: p", "policyName: q", 1)); err == nil ||
		!strings.Contains(err.Error(), "p.yaml:7: spec.policyName") {
		t.Errorf("got %v", err)
	}
	unbound, _, _ := strings.Cut(text, "---")
	if warnings := mustLoad(t, unbound).Warnings; !strings.Contains(warnings.Error(), "not enforced") {
		t.Errorf("got %v", warnings)
	}
}

func TestEveryQueryParameterOfTheEngineCanBeRead(t *testing.T) {
	module, err := exec.CommandContext(t.Context(), "go", "list", "-m", "-f", "{{.Dir}}", "github.com/docker/docker").Output()
	if err != nil {
		t.Fatal(err)
	}
	data, err := os.ReadFile(filepath.Join(strings.TrimSpace(string(module)), "api", "swagger.yaml"))
	if err != nil {
		t.Fatal(err)
	}
	var swagger struct {
		Paths map[string]map[string]struct{ Parameters []struct{ Name, In string } }
	}
	if err := yaml.Unmarshal(data, &swagger); err != nil {
		t.Fatal(err)
	}
	var reads []string
	for _, methods := range swagger.Paths {
		for _, operation := range methods {
			for _, p := range operation.Parameters {
				if p.In == "query" {
					reads = append(reads, fmt.Sprintf("has(request.query.`%s`)", p.Name))
				}
			}
		}
	}
	if len(reads) < 100 {
		t.Fatalf("only %d parameters", len(reads))
	}
	mustLoad(t, manifest(everything+validates("true in ["+strings.Join(reads, ",")+"]"), denies))
}
