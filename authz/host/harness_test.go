package host_test

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"dockgate/authz"
	"dockgate/authz/host"
	"dockgate/engine"
	"dockgate/engine/daemon"
	"dockgate/proxy/api"
	"dockgate/proxy/sent"
)

// granted allows the questions that it lists as "RESOURCE NAME" or "RESOURCE *", and denies those
// that it lists after a "!".
type granted []string

func (g granted) Authorize(_ context.Context, a authz.Attributes) (authz.Decision, string, error) {
	switch {
	case slices.Contains(g, "!"+spell(a)):
		return authz.Deny, "off limits", nil
	case slices.Contains(g, spell(a)), slices.Contains(g, a.FullResource()+" *"):
		return authz.Allow, "", nil
	}
	return authz.NoOpinion, "", nil
}

func spell(a authz.Attributes) string { return a.FullResource() + " " + a.Name }

// fakeDaemon answers look-ups from objects, by path.
type fakeDaemon struct {
	api     string
	objects map[string]string
	asked   []string
}

func (d *fakeDaemon) RoundTrip(r *http.Request) (*http.Response, error) {
	d.asked = append(d.asked, r.URL.Path)
	body, found := d.objects[r.URL.Path]
	if !found {
		body, found = map[string]string{"/_ping": "", "/info": `{"DefaultRuntime":"runc","LoggingDriver":"json-file"}`}[r.URL.Path]
	}
	reply := &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Api-Version": {"1.51"}}, Body: io.NopCloser(strings.NewReader(body))}
	if d.api != "" {
		reply.Header.Set("Api-Version", d.api)
	}
	if !found {
		reply.StatusCode = http.StatusNotFound
	}
	return reply, nil
}

// newCall parses "METHOD TARGET [BODY]" as a request of alice's.
func newCall(request string, grants authz.Authorizer, d *fakeDaemon) (*authz.Call, error) {
	parts := append(strings.SplitN(request, " ", 3), "")
	r := httptest.NewRequest(parts[0], parts[1], strings.NewReader(parts[2]))
	r.Header.Set("Content-Type", "application/json")
	parsed, err := engine.Parse(r)
	lookups := &daemon.Client{Transport: d}
	checker := &authz.Checker{User: authz.User{Name: "alice"}, Authorizer: grants}
	return &authz.Call{Request: parsed, Checker: checker, Objects: api.DaemonObjects{Lookups: lookups}, Daemon: lookups}, err
}

type outcome struct {
	*authz.Call
	grant *host.Grant
	err   error
}

func check(t testing.TB, request string, grants authz.Authorizer, d *fakeDaemon) (o outcome) {
	t.Helper()
	if o.Call, o.err = newCall(request, grants, d); o.err != nil {
		t.Fatalf("%s: %v", request, o.err)
	}
	o.grant, o.err = host.Check(t.Context(), o.Call, nil)
	return o
}

func (o outcome) refused() (questions []string) {
	for _, answer := range o.Answers() {
		if !answer.Allowed() {
			questions = append(questions, spell(answer.Attributes))
		}
	}
	return slices.Sorted(slices.Values(questions))
}

// sent is the request that the daemon would get.
func (o outcome) sent(ctx context.Context) (target string, body []byte, err error) {
	o.Request, err = o.Bind()
	if err != nil {
		return "", nil, err
	}
	if _, creates := o.Body.(*engine.ContainerCreate); creates {
		call := &api.Call{Call: *o.Call, Grant: o.grant}
		if err := call.CompleteCreate(ctx, &api.Plan{Request: o.Request}, sent.Record{}, nil); err != nil {
			return "", nil, err
		}
	}
	out, err := o.HTTP(ctx)
	if err == nil && out.Body != nil {
		body, err = io.ReadAll(out.Body)
	}
	return o.URL().Path, body, err
}

// needs shows that a request takes exactly the grants in list, which are separated by commas:
// it is refused for those, and admitted with them.
func needs(t *testing.T, request string, objects map[string]string, list string) {
	t.Helper()
	var want granted
	if list != "" {
		want = slices.Sorted(strings.SplitSeq(list, ", "))
	}
	without := check(t, request, granted{}, &fakeDaemon{objects: objects})
	if got := without.refused(); !slices.Equal(got, want) || (without.err != nil) != (list != "") {
		t.Errorf("%s\nlacks %q, want %q\n%v", request, got, want, without.err)
	} else if list != "" && engine.AsError(without.err).Status != http.StatusForbidden {
		t.Errorf("%s\nis no 403: %v", request, without.err)
	}
	if with := check(t, request, want, &fakeDaemon{objects: objects}); with.err != nil {
		t.Errorf("%s\nis refused with %q: %v", request, want, with.err)
	}
}

func wantError(t *testing.T, err error, status int, text string) {
	t.Helper()
	if err == nil || engine.AsError(err).Status != status || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want %d with %q", err, status, text)
	}
}

func create(hostConfig string) string {
	return `POST /containers/create {"Image":"app","HostConfig":{` + hostConfig + `}}`
}
