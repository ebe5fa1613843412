package audit

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"dockgate/authz"
	"dockgate/engine"
	"dockgate/tls"
)

func parsed(t testing.TB, method, target, body string) *Call {
	t.Helper()
	r := httptest.NewRequest(method, target, strings.NewReader(body))
	if body != "" {
		r.Header.Set("Content-Type", "application/json")
	}
	request, err := engine.Parse(r)
	if err != nil {
		t.Fatal(err)
	}
	return &Call{Call: &authz.Call{Request: request, Checker: &authz.Checker{}}, HTTP: r, Caller: &tls.Identity{User: "alice", Serial: "0A"}}
}

func line(t testing.TB, c *Call) string {
	t.Helper()
	data, err := json.Marshal(c.Event("", ResponseComplete))
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func TestEventsHoldNoSecrets(t *testing.T) {
	q := url.QueryEscape
	exec := func(words string) string { return `{"Env":["A=hunter2"],"Cmd":[` + words + `]}` }
	for name, c := range map[string]struct{ target, body, message, keeps string }{
		"build argument":    {"/build?t=app&buildargs=" + q(`{"K":"hunter2"}`), "", "K is hunter2", "t=app"},
		"build label":       {"/build?labels=" + q(`{"K":"hunter2"}`), "", "no", "labels=REDACTED"},
		"remote context":    {"/build?remote=" + q("https://me:hunter2@git.example/r.git"), "", `"https://me:hunter2@git.example/r.git"`, "git.example"},
		"@ in the password": {"/build?remote=" + q("https://me:a@hunter2@git.example/r"), "", "no", "git.example"},
		"no scheme":         {"/build?remote=" + q("me:hunter2@git.example/r"), "", "no", "git.example"},
		"signed URL":        {"/images/create?fromSrc=" + q("https://s3.example/a.tar?sig=hunter2"), "", "get https://s3.example/a.tar?sig=hunter2", "a.tar"},
		"commit change":     {"/commit?container=web&changes=" + q("ENV K hunter2"), "", "ENV K hunter2", "container=web"},
		"container":         {"/containers/create?name=web", `{"Image":"a","Env":["K=hunter2"]}`, "K=hunter2 is not allowed", "K=REDACTED is not allowed"},
		"quoted value":      {"/containers/create", `{"Image":"a","Env":["K=\"hunter2\n"]}`, `bad "\"hunter2\n"`, "bad"},
		"service":           {"/services/create", `{"TaskTemplate":{"ContainerSpec":{"Image":"a","Env":["K=hunter2"]}}}`, "hunter2", "services"},
		"plugin setting":    {"/plugins/p/set", `["K=hunter2"]`, "hunter2", "plugins"},
		"login":             {"/auth", `{"username":"me","password":"hunter2"}`, "no", "login"},
		"exec environment":  {"/containers/web/exec", exec(`"ls","-l"`), "no", `"command":["ls","-l"]`},
		"exec flag":         {"/containers/web/exec", exec(`"db","--password","hunter2","--api-key=hunter2","drop"`), "no", `"drop"`},
		"exec script":       {"/containers/web/exec", exec(`"sh","-c","PGPASSWORD=hunter2 psql; curl -H 'Authorization: Bearer hunter2' pg://u:hunter2@db"`), "no", "psql; curl"},
	} {
		call := parsed(t, http.MethodPost, c.target, c.body)
		call.Refused, call.Err = true, &engine.Error{Status: http.StatusForbidden, Message: c.message}
		call.Annotations = map[string]string{"policy/note": c.message}
		if got := line(t, call); strings.Contains(got, "hunter2") || !strings.Contains(got, c.keeps) {
			t.Errorf("%s: want %q and no secret in %s", name, c.keeps, got)
		}
	}
}

func TestEverydayTextIsLeftAlone(t *testing.T) {
	for _, text := range []string{
		"busybox:1.36@sha256:" + strings.Repeat("a", 64),
		"localhost:5000/team/app:1@sha256:" + strings.Repeat("a", 64),
		`User "a@b.c" cannot get path "/info"`,
		"https://example.com/@scope/name",
		"git@example.com:team/app.git",
	} {
		if got := safeText(text, maxText); got != text {
			t.Errorf("%q became %q", text, got)
		}
	}
}

func TestAClientCannotMakeAnEventLarge(t *testing.T) {
	long := strings.Repeat("é", 100_000)
	call := parsed(t, http.MethodPost, "/containers/"+long[:engine.MaxName]+"/exec?path="+long, `{"Cmd":["`+long+`"`+strings.Repeat(`,""`, 100_000)+`]}`)
	call.HTTP.Header.Set("User-Agent", long)
	if size := len(line(t, call)); size > 16<<10 {
		t.Errorf("the event has %d bytes", size)
	}
}

// FuzzEvent checks that a client's text stays inside its own event, which reads back.
func FuzzEvent(f *testing.F) {
	f.Add("https://me:pw@host/?a=b\n{\"kind\":\"Event\"}\n\xff --password x")
	f.Fuzz(func(t *testing.T, text string) {
		words, err := json.Marshal([]string{text, text})
		check(t, err)
		call := parsed(t, http.MethodPost, "/containers/web/exec?path="+url.QueryEscape(text), `{"Env":`+string(words)+`,"Cmd":`+string(words)+`}`)
		call.Refused, call.Err = true, &engine.Error{Status: http.StatusForbidden, Message: text}
		out := &disk{room: 1 << 20}
		check(t, logTo(t, out).Write(call.Event("", ResponseComplete)))
		if events, skipped := readAll(out); len(events) != 1 || skipped != 0 {
			t.Errorf("%d events and %d other lines", len(events), skipped)
		}
		readAll(strings.NewReader(text))
	})
}
