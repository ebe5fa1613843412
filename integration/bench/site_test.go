package bench

import (
	"bytes"
	"io"
	"maps"
	"net/http"
	"sync"
	"testing"

	"dockgate/integration/testbed"
)

// users holds the `user add` flags of everyone whom a case may name. All of them pass through RBAC.
var users = map[string][]string{
	"operator": {"--role", "cluster-admin", "--host-wide"},
	"editor":   {"--role", "edit", "--host-wide"},
	"member":   {"--role", "edit", "--namespace", "team"},
	"viewer":   {"--role", "view", "--host-wide"},
}

// colleagues is how many users of each kind share a load, as one alone would pass the limit on a user's request rate.
const colleagues = 4

// gateway is dockgate with those users.
type gateway struct {
	*testbed.Gateway
	clients map[string][]*testbed.Client
}

func newGateway(t testing.TB, options testbed.GatewayOptions) *gateway {
	t.Helper()
	g := &gateway{testbed.NewGateway(t, options), map[string][]*testbed.Client{}}
	for name, flags := range users {
		for range colleagues {
			g.clients[name] = append(g.clients[name], g.AddUser(t, testbed.Name(name), flags...))
		}
	}
	return g
}

// site is a real engine with the objects that the cases use.
type site struct {
	engine    *testbed.Engine
	raw, tls  *testbed.Client // the daemon's own socket and mTLS port
	gateway   *gateway
	memberWeb string // the ID of the namespace's container "web", one of its 20
}

var sharedSite testbed.Shared[site]

func theSite(t testing.TB) *site {
	t.Helper()
	return sharedSite.Get(t, func(t testing.TB) *site {
		pki := testbed.NewPKI(t)
		engine := testbed.NewEngine(t, testbed.EngineOptions{Quiet: true, PKI: pki})
		s := &site{engine: engine, raw: engine.Raw(t), tls: testbed.NewClient(t, "tcp://"+engine.TLSAddr, pki.Client(t, "operator"))}
		s.gateway = newGateway(t, testbed.GatewayOptions{Engine: engine})

		s.raw.Docker(t, "run", "--detach", "--name", "web", "--network", "none", "--env", "MODE=production", "--env", "TOKEN=secret", testbed.Image, "sleep", "1d")
		s.raw.Docker(t, "exec", "web", "truncate", "-s", "128M", "/zeros")
		for range 15 { // these make the list 13 KB
			s.raw.Sleeper(t, "--label", "tier=back")
		}
		member := s.gateway.clients["member"][0]
		member.Command("import", "-", testbed.Image).WithStdin(s.raw.Command("export", s.raw.Docker(t, "create", testbed.Image)).Run(t).Stdout).OK(t)
		s.memberWeb = member.Docker(t, "create", "--name", "web", "--env", "MODE=production", testbed.Image, "true")
		member.Docker(t, "create", "--name", "db", "--env", "MODE=production", testbed.Image, "true")
		for range 18 {
			member.Docker(t, "create", testbed.Image, "true")
		}
		return s
	})
}

// staticDaemon asks the real engine once for each URL, and from then on repeats that reply from
// memory. So the headers and bodies are the daemon's own, and next to no CPU goes on making them.
func staticDaemon(engine *testbed.Client) http.Handler {
	type reply struct {
		status int
		header http.Header
		body   []byte
	}
	record := func(r *http.Request) (*reply, error) {
		request, err := http.NewRequest(r.Method, engine.URL(r.RequestURI), nil)
		if err != nil {
			return nil, err
		}
		response, err := engine.HTTP.Do(request)
		if err != nil {
			return nil, err
		}
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		return &reply{response.StatusCode, response.Header, body}, err
	}
	var replies sync.Map
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		key := r.Method + r.RequestURI
		get, known := replies.Load(key)
		if !known {
			get, _ = replies.LoadOrStore(key, sync.OnceValues(func() (*reply, error) { return record(r) }))
		}
		recorded, err := get.(func() (*reply, error))()
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadGateway)
			return
		}
		maps.Copy(w.Header(), recorded.header)
		w.WriteHeader(recorded.status)
		if len(recorded.body) < 1<<20 {
			_, _ = w.Write(recorded.body) // the load checks every reply
			return
		}
		// Without WriteTo, Copy sends chunks of 32 KiB, as the daemon does for an archive.
		_, _ = io.Copy(struct{ io.Writer }{w}, struct{ io.Reader }{bytes.NewReader(recorded.body)})
	})
}
