package engine

import (
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/docker/docker/api/types/registry"
)

var (
	daemonRoute     = regexp.MustCompile(`router\.New(\w+)Route\("([^"]+)", \w+\.(\w+)`)
	daemonParameter = regexp.MustCompile(`(Form\[|Form\.Get\(|Query\(\)\.Get\(|FormValue\(|\(r, )"([^"]+)"`)
	pathVariable    = regexp.MustCompile(`\{[^}]*\}`)
)

// daemonSource is the folder of the daemon's module, whose types the parser uses.
func daemonSource(t *testing.T) string {
	dir, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "github.com/docker/docker").Output()
	if err != nil {
		t.Fatal(err)
	}
	return strings.TrimSpace(string(dir))
}

// daemonFunctions maps the name of each function of the daemon's routers to its text.
func daemonFunctions(t *testing.T) map[string]string {
	files, _ := filepath.Glob(filepath.Join(daemonSource(t), "api/server/router/*/*.go"))
	functions := map[string]string{}
	for _, file := range files {
		text, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		parsed, err := parser.ParseFile(token.NewFileSet(), file, text, 0)
		if err != nil {
			t.Fatal(err)
		}
		for _, declaration := range parsed.Decls {
			if function, ok := declaration.(*ast.FuncDecl); ok {
				functions[function.Name.Name] += string(text[function.Pos()-1 : function.End()-1])
			}
		}
	}
	return functions
}

func TestEveryParameterThatTheDaemonReadsIsInItsRow(t *testing.T) {
	functions := daemonFunctions(t)
	functions["postBuild"] += functions["newImageBuildOptions"]
	functions["getServiceLogs"] += functions["swarmLogs"]
	functions["getTaskLogs"] += functions["swarmLogs"]
	checked := 0
	for _, call := range daemonRoute.FindAllStringSubmatch(functions["initRoutes"], -1) {
		route, _ := Match(strings.ToUpper(call[1]), pathVariable.ReplaceAllString(call[2], "x"), nil)
		for _, read := range daemonParameter.FindAllStringSubmatch(functions[call[3]], -1) {
			if route.Path == "/images/{*}/get" && read[2] == "names" {
				continue // the handler is shared, and takes the name in the path first
			}
			if isList, known := route.parameters[read[2]]; !known || read[1] == "Form[" && !isList {
				t.Errorf("%s lacks %s\"%s\"", route.Endpoint, read[1], read[2])
			}
			checked++
		}
	}
	if checked < 150 {
		t.Errorf("found only %d parameters in the daemon's source", checked)
	}
}

func TestOnlyWhatAnEngineReadsIsForwarded(t *testing.T) {
	for _, c := range []struct{ target, body, wantTarget, wantBody, unjudged string }{
		{"/containers/a/stop?t=1&signal=%39", "", "/containers/a/stop?t=1&signal=%39", "", ""},
		{"/containers/a/stop?t=1&t=2", `{"t":1}`, "/containers/a/stop?t=1", "", ""},
		{"/build?t=a&t=b&q=&q=1", "", "/build?q=&t=a&t=b", "", ""},
		{"/images/create?fromImage=&fromImage=a&fromSrc=-", "", "/images/create?fromImage=&fromSrc=-", "", ""},
		{"/images/create?fromImage=a&fromSrc=b&authconfig=", "", "/images/create?fromImage=a", "", "fromSrc"},
		{"/containers/prune?next=1&other=0", "", "/containers/prune", "", "next"},
		{"/v1.99/containers/prune?next=1&other=0", "", "/v1.99/containers/prune?next=1", "", "?next"},
		{"/containers/create?Cmd=a&Cmd=b&Name=c", `{"name":"c","Cmd":["a","b"]}`, "/containers/create", `{"Cmd":["a","b"]}`, ""},
		{"/containers/create", `{"Privileged":true,"HostConfig":{"Next":false}}`, "/containers/create", `{"HostConfig":{}}`, ""},
		{"/containers/create", `{"HostConfig":{"Next":1,"id":2}}`, "/containers/create", `{"HostConfig":{"Next":1,"id":2}}`, "HostConfig.Next HostConfig.id"},
		{"/networks/create", `{"enableIPv6":true, "EnableIPv6": true}`, "/networks/create", `{"enableIPv6":true}`, ""},
		{"/secrets/a/update?version=1", `{"version":1,"Data":"c2VjcmV0"}`, "/secrets/a/update?version=1", `{"Data":"c2VjcmV0"}`, ""},
	} {
		r, err := post(c.target, jsonType, c.body, false)
		if err != nil {
			t.Errorf("%s %s: %v", c.target, c.body, err)
			continue
		}
		target, body := sent(t, r)
		unjudged := strings.Join(append(r.Unknown, r.LeftOut...), " ")
		if target != c.wantTarget || body != c.wantBody || unjudged != c.unjudged {
			t.Errorf("%s %s: sent as %s %s, with %q unknown", c.target, c.body, target, body, unjudged)
		}
	}
}

func TestWhatAnEngineObeysIsNotDroppedSilently(t *testing.T) {
	for _, c := range [][3]string{
		{"/containers/a/kill", formType, "signal=HUP"},
		{"/containers/create", jsonType, `{"Memory":1000,"HostConfig":{}}`},
		{"/containers/create", jsonType, `{"Binds":["a:/b"],"HostConfig":null}`},
	} {
		if got := outcome(post(c[0], c[1], c[2], false)); got != "400" {
			t.Errorf("%s: got %s", c, got)
		}
	}
	push, err := post("/images/a/push", jsonType, `{"username":"u","password":"p","tag":"1"}`, false)
	if err != nil {
		t.Fatal(err)
	}
	login, err := registry.DecodeAuthConfig(push.Header.Get(registry.AuthHeader))
	if err != nil || login.Username != "u" || login.Password != "p" {
		t.Errorf("the login became %v: %v", login, err)
	}
}
