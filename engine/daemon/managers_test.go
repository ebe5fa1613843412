package daemon

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"dockgate/engine"
)

// fakeManager answers every call with its name, or drops the connection once it has read it.
type fakeManager struct {
	name, swarm string
	server      *httptest.Server
	drops       atomic.Bool
	calls       atomic.Int32
}

func (f *fakeManager) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path == "/swarm" {
		_, _ = fmt.Fprintf(w, `{"ID":%q}`, f.swarm)
		return
	}
	if f.calls.Add(1); f.drops.Load() {
		panic(http.ErrAbortHandler)
	}
	if r.URL.Path == "/networks/local" && r.URL.Query().Get("scope") == "swarm" {
		w.WriteHeader(http.StatusNotFound)
	}
	body, _ := io.ReadAll(r.Body)
	_, _ = io.WriteString(w, f.name+string(body))
}

// threeManagers returns the primary, a manager of another Swarm, and a stand-in, all known to be up.
func threeManagers(t *testing.T) (m *Managers, primary, stranger, standIn *fakeManager) {
	m = &Managers{}
	primary, stranger, standIn = &fakeManager{name: "primary", swarm: "a"}, &fakeManager{name: "stranger", swarm: "b"}, &fakeManager{name: "stand-in", swarm: "a"}
	for _, f := range []*fakeManager{primary, stranger, standIn} {
		f.server = httptest.NewServer(f)
		t.Cleanup(f.server.Close)
		dial := func(context.Context) (net.Conn, error) { return net.Dial("tcp", f.server.Listener.Addr().String()) }
		next := &manager{address: f.name, transport: &Transport{Dial: dial}}
		next.healthy(t.Context())
		m.list = append(m.list, next)
	}
	return m, primary, stranger, standIn
}

// callManagers makes a call as the gateway would, and returns the reply's body or the error.
func callManagers(t *testing.T, m *Managers, endpoint, body string) string {
	method, target, _ := strings.Cut(endpoint, " ")
	in := httptest.NewRequest(method, target, strings.NewReader(body))
	in.Header.Set("Content-Type", "application/json")
	request, err := engine.Parse(in)
	if err != nil {
		t.Fatal(err)
	}
	ctx := t.Context()
	if request.SwarmWide() {
		ctx = AnyManager(ctx)
	}
	out, err := request.HTTP(ctx)
	if err != nil {
		t.Fatal(err)
	}
	reply, err := m.RoundTrip(out)
	if err != nil {
		return err.Error()
	}
	defer func() { _ = reply.Body.Close() }()
	text, _ := io.ReadAll(reply.Body)
	return string(text)
}

func TestOnlySwarmWideCallsLeaveHome(t *testing.T) {
	m, primary, stranger, _ := threeManagers(t)
	if got := callManagers(t, m, "GET /services", ""); got != "primary" {
		t.Errorf("with the primary up: %s", got)
	}
	primary.server.Close()
	const stays = "cannot reach its primary node"
	for _, c := range []struct{ endpoint, body, want string }{
		{"POST /configs/create", `{"Name":"c"}`, `stand-in{"Name":"c"}`},
		{"GET /services", "", "stand-in"},
		{"GET /info", "", "stand-in"},
		{"POST /networks/create", `{"Driver":"overlay"}`, "stand-in"},
		{`GET /networks?filters={"label":["com.docker.stack.namespace=web"]}`, "", "stand-in"},
		{`GET /networks?filters={"scope":["swarm"]}`, "", "stand-in"},
		{"GET /networks/ingress", "", "stand-in"},
		{"DELETE /networks/" + strings.Repeat("x", 25), "", "stand-in"},

		{"GET /containers/json", "", stays},
		{"GET /volumes/data", "", stays},
		{"GET /events", "", stays},
		{"POST /swarm/leave", "", stays},
		{"POST /networks/create", `{"Name":"local"}`, stays},
		{"GET /networks", "", stays},
		{"GET /networks/bridge", "", stays},
		{"GET /networks/local", "", stays},
		{"GET /networks/other?scope=local", "", stays},
		{"DELETE /networks/local", "", stays},
	} {
		if got := callManagers(t, m, c.endpoint, c.body); !strings.Contains(got, c.want) {
			t.Errorf("%s: got %q, want %q", c.endpoint, got, c.want)
		}
	}
	if _, err := (&Client{Transport: m}).Inspect(t.Context(), engine.Network, "ingress"); !strings.Contains(fmt.Sprint(err), stays) {
		t.Errorf("a look-up for a node-local call: %v", err)
	}
	if stranger.calls.Load() > 0 {
		t.Error("a manager of another Swarm was used")
	}
}

func TestAReadIsRepeatedAndAWriteIsNot(t *testing.T) {
	m, primary, _, standIn := threeManagers(t)
	primary.drops.Store(true)
	if got := callManagers(t, m, "DELETE /services/web", ""); !strings.Contains(got, "may have taken effect") || primary.calls.Load() != 1 || standIn.calls.Load() != 0 {
		t.Errorf("got %q after %d and %d calls", got, primary.calls.Load(), standIn.calls.Load())
	}
	m.list[0].record(nil)
	if got := callManagers(t, m, "GET /services", ""); got != "stand-in" {
		t.Errorf("a read got %q", got)
	}
}

// silent is a machine that lost power: it names its Swarm once, and then no call returns.
type silent struct{ gone atomic.Bool }

func (s *silent) RoundTrip(r *http.Request) (*http.Response, error) {
	if !s.gone.Swap(true) {
		return engine.NewReply(http.StatusOK, struct{ ID string }{"a"})
	}
	<-r.Context().Done()
	return nil, r.Context().Err()
}

type answering struct{}

func (answering) RoundTrip(*http.Request) (*http.Response, error) {
	return engine.NewReply(http.StatusOK, struct{ ID string }{"a"})
}

func TestASilentManagerIsGivenUp(t *testing.T) {
	for endpoint, want := range map[string]string{"GET /services": `"ID"`, "DELETE /services/web": "may have taken effect"} {
		synctest.Test(t, func(t *testing.T) {
			m := &Managers{list: []*manager{{transport: &silent{}}, {transport: answering{}}}}
			start := time.Now()
			if got := callManagers(t, m, endpoint, ""); !strings.Contains(got, want) || time.Since(start) > 3*checkTimeout {
				t.Errorf("%s: got %q after %v", endpoint, got, time.Since(start))
			}
			time.Sleep(2 * checkEvery)
			start = time.Now()
			if got := callManagers(t, m, endpoint, ""); !strings.Contains(got, `"ID"`) || time.Since(start) > 0 {
				t.Errorf("%s again: got %q after %v", endpoint, got, time.Since(start))
			}
			time.Sleep(checkTimeout) // for the check that is under way
		})
	}
}
