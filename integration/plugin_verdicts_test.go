package integration

import (
	"encoding/json"
	"net/url"
	"slices"
	"strings"
	"testing"

	"dockgate/integration/testbed"
)

// sitePolicy is written as for a plain daemon: it matches whole names, as users type them.
type sitePolicy struct{ registry, backups, ledger, payroll, secrets, private string }

func (p sitePolicy) deny(c testbed.PluginCall) string {
	if c.User == "" { // the test's own set-up, on the daemon's socket
		return ""
	}
	target, err := url.Parse(c.RequestURI)
	if err != nil {
		return err.Error()
	}
	call := c.RequestMethod + " " + versionPrefix.ReplaceAllString(target.Path, "")
	if c.Phase == "AuthZRes" {
		return p.denyReply(call, c.ResponseBody)
	}
	switch call {
	case "DELETE /volumes/" + p.backups:
		return "backups are kept"
	case "POST /containers/" + p.payroll + "/rename":
		return "payroll keeps its name"
	case "POST /images/create":
		return p.denyImage(target.Query().Get("fromImage"))
	case "POST /containers/create":
		return p.denyCreate(c.RequestBody)
	}
	return ""
}

func (p sitePolicy) denyImage(image string) string {
	if strings.HasPrefix(image, p.registry+"/approved/") {
		return ""
	}
	return "only approved images"
}

func (p sitePolicy) denyCreate(body []byte) string {
	var create struct {
		Image      string
		HostConfig struct {
			Binds  []string
			Mounts []struct{ Type, Source string }
		}
	}
	if err := json.Unmarshal(body, &create); err != nil {
		return err.Error()
	}
	for _, bind := range create.HostConfig.Binds {
		if strings.HasPrefix(bind, p.secrets+":") {
			return "no secrets"
		}
	}
	for _, m := range create.HostConfig.Mounts {
		if m.Type == "bind" && m.Source == p.secrets {
			return "no secrets"
		}
	}
	return p.denyImage(create.Image)
}

func (p sitePolicy) denyReply(call string, body []byte) string {
	var reply struct {
		Name       string
		Volumes    []struct{ Name string }
		HostConfig struct{ Binds []string }
	}
	if !strings.HasPrefix(call, "GET ") || json.Unmarshal(body, &reply) != nil {
		return ""
	}
	if slices.Contains(reply.HostConfig.Binds, p.private+":/x") {
		return "its bind is private"
	}
	if reply.Name == p.ledger || reply.Name == "/"+p.payroll || len(reply.Volumes) == 1 && reply.Volumes[0].Name == p.ledger {
		return "not to be shown"
	}
	return ""
}

func TestAPluginDecidesTheSameHereAsInTheDaemon(t *testing.T) {
	t.Parallel()
	registry, pki := testbed.NewRegistry(t, nil), testbed.NewPKI(t)
	approved := registry.Seed(t, testbed.SharedEngine(t), testbed.Image, "approved/app:1")
	dir := testbed.Files(t, map[string]string{"site/.keep": ""})
	policy := sitePolicy{
		registry: registry.Host, secrets: dir + "/secrets", private: dir + "/site",
		backups: testbed.Name("backups"), ledger: testbed.Name("ledger"), payroll: testbed.Name("payroll"),
	}
	plugin := testbed.NewPlugin(t, policy.deny)
	flags := []string{"--authorization-plugin", plugin.Name}

	engine := testbed.NewEngine(t, testbed.EngineOptions{PKI: pki, Flags: flags})
	gate := testbed.NewGateway(t, testbed.GatewayOptions{Args: flags})
	hostWide, tenant := hostWideEditor(t, gate), newTenant(t, gate, "alice")
	for _, user := range []string{hostWide.Name, tenant.Name} {
		gate.Run(t, "grant", user, "use", "hostpaths", dir)
	}
	// The tenant goes before the host-wide user, whose objects of the same names could hide a wrong mapping.
	places := []struct {
		name   string
		client *testbed.Client
	}{
		{"inside dockerd", testbed.NewClient(t, "tcp://"+engine.TLSAddr, pki.Client(t, "alice"))},
		{"in a namespace", tenant.Client},
		{"host-wide", hostWide},
	}
	other, create := testbed.Name("other"), "create --pull never --network none "
	steps := []struct{ command, denial string }{
		{"pull " + approved, ""},
		{"pull " + registry.Host + "/other/app:1", "only approved images"},
		{create + testbed.Image, "only approved images"},
		{create + "--name " + policy.payroll + " " + approved, ""},
		{create + "--name " + other + " -v " + dir + "/site:/x " + approved, ""},
		{create + "-v " + policy.secrets + ":/x " + approved, "no secrets"},
		{create + "--mount type=bind,dst=/x,src=" + policy.secrets + " " + approved, "no secrets"},
		{"rename " + policy.payroll + " " + testbed.Name("renamed"), "payroll keeps its name"},
		{"container inspect " + policy.payroll, "not to be shown"},
		{"container inspect " + other, "its bind is private"},
		{"rm " + policy.payroll + " " + other, ""},
		{"volume create " + policy.backups, ""},
		{"volume create " + policy.ledger, ""},
		{"volume rm " + policy.backups, "backups are kept"},
		{"volume inspect " + policy.backups, ""},
		{"volume inspect " + policy.ledger, "not to be shown"},
		{"volume ls --filter name=" + policy.ledger, "not to be shown"},
		{"volume rm " + policy.ledger, ""},
	}
	for _, place := range places {
		for _, step := range steps {
			result := place.client.Try(t, strings.Fields(step.command)...)
			denied := strings.Contains(result.Stderr, "authorization denied by plugin "+plugin.Name+": "+step.denial)
			if denied != (step.denial != "") || denied != (result.Code != 0) {
				t.Errorf("%s, docker %s: want the denial %q, got %v", place.name, step.command, step.denial, result)
			}
		}
	}
	gate.Engine.NeverSaw(t, "DELETE", policy.backups)
	wantEmptyBut(t, dir, 1) // a denied bind makes no folder
}

func TestAPluginLearnsTheNamespaceFromTheGatewayAlone(t *testing.T) {
	t.Parallel()
	plugin := testbed.NewPlugin(t, allowAll)
	gate := testbed.NewGateway(t, testbed.GatewayOptions{Args: []string{"--authorization-plugin", plugin.Name}})
	tenant := newTenant(t, gate, "alice")
	for want, client := range map[string]*testbed.Client{tenant.Name: tenant.Client, "": hostWideEditor(t, gate)} {
		name := testbed.Name("marker")
		client.Do(t, "GET", "/volumes/"+name, "", "x-dockgate-namespace: forged")
		calls := plugin.Calls(name)
		if len(calls) == 0 {
			t.Fatal("the plugin was not asked")
		}
		for _, call := range calls {
			var message struct{ RequestHeaders map[string]string }
			testbed.Check(t, json.Unmarshal([]byte(call.Raw), &message))
			if message.RequestHeaders["X-Dockgate-Namespace"] != want || strings.Contains(call.Raw, "forged") {
				t.Errorf("want the namespace %q in %s", want, call.Raw)
			}
		}
	}
}
