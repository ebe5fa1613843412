package engine

import (
	"encoding/json"
	"io"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func outcome(r *Request, err error) string {
	if err != nil {
		return strconv.Itoa(AsError(err).Status)
	}
	return strings.TrimSpace(string(r.Route.Right) + " " + r.NameInPath())
}

func post(target, contentType, body string, chunked bool) (*Request, error) {
	in := httptest.NewRequest("POST", target, strings.NewReader(body))
	in.Header.Set("Content-Type", contentType)
	if chunked {
		in.ContentLength = -1
	}
	return Parse(in)
}

func sent(t testing.TB, r *Request) (target, body string) {
	t.Helper()
	out, err := r.HTTP(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	var data []byte
	if out.Body != nil {
		data, _ = io.ReadAll(out.Body)
	}
	return out.URL.RequestURI(), string(data)
}

func TestBodiesThatReadTwoWaysAreRefused(t *testing.T) {
	padded := func(size int) string { return `{"Env":["` + strings.Repeat("a", size-12) + `"]}` }
	for body, want := range map[string]string{
		`{"hostconfig":{"privileged":true}}`:                                    "create containers",
		`{"Labels":{"a":"1","A":"2"}}`:                                          "create containers",
		`{"Memory":0,"Binds":null,"HostConfig":{}}`:                             "create containers",
		padded(MaxBody):                                                         "create containers",
		padded(MaxBody + 1):                                                     "413",
		`{"HostConfig":{},"hostconfig":{"Init":true}}`:                          "400",
		`{"HostConfig":{},"hoſtconfig":{"Init":true}}`:                          "400",
		`{"HostConfig":{"NetworkMode":"","Networ\u212aMode":"host"}}`:           "400",
		`{"HostConfig":{"Mounts":[{"Type":"a","type":"b"}]}}`:                   "400",
		`{"Labels":{"a":"1","a":"2"}}`:                                          "400",
		`{"Future":1,"future":2}`:                                               "400",
		`{"Privileged":true}`:                                                   "400",
		`{"maskedpaths":[]}`:                                                    "400",
		`{"Annotations":{"a":""}}`:                                              "400",
		`{"PortBindings":{"80/tcp":[]}}`:                                        "400",
		`{"PortBindings":{ },"LogConfig":{"Type":"","Config":{}}}`:              "create containers",
		`{"Image":"` + strings.Repeat("a", MaxName+1) + `"}`:                    "400",
		`{"Cpuset":"0","HostConfig":{}}`:                                        "400",
		`{}{"HostConfig":{}}`:                                                   "400",
		"{\"Image\":\"\xff\"}":                                                  "400",
		`{"x":` + strings.Repeat("[", 100_000):                                  "400",
		`{"HostConfig":{"Links":["a"` + strings.Repeat(`,"a"`, MaxRefs) + `]}}`: "400",
	} {
		for _, chunked := range []bool{false, true} {
			if got := outcome(post("/containers/create", jsonType, body, chunked)); got != want {
				t.Errorf("%.60s, chunked %v: got %s, want %s", body, chunked, got, want)
			}
		}
	}
}

func TestTheRouteDecidesWhatTheBodyIs(t *testing.T) {
	for _, c := range []struct{ target, contentType, want string }{
		{"/containers/create", "Application/JSON; charset=utf-8", "create containers"},
		{"/containers/create", "text/plain", "400"},
		{"/auth", "", "create system/login"},
		{"/images/a/tag?repo=b", formType, "create images/tag a"},
		{"/images/a/tag?repo=b", "multipart/form-data; boundary=x", "400"},
		{"/images/load", formType, "400"},
		{"/build", "multipart/form-data; boundary=x", "400"},
		{"/build", jsonType, "create builds"},
		{"/build", "text/plain", "create builds"},
		{"/images/a/push", jsonType, "create images/push a"},
	} {
		if got := outcome(post(c.target, c.contentType, "{}", false)); got != c.want {
			t.Errorf("%s as %q: got %s, want %s", c.target, c.contentType, got, c.want)
		}
	}
	start, _ := post("/containers/a/start", jsonType, `{"Privileged":true}`, true)
	if _, body := sent(t, start); body != "" {
		t.Errorf("start passes on the body %s", body)
	}
}

func TestBodiesOfTheGoClientsPassUnchanged(t *testing.T) {
	files, _ := filepath.Glob("testdata/bodies/*.json")
	targets := map[string]string{
		"container-create": "/containers/create", "container-update": "/containers/a/update", "exec-create": "/containers/a/exec",
		"network-create": "/networks/create", "network-connect": "/networks/a/connect", "volume-create": "/volumes/create",
	}
	if len(files) == 0 {
		t.Fatal("no bodies")
	}
	for _, file := range files {
		data, _ := os.ReadFile(file)
		words := strings.Split(strings.TrimSuffix(filepath.Base(file), ".json"), "-")
		r, err := post(targets[words[1]+"-"+words[2]], jsonType, string(data), false)
		if err != nil || r.Unknown != nil {
			t.Fatalf("%s: %v, unknown %v", file, err, r.Unknown)
		}
		r, err = r.Bind()
		if err != nil {
			t.Fatal(err)
		}
		if _, body := sent(t, r); body != string(data) && !strings.HasPrefix(words[0], "dockerpy") {
			t.Errorf("%s is sent as %s", file, body)
		}
	}
}

func TestBindReachesEveryNameAndLosesNothing(t *testing.T) {
	r, err := post("/v1.51/containers/create?name=web", jsonType, `{"image":"app","Env":["A=db"],"Entrypoint":[],"Future":{"On":true},
		"HostConfig":{"Binds":["data:/d:ro","/host:/h","/lone"],"VolumesFrom":["db:ro"],"Links":["db","db:x"],"PidMode":"container:db","IpcMode":"private",
			"NetworkMode":"back","Umask":0,"MaskedPaths":[],"Mounts":[{"Type":"bind","Source":"/b"},{"Type":"volume","Source":"v","Next":1}]},
		"NetworkingConfig":{"EndpointsConfig":{"back":null,"front":{"NetworkID":"id"}}}}`, false)
	if err != nil {
		t.Fatal(err)
	}
	for _, ref := range r.Refs {
		ref.Address = "X" + ref.Typed
	}
	bound, err := r.Bind()
	if err != nil {
		t.Fatal(err)
	}
	if target, body := sent(t, r); strings.Contains(target+body, "X") {
		t.Errorf("the user's request became %s %s", target, body)
	}
	target, body := sent(t, bound)
	if target != "/v1.51/containers/create?name=Xweb" {
		t.Errorf("sent to %s", target)
	}
	for _, want := range []string{
		`"Image":"Xapp"`, `"Env":["A=db"]`, `"Entrypoint":[]`, `"Future":{"On":true}`, `"Binds":["Xdata:/d:ro","/host:/h","/lone"]`, `"VolumesFrom":["Xdb:ro"]`,
		`"Links":["Xdb:db","Xdb:x"]`, `"PidMode":"container:Xdb"`, `"IpcMode":"private"`, `"NetworkMode":"Xback"`, `"MaskedPaths":[]`, `"ReadonlyPaths":null`,
		`"Umask":0`, `"Source":"/b"`, `"Next":1,"Source":"Xv"`, `"Xback":{`, `"Xfront":{`, `"NetworkID":"Xid"`,
	} {
		if !strings.Contains(body, want) {
			t.Errorf("no %s in %s", want, body)
		}
	}
	if diff := cmp.Diff([]string{"Future", "HostConfig.Mounts.1.Next"}, r.Unknown); diff != "" {
		t.Error(diff)
	}
}

func TestCredentialsReachOnlyTheDaemon(t *testing.T) {
	for target, body := range map[string]string{
		"/auth":           `{"username":"u","PASSWORD":"c2VjcmV0","serveraddress":"r"}`,
		"/secrets/create": `{"Name":"n","data":"c2VjcmV0"}`,
		"/swarm/join":     `{"JoinToken":"c2VjcmV0"}`,
		"/swarm/unlock":   `{"UnlockKey":"c2VjcmV0"}`,
		"/swarm/init":     `{"Spec":{"CAConfig":{"SigningCAKey":"c2VjcmV0"}}}`,
	} {
		r, err := post(target, jsonType, body, false)
		if err != nil {
			t.Fatal(err)
		}
		shown, _ := r.Shown()
		judged, _ := json.Marshal(r.Body)
		if _, forwarded := sent(t, r); forwarded != body || strings.Contains(string(shown)+string(judged), "c2VjcmV0") {
			t.Errorf("%s: sent %s, shown %s, judged %s", target, forwarded, shown, judged)
		}
	}
}

// Whatever is accepted must parse again, after its names are replaced, to just those names.
func FuzzParse(f *testing.F) {
	f.Add("/containers/create?name=a", `{"Image":"b","HostConfig":{"Binds":["c:/d"],"Links":["e"]},"x":[1]}`)
	f.Add("/v1.41/networks/a/connect", `{"Container":"b","EndpointConfig":{"NetworkID":"c"}}`)
	f.Add("/services/a/update", `{"TaskTemplate":{"Networks":[{"Target":"b"}],"ContainerSpec":{"Secrets":[{},{"SecretID":"c"}]}}}`)
	f.Add("/images/a:b/push?tag=c", ``)
	f.Add("/containers/a/rename?name=b", ``)
	f.Fuzz(func(t *testing.T, target, body string) {
		parse := func(target, body string) (*Request, error) {
			in := httptest.NewRequest("POST", "/", strings.NewReader(body))
			in.Header.Set("Content-Type", jsonType)
			in.URL.Path, in.URL.RawQuery, _ = strings.Cut(target, "?")
			return Parse(in)
		}
		r, err := parse(target, body)
		if err != nil {
			return
		}
		for i, ref := range r.Refs {
			ref.Address = "bound" + strconv.Itoa(i)
		}
		r, err = r.Bind()
		if err != nil {
			t.Fatal(err)
		}
		data, err := r.encode()
		if err != nil {
			return // an unknown field whose parent was renamed
		}
		again, err := parse(r.URL().Path+"?"+r.URL().RawQuery, string(data))
		if err != nil {
			return // such as names that are longer now
		}
		if again.Route != r.Route {
			t.Fatalf("%s became %s", r.Route.Endpoint, again.Route.Endpoint)
		}
		for _, ref := range again.Refs {
			if !strings.HasPrefix(ref.Typed, "bound") {
				t.Fatalf("%s still names %q in %s", data, ref.Typed, ref.Where)
			}
		}
	})
}
