package cel_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"dockgate/authz/cel"
	"dockgate/engine"
)

func TestWhatExpressionsSee(t *testing.T) {
	const create = `POST /v1.44/containers/create?name=new {"image": "app", "cmd": "sh", "Labels": {"a": "b"},
		"hostconfig": {"memory": 1048576, "cpushares": 2, "BlkioWeight": 7, "PidsLimit": 0, "Ulimits": [{}], "PortBindings": {"80/tcp": [{"HostPort": "8"}]}}}`
	for _, c := range [][2]string{
		{create, "object.Image == 'app' && object.Cmd == ['sh'] && object.Labels == {'a': 'b'}"},
		{create, "object.HostConfig.Memory == byteSize('1m') && byteSize('2Gi') == byteSize('2g') && object.HostConfig.BlkioWeight == 7"},
		{create, "object.HostConfig.PortBindings['80/tcp'][0].HostPort == '8' && '80/tcp' in object.HostConfig.PortBindings"},
		{create, "object.Healthcheck.Retries == 0 && !has(object.Healthcheck) && object.HostConfig.Ulimits[0].Hard == 0"},
		{create, "has(object.HostConfig.PidsLimit) && has(object.NetworkingConfig) && !has(object.User) && !has(object.TaskTemplate)"},
		{create, "oldObject == null && request.namespace == '' && request.name == 'new' && request.query.name == 'new'"},
		{create, "request.operation == 'CREATE' && request.userInfo.username == 'alice' && request.path == '/containers/create'"},
		{"DELETE /containers/abc?force=off",
			"object.force && !object.v && request.name == 'web' && oldObject.Config.Labels.tier == 'front'"},
		{"POST /build?t=a&t=b", "object.t == ['a', 'b'] && object.remote == ''"},
		{`POST /plugins/p/set ["A=1"]`, "object.Items == ['A=1']"},
		{`POST /secrets/create {"Name": "s", "Data": "aGk="}`, "request.name == 's' && !has(dyn(object).Data)"},
		{`POST /auth {"serveraddress": "r", "password": "p"}`, "object.serveraddress == 'r' && !has(dyn(object).Password)"},
		{"POST /images/create?fromImage=app&tag=1",
			"image(request.name).name == 'docker.io/library/app' && image(request.name).tag == '1'"},
		{"GET /volumes", "image('r:5/a/b').registry == 'r:5' && image('r:5/a/b').repository == 'a/b' && image('a/b').tag == 'latest' " +
			"&& image('cafe').name == ''"},
		{"GET /volumes", "image('app@sha256:" + strings.Repeat("0", 64) +
			"').digest.startsWith('sha256:') && cidr('10.0.0.0/8').containsIP('10.1.1.1')"},
		{"GET /volumes",
			"authorizer.group('').resource('containers').subresource('logs').name('x').check('get').reason() == 'containers/logs x'"},
		{"GET /volumes", "authorizer.path('/info').check('get').allowed() && !authorizer.resource('secrets').check('get').allowed()"},
		{"POST /containers/abc/stop", "authorizer.requestResource.check('get').reason() == 'containers/stop web'"},
	} {
		for expression, want := range map[string]string{c[1]: "<nil>", "!(" + c[1] + ")": "failed expression"} {
			err := mustLoad(t, manifest(everything+validates(expression), denies)).AdmissionPolicies.Admit(t.Context(), newCall(t, c[0]))
			if !strings.Contains(fmt.Sprint(err), want) {
				t.Errorf("%s: got %v, want %s", expression, err, want)
			}
		}
	}
}

