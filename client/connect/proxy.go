// Package connect is `dockgate connect`: a proxy on the user's machine that makes a remote namespace
// feel like a local Docker. Binds hold the user's own files, and published ports are on their localhost.
//
// It holds no right that the user lacks, and does not trust the server: every local path and port
// number comes from a request on its own socket, and is remembered in its own files.
package connect

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/http/httputil"
	"strconv"

	lru "github.com/hashicorp/golang-lru/v2"

	"dockgate/engine"
	"dockgate/proxy/connectwire"
)

// proxy serves the Engine API on the local socket.
type proxy struct {
	life       context.Context
	log        *slog.Logger
	link       *link
	machine    string
	hostWide   bool
	containers *containers
	folders    *folders
	// execs has the container of each exec that can change local files.
	execs *lru.Cache[string, *record]
	// stale prompts a new list of containers.
	stale chan struct{}
}

// call is one local request.
type call struct {
	*http.Request
	// name is the one in the path.
	name string
}

// handlers has the routes on which connect does more than relay. Each returns the reply for the client.
var handlers = engine.Table(map[string]func(*proxy, call) (*http.Response, error){
	"GET /_ping":                   (*proxy).ping,
	"HEAD /_ping":                  (*proxy).ping,
	"GET /containers/json":         (*proxy).showPorts,
	"GET /containers/{*}/json":     (*proxy).showPorts,
	"POST /containers/create":      (*proxy).create,
	"POST /containers/{*}/start":   (*proxy).start,
	"POST /containers/{*}/restart": (*proxy).start,
	"POST /containers/{*}/stop":    (*proxy).stop,
	"POST /containers/{*}/wait":    (*proxy).wait,
	"POST /containers/{*}/rename":  (*proxy).rename,
	"DELETE /containers/{*}":       (*proxy).stop,
	"POST /containers/{*}/exec":    (*proxy).createExec,
	"HEAD /containers/{*}/archive": (*proxy).readArchive,
	"GET /containers/{*}/archive":  (*proxy).readArchive,
	"PUT /containers/{*}/archive":  (*proxy).writeArchive,
})

// attached has the routes whose stream ends with a process. Each finds that process's container.
var attached = engine.Table(map[string]func(p *proxy, name string) *record{
	"POST /containers/{*}/attach": func(p *proxy, name string) *record { return p.containers.find(name) },
	"POST /exec/{*}/start": func(p *proxy, id string) *record {
		r, _ := p.execs.Get(id)
		return r
	},
})

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func (p *proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	r.Header.Del(connectwire.MachineHeader)
	r.Header.Del(connectwire.BindsHeader)
	r.Header.Del(connectwire.SandboxHeader)
	parsed, err := engine.ParseTarget(r.Method, r.URL)
	if err != nil { // the gateway has the last word on what a request means
		parsed = &engine.Request{Route: &engine.Route{}}
	}
	if parsed.Route.Has(engine.Hijack) || r.Header.Get("Upgrade") != "" {
		if err := p.hijack(w, r, p.endOfProcess(parsed)); err != nil {
			fail(w, r, err)
		}
		return
	}
	relay := &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL.Scheme = "http"
			r.Out.URL.Host = "docker"
			r.Out.URL.RawQuery = r.In.URL.RawQuery
		},
		Transport:    p.link,
		ErrorHandler: fail,
		ErrorLog:     slog.NewLogLogger(p.log.Handler(), slog.LevelDebug),
	}
	if handle := handlers[parsed.Route]; handle != nil {
		relay.Transport = roundTripper(func(r *http.Request) (*http.Response, error) { return handle(p, call{r, parsed.NameInPath()}) })
	}
	if parsed.Route.Has(engine.Upload) {
		// A build reports while its context still arrives.
		_ = http.NewResponseController(w).EnableFullDuplex() // HTTP/1 always allows it
	}
	relay.ServeHTTP(w, r)
}

// fail reports an error in full: the user is the only one who sees it.
func fail(w http.ResponseWriter, _ *http.Request, err error) {
	failure, ok := errors.AsType[*engine.Error](err)
	if !ok {
		failure = &engine.Error{Status: http.StatusInternalServerError, Message: "dockgate connect: " + err.Error()}
	}
	failure.Write(w)
}

// ping saves each docker command a round trip.
func (p *proxy) ping(c call) (*http.Response, error) {
	pong, _ := p.link.health()
	if pong == nil {
		return p.link.RoundTrip(c.Request)
	}
	pong.Del("Date")
	reply := &http.Response{StatusCode: http.StatusOK, Header: pong, Body: http.NoBody}
	if c.Method == http.MethodGet {
		setBody(reply, []byte("OK"))
	}
	return reply, nil
}

func setBody(reply *http.Response, body []byte) {
	reply.Body = io.NopCloser(bytes.NewReader(body))
	reply.ContentLength = int64(len(body))
	reply.Header.Set("Content-Length", strconv.Itoa(len(body)))
}

// createdID returns the ID in the reply to a create, and leaves the reply readable.
func createdID(reply *http.Response) (string, error) {
	body, err := readAll(reply.Body)
	if err != nil {
		return "", err
	}
	setBody(reply, body)
	var created struct{ ID string }
	if json.Unmarshal(body, &created) != nil || !engine.IsFullID(created.ID) {
		return "", engine.Errorf(http.StatusBadGateway, "dockgate connect: the gateway's reply to a create holds no ID")
	}
	return created.ID, nil
}

func succeeded(reply *http.Response, err error) bool {
	return err == nil && reply.StatusCode < http.StatusBadRequest
}
