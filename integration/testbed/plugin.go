package testbed

import (
	"encoding/json"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
)

// PluginCall is one message to an authorization plugin. It shares no code with dockgate's own.
type PluginCall struct {
	Phase                                string `json:"-"` // "AuthZReq" or "AuthZRes"
	Raw                                  string `json:"-"`
	User, UserAuthNMethod, RequestMethod string
	RequestURI                           string `json:"RequestUri"`
	RequestBody, ResponseBody            []byte
}

// Plugin is a Docker authorization plugin that daemons and gateways find by its Name.
type Plugin struct {
	Name string

	deny   func(PluginCall) string
	server *http.Server
	mu     sync.Mutex
	calls  []PluginCall
}

// NewPlugin starts a plugin that refuses with what deny returns, and allows if that is empty.
// With a nil deny it allows everything and records nothing.
func NewPlugin(t testing.TB, deny func(PluginCall) string) *Plugin {
	t.Helper()
	Require(t)
	p := &Plugin{Name: Name("plugin"), deny: deny}
	p.Start(t)
	t.Cleanup(p.Stop)
	return p
}

// Start makes a stopped plugin listen again.
func (p *Plugin) Start(t testing.TB) {
	t.Helper()
	Check(t, os.MkdirAll("/run/docker/plugins", 0o700))
	listener, err := net.Listen("unix", "/run/docker/plugins/"+p.Name+".sock")
	Check(t, err)
	server := &http.Server{Handler: http.HandlerFunc(p.serve), ReadHeaderTimeout: Patience}
	go func() { _ = server.Serve(listener) }() // ends with Stop
	p.server = server
}

// Stop closes the socket and every connection.
func (p *Plugin) Stop() { _ = p.server.Close() }

// Calls returns the recorded messages whose URI contains part.
func (p *Plugin) Calls(part string) []PluginCall {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(p.calls), func(c PluginCall) bool { return !strings.Contains(c.RequestURI, part) })
}

func (p *Plugin) serve(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path == "/Plugin.Activate" {
		_, _ = io.WriteString(w, `{"Implements":["authz"]}`)
		return
	}
	raw, _ := io.ReadAll(r.Body) // a part is not valid JSON
	call := PluginCall{Phase: strings.TrimPrefix(r.URL.Path, "/AuthZPlugin."), Raw: string(raw)}
	if err := json.Unmarshal(raw, &call); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	var refusal string
	if p.deny != nil {
		p.mu.Lock()
		p.calls = append(p.calls, call)
		p.mu.Unlock()
		refusal = p.deny(call)
	}
	_ = json.NewEncoder(w).Encode(struct {
		Allow bool
		Msg   string
	}{refusal == "", refusal})
}