func TestWhichRequestsMatch(t *testing.T) {
	narrow := func(match string) string { return denies + ", matchResources: {" + match + "}" }
	const containers = `operations: ["*"], resources: ["containers/*"]`
	for _, c := range []struct{ rule, binding, namespace, matched, passed string }{
		{creates, denies, "", "POST /containers/create", "POST /containers/web/exec"},
		{rule("READ", "containers"), denies, "", "GET /containers/web/json", "GET /containers/web/logs"},
		{rule("DELETE", `"*"`), denies, "", "POST /volumes/prune", "POST /volumes/create"},
		{rule("CONNECT", `"*/*"`), denies, "", "POST /containers/web/attach", "POST /containers/create"},
		{rule("CREATE", "containers/exec"), denies, "", "POST /containers/web/exec", "POST /exec/e/start"},
		{rule("CREATE", "containers/exec/start"), denies, "", "POST /exec/e/start", "POST /exec/e/resize"},
		{rule(`"*"`, `"containers/*"`), denies, "", "POST /exec/e/resize", "GET /volumes"},
		{everything, denies, "", "GET /events", "GET /_ping"},
		{everything, narrow("resourceRules: [{" + containers + ", resourceNames: [web]}]"), "", "POST /containers/abc/stop",
			"POST /containers/create?name=db"},
		{everything, narrow("excludeResourceRules: [{" + containers + ", resourceNames: [web]}]"), "", "POST /containers/create?name=db",
			"POST /containers/abc/stop"},
		{everything, narrow("objectSelector: {matchLabels: {tier: front}}"), "", "POST /containers/web/stop", "POST /volumes/create {}"},
		{everything, narrow("objectSelector: {matchLabels: {tier: front}}"), "", "POST /volumes/prune", "GET /volumes"},
		{everything, narrow("resourceRules: [{" + containers + ", resourceNames: [web]}]"), "", "POST /containers/prune",
			"POST /volumes/prune"},
		{everything, narrow("excludeResourceRules: [{" + containers + ", resourceNames: [web]}]"), "", "POST /containers/prune", ""},
		{everything, narrow("objectSelector: {matchLabels: {a: b}}"), "", `POST /volumes/create {"Labels": {"a": "b"}}`,
			"POST /containers/web/stop"},
		{everything, narrow("resourceRules: [{" + containers + ", scope: Cluster}]"), "", "GET /containers/json", ""},
		{everything, narrow("resourceRules: [{" + containers + ", scope: Cluster}]"), "a", "", "GET /containers/json"},
		{everything, narrow("namespaceSelector: {matchLabels: {env: prod, kubernetes.io/metadata.name: a}}"), "a", "GET /volumes", ""},
		{everything, narrow("namespaceSelector: {matchLabels: {env: test}}"), "a", "", "GET /volumes"},
		{everything, narrow("namespaceSelector: {matchLabels: {env: prod}}"), "", "GET /volumes", ""},
		{everything, narrow("namespaceSelector: {matchLabels: {env: prod}}, resourceRules: [{" + containers + ", scope: Namespaced}]"),
			"", "", "GET /containers/json"},
		{everything +
			`matchConditions: [{name: a, expression: "object.Image == 'x'"}, {name: b, expression: "request.verb == 'create'"}], `,
			denies, "", `POST /containers/create {"Image": "x"}`, "GET /volumes"},
	} {
		snapshot := mustLoad(t, manifest(c.rule+validates("false"), c.binding)+"kind: Namespace\nmetadata: {name: a, labels: {env: prod}}")
		for want, line := range map[int]string{http.StatusForbidden: c.matched, http.StatusOK: c.passed} {
			if line == "" {
				continue
			}
			call := newCall(t, line)
			call.Namespace = c.namespace
			if err := snapshot.AdmissionPolicies.Admit(t.Context(), call); status(err) != want {
				t.Errorf("%s%s\n%s: got %v, want %d", c.rule, c.binding, line, err, want)
			}
		}
	}
}

func TestObjectsAreLookedUpOnceAndOnlyIfRead(t *testing.T) {
	for expression, want := range map[string]int{"request.verb == 'update' || oldObject.Name == ''": 0,
		"oldObject.Id == named.containers[0].Id": 1} {
		call := newCall(t, "POST /containers/web/stop")
		err := mustLoad(t, manifest(everything+validates(expression), denies)).AdmissionPolicies.Admit(t.Context(), call)
		if got := call.Daemon.Transport.(*fakeDaemon).lookups; err != nil || got != want {
			t.Errorf("%s: %d look-ups, error %v", expression, got, err)
		}
	}
}

