package plugin

import (
	"context"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"dockgate/engine"
	"dockgate/engine/daemon"
)

// scripted is a plugin that records its messages and gives one answer to all.
type scripted struct {
	status int
	answer string
	hang   atomic.Bool

	mu          sync.Mutex
	messages    []Message
	connections atomic.Int32
}

func allowing() *scripted { return &scripted{status: 200, answer: `{"Allow":true}`} }

func (s *scripted) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path == "/"+activate {
		_, _ = io.WriteString(w, `{"Implements":["authz"]}`)
		return
	}
	var m Message
	text, _ := io.ReadAll(r.Body)
	_ = json.Unmarshal(text, &m)
	s.mu.Lock()
	s.messages = append(s.messages, m)
	s.mu.Unlock()
	if s.hang.Load() {
		<-r.Context().Done()
		return
	}
	w.WriteHeader(s.status)
	_, _ = io.WriteString(w, s.answer)
}

func (s *scripted) seen() []Message {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.messages
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// shortDir is a folder whose path leaves room for a socket's name.
func shortDir(t testing.TB) string {
	dir, err := os.MkdirTemp("", "p")
	check(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

func (s *scripted) listen(t testing.TB, path string) (stop func()) {
	check(t, os.MkdirAll(filepath.Dir(path), 0o700))
	listener, err := net.Listen("unix", path)
	check(t, err)
	server := &http.Server{Handler: s, ReadHeaderTimeout: time.Minute, ConnContext: func(ctx context.Context, _ net.Conn) context.Context {
		s.connections.Add(1)
		return ctx
	}}
	go func() { _ = server.Serve(listener) }()
	stop = func() { _, _ = server.Close(), listener.Close() }
	t.Cleanup(stop)
	return stop
}

func chainOf(t testing.TB, plugins ...*scripted) Chain {
	var paths []string
	for i, s := range plugins {
		paths = append(paths, filepath.Join(shortDir(t), fmt.Sprintf("p%d.sock", i)))
		s.listen(t, paths[i])
	}
	chain, err := New(paths, nil, nil)
	check(t, err)
	return chain
}

func send(t testing.TB, chain Chain, endpoint, body string, headers ...string) (*Review, error) {
	method, target, _ := strings.Cut(endpoint, " ")
	r := httptest.NewRequest(method, target, strings.NewReader(body))
	r.Header.Set("Content-Type", "application/json")
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	request, err := engine.Parse(r)
	check(t, err)
	return chain.Request(t.Context(), Peer{User: "alice", Method: "TLS"}, request)
}

func ping(t testing.TB, chain Chain) error {
	_, err := send(t, chain, "GET /_ping", "")
	return err
}

func reply(status int, media, body string) *http.Response {
	return &http.Response{StatusCode: status, Header: http.Header{"Content-Type": {media}}, Body: io.NopCloser(strings.NewReader(body))}
}

func TestOutcomesAreInTheDaemonsWords(t *testing.T) {
	const failed = "plugin p1 failed with error: AuthZPlugin.AuthZReq: "
	for _, c := range []struct {
		status     int
		answer     string
		wantStatus int
		want       string
	}{
		{200, `{"Allow":false,"Msg":"no"}`, 403, "authorization denied by plugin p1: no"},
		{200, `{}`, 403, "authorization denied by plugin p1: "},
		{200, `{"Allow":true,"Err":"broken"}`, 500, failed + "broken"},
		{500, `{"Allow":true,"Err":"broken"}`, 500, failed + "broken"},
		{404, "gone\n", 500, failed + "gone"},
		{200, `{"Allow":true`, 500, failed + "its answer is not valid JSON"},
		{200, strings.Repeat(" ", maxAnswer) + `{"Allow":true}`, 500, failed + "its answer is not valid JSON"},
	} {
		first, last := allowing(), allowing()
		err := ping(t, chainOf(t, first, &scripted{status: c.status, answer: c.answer}, last))
		if got := engine.AsError(err); err == nil || got.Status != c.wantStatus || got.Message != c.want {
			t.Errorf("%d %.40s: got %v", c.status, c.answer, err)
		}
		if len(first.seen()) != 1 || len(last.seen()) != 0 {
			t.Errorf("%.40s: the chain did not stop at the second plugin", c.answer)
		}
	}
}

func TestBodiesThatAPluginSees(t *testing.T) {
	const secret = "aHVudGVyMg=="
	for _, c := range []struct{ endpoint, media, body, replyMedia, wantRequest, wantReply string }{
		{"POST /volumes/create", "application/json", `{"Name":"v"}`, "application/json", `{"Name":"v"}`, "reply"},
		{"GET /_ping", "", "", "text/plain; charset=utf-8", "", "reply"},
		{"GET /debug/vars", "", "", "application/octet-stream", "", ""},
		{"PUT /containers/c/archive", "text/plain", secret, "", "", ""},
		{"POST /auth", "application/json", `{"password":"` + secret + `"}`, "application/json", "", ""},
		{"GET /swarm", "", "", "application/json", "", ""},
		{"POST /secrets/create", "application/json", `{"Name":"s","Data":"` + secret + `"}`, "", `{"Name":"s","Labels":null}`, ""},
	} {
		s := allowing()
		review, err := send(t, chainOf(t, s), c.endpoint, c.body, "Content-Type", c.media, "X-Registry-Auth", secret, "X-Registry-Config", secret, "Authorization", secret, "Cookie", secret)
		check(t, err)
		answer := reply(200, c.replyMedia, "reply") //nolint:bodyclose // It is a string.
		check(t, review.Reply(t.Context(), answer))
		if left, _ := io.ReadAll(answer.Body); string(left) != "reply" {
			t.Errorf("%s: the client would get %q", c.endpoint, left)
		}
		last := s.seen()[1]
		if string(last.RequestBody) != c.wantRequest || string(last.ResponseBody) != c.wantReply || strings.Contains(fmt.Sprint(last.RequestHeaders), secret) {
			t.Errorf("%s: the plugin saw %q, %q and %v", c.endpoint, last.RequestBody, last.ResponseBody, last.RequestHeaders)
		}
	}
}

func TestStreamsAreJudgedOnce(t *testing.T) {
	chain := chainOf(t, allowing())
	for _, endpoint := range []string{"GET /events", "POST /containers/c/attach", "GET /containers/c/logs"} {
		if review, err := send(t, chain, endpoint, ""); review != nil || err != nil {
			t.Errorf("%s: got %v, %v", endpoint, review, err)
		}
	}
}

func TestAVetoOnTheReplySparesTheDaemonsErrors(t *testing.T) {
	for status, wantVeto := range map[int]bool{200: true, 404: false} {
		review, err := send(t, chainOf(t, allowing()), "GET /volumes/v", "")
		check(t, err)
		review.plugins = chainOf(t, &scripted{status: 200, answer: `{"Msg":"hidden"}`})
		if err := review.Reply(t.Context(), reply(status, "application/json", "{}")); (err != nil) != wantVeto { //nolint:bodyclose // It is a string.
			t.Errorf("%d: got %v", status, err)
		}
	}
}

func TestAPluginsOwnIdentitySkipsOnlyIt(t *testing.T) {
	own, other := &scripted{status: 200, answer: `{}`}, allowing()
	chain := chainOf(t, own, other)
	chain[0].Identity = "alice"
	check(t, ping(t, chain))
	if len(own.seen()) != 0 || len(other.seen()) != 1 || len(chain) != 2 || chain[0].Identity != "alice" {
		t.Errorf("asked %d and %d times", len(own.seen()), len(other.seen()))
	}
}

func TestConnectionsAreKeptAndARestartIsSurvived(t *testing.T) {
	s, path := allowing(), filepath.Join(shortDir(t), "p.sock")
	chain, err := New([]string{path}, nil, nil)
	check(t, err)
	for round := int32(1); round <= 2; round++ {
		if err := ping(t, chain); err == nil || !strings.Contains(err.Error(), "plugin p failed with error") {
			t.Fatalf("while down: %v", err)
		}
		stop := s.listen(t, path)
		for range 5 {
			check(t, ping(t, chain))
		}
		if got := s.connections.Load(); got != round {
			t.Errorf("%d connections after round %d", got, round)
		}
		stop()
	}
}

func TestAStalledPluginHoldsOneCallAtATime(t *testing.T) {
	s := allowing()
	chain := chainOf(t, s)
	check(t, ping(t, chain))
	s.hang.Store(true)
	chain[0].Timeout = 20 * time.Millisecond
	for range maxTimeouts {
		if err := ping(t, chain); err == nil || !strings.Contains(err.Error(), "no answer within 20ms") {
			t.Fatal(err)
		}
	}
	chain[0].probing.Store(true) // another call is waiting
	if err := ping(t, chain); err == nil || !strings.Contains(err.Error(), "stopped answering") {
		t.Fatal(err)
	}
	chain[0].probing.Store(false)
	s.hang.Store(false)
	chain[0].Timeout = time.Minute
	check(t, ping(t, chain))
	chain[0].probing.Store(true)
	check(t, ping(t, chain))
}

type daemonFunc func(*http.Request) *http.Response

func (f daemonFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r), nil }

func TestDiscovery(t *testing.T) {
	oldSockets, oldSpecs := socketDir, specDirs
	t.Cleanup(func() { socketDir, specDirs = oldSockets, oldSpecs })
	socketDir, specDirs = shortDir(t), []string{shortDir(t)}
	s := allowing()
	for _, path := range []string{"flat.sock", "nested/nested.sock", "0123/inner.sock"} {
		s.listen(t, filepath.Join(socketDir, path))
	}
	plain, secure := httptest.NewServer(s), httptest.NewTLSServer(s)
	defer plain.Close()
	defer secure.Close()
	for name, text := range map[string]string{
		"ca.pem":         string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: secure.Certificate().Raw})),
		"saved.spec":     "\uFEFFunix://" + socketDir + "/flat.sock\r\n",
		"tcp.spec":       "tcp://" + plain.Listener.Addr().String(),
		"verified.json":  fmt.Sprintf(`{"Name":"x","Addr":%q,"TLSConfig":{"CAFile":%q}}`, secure.URL, specDirs[0]+"/ca.pem"),
		"untrusted.spec": secure.URL,
		"bare.spec":      "localhost",
		"broken.json":    "{",
	} {
		check(t, os.WriteFile(filepath.Join(specDirs[0], name), []byte(text), 0o600))
	}
	daemon := &daemon.Client{Transport: daemonFunc(func(r *http.Request) *http.Response {
		if r.URL.Path != "/plugins/vendor/managed:1/json" {
			return reply(404, "application/json", "{}")
		}
		return reply(200, "application/json", `{"Id":"0123","Config":{"Interface":{"Socket":"inner.sock"}}}`)
	})}
	for name, want := range map[string]string{
		"flat": "", "nested": "", "saved": "", "tcp": "", "verified": "", "vendor/managed:1": "", specDirs[0] + "/tcp.spec": "",
		"untrusted": "certificate", "bare": "bare.spec: the address must be", "broken": "broken.json: ", "absent": `no plugin "absent"`,
	} {
		chain, err := New([]string{name}, nil, daemon)
		check(t, err)
		if err := ping(t, chain); (err == nil) != (want == "") || !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %q", name, err, want)
		}
	}
}

func TestTheListIsMergedAndChecked(t *testing.T) {
	chain, err := New([]string{"a", "b", "a"}, []Config{{Name: "c"}, {Name: "a", Identity: "plugin:a"}}, nil)
	check(t, err)
	if fmt.Sprint(chain) != "[a b c]" || chain[0].Identity != "plugin:a" || chain[1].Timeout != defaultTimeout {
		t.Errorf("got %v", chain)
	}
	_, err = New(nil, []Config{{}, {Name: "../x"}, {Name: "a", Timeout: -1}, {Name: "a"}}, nil)
	for _, field := range []string{"plugins[0].name", "plugins[1].name", "plugins[2].timeout", "plugins[3].name"} {
		if !strings.Contains(fmt.Sprint(err), field) {
			t.Errorf("%s is not blamed in: %v", field, err)
		}
	}
}