func TestFailuresFollowTheFailurePolicy(t *testing.T) {
	long := `POST /containers/create {"Env": [` + strings.Repeat(`"A=1",`, 2000) + `"B=2"]}`
	check := "authorizer.path('/').check('get').allowed()"
	for _, c := range []struct {
		expression, request, message string
		down                         bool
		fail, ignore                 int
	}{
		{"object.Labels.team != ''", "POST /containers/create", "no such key: team", false, 403, 200},
		{"!object.HostConfig.Privileged", "POST /services/create", "no field HostConfig in this request", false, 403, 200},
		{"image(object.Image).tag != ''", `POST /containers/create {"Image": "A B"}`, "is not an image name", false, 403, 200},
		{"object.Env.all(a, object.Env.all(b, a != ''))", long, "cost limit exceeded", false, 403, 200},
		{check + "&&" + check + "&&" + check, "GET /volumes", "cost limit exceeded", false, 403, 200},
		{"oldObject.Name != ''", "POST /containers/web/stop", "the daemon is down", true, 502, 200},
		{"oldObject.Name != ''", "POST /containers/absent/stop", "", false, 404, 404},
	} {
		for failurePolicy, want := range map[string]int{"Fail": c.fail, "Ignore": c.ignore} {
			call := newCall(t, c.request)
			call.Daemon.Transport.(*fakeDaemon).down = c.down
			err := mustLoad(t, manifest(everything+validates(c.expression)+", failurePolicy: "+failurePolicy,
				denies)).AdmissionPolicies.Admit(t.Context(), call)
			if status(err) != want || err != nil && !strings.Contains(err.Error(), c.message) {
				t.Errorf("%s, %s: got %v, want %d %s", c.expression, failurePolicy, err, want, c.message)
			}
		}
	}
}

func TestADenialSaysWhoWhatAndEveryReason(t *testing.T) {
	snapshot := mustLoad(t, manifest(creates+`validations: [
		{expression: "false", messageExpression: "'no ' + object.Image"},
		{expression: "false", messageExpression: object.Labels.absent, message: plain},
		{expression: "1 > 2"}]`, denies))
	err := snapshot.AdmissionPolicies.Admit(t.Context(), newCall(t, `POST /containers/create?name=db {"Image": "a\n\u001b[2J"}`))
	const by = "ValidatingAdmissionPolicy 'p' with binding 'b' denied request: "
	want := `containers "db" is forbidden: User "alice" cannot create resource "containers": ` + by + "no a [2J\n" + by + "plain\n" + by +
		"failed expression: 1 > 2"
	if status(err) != http.StatusForbidden || engine.AsError(err).Message != want {
		t.Errorf("got  %v\nwant %s", err, want)
	}
}

func TestWarnAndAuditLetTheRequestPass(t *testing.T) {
	snapshot := mustLoad(t, manifest(creates+`validations: [{expression: "true"}, {expression: "false", message: careful}]`,
		"validationActions: [Warn, Audit]"))
	call := newCall(t, `POST /containers/create {"Image": "app"}`)
	err := snapshot.AdmissionPolicies.Admit(t.Context(), call)
	got := fmt.Sprint(err, call.Warnings, call.Annotations)
	want := `<nil> [Validation failed for ValidatingAdmissionPolicy 'p' with binding 'b': careful] map[` + cel.FailureAnnotation +
		`:[{"message":"careful","policy":"p","binding":"b","expressionIndex":1,"validationActions":["Warn","Audit"]}]]`
	if got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestEverySelectedParameterMustPass(t *testing.T) {
	const params = `
- {kind: ConfigMap, metadata: {name: max, namespace: a, labels: {use: max}}, data: {n: 5}}
- {kind: ConfigMap, metadata: {name: max, namespace: b}, data: {n: 1}}
- {kind: ConfigMap, metadata: {name: all, labels: {use: max}}, data: {n: 3}}`
	spec := creates + "paramKind: {kind: ConfigMap}, variables: [{name: n, expression: int(params.data.n)}], " +
		validates("4 < variables.n")
	for _, c := range []struct {
		ref, namespace string
		want           int
	}{
		{"name: max", "a", 200}, {"name: max", "b", 403}, {"name: max", "c", 403},
		{"name: max, parameterNotFoundAction: Allow", "c", 200},
		{"name: max, namespace: a", "b", 200},
		{"selector: {matchLabels: {use: max}}", "a", 403},
	} {
		call := newCall(t, "POST /containers/create")
		call.Namespace = c.namespace
		if err := mustLoad(t, manifest(spec, denies+", paramRef: {"+c.ref+"}")+params).AdmissionPolicies.Admit(t.Context(),
			call); status(err) != c.want {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}
