package integration

import (
	"bytes"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"dockgate/engine"
	"dockgate/integration/testbed"
)

// crashRelay stands between a gateway and an engine, and kills the gateway at a chosen point of its work.
//
// There is a point after each call that changes something, when the engine has carried it out and the
// gateway has not yet heard so. A point after a read would find the engine as the one before did.
// The relay cannot see into a connection that was taken over, such as a build's. So once there is
// one, there is a point before each such call too.
type crashRelay struct {
	socket   string
	underWay atomic.Int64 // calls that change something

	mu       sync.Mutex
	victim   *testbed.Process
	left     int // points before the kill
	hijacked bool
	killedAt string
}

func newCrashRelay(t *testing.T, engine *testbed.Engine) *crashRelay {
	r := &crashRelay{}
	proxy := engine.Relay(t)
	proxy.ModifyResponse = r.answered
	proxy.ErrorHandler = func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) }
	r.socket = testbed.ServeUnix(t, http.HandlerFunc(func(w http.ResponseWriter, call *http.Request) {
		_ = http.NewResponseController(w).EnableFullDuplex() // HTTP/1 supports it
		if changesSomething(call) {
			r.underWay.Add(1)
			defer r.underWay.Add(-1)
			if r.passPoint("before", call) {
				return
			}
		}
		proxy.ServeHTTP(w, call)
	}))
	return r
}

func changesSomething(call *http.Request) bool {
	reads := call.Method == http.MethodGet || call.Method == http.MethodHead || strings.HasSuffix(call.URL.Path, "/wait")
	return !reads && call.Header.Get("Upgrade") == ""
}

// answered holds a reply back until it is whole, as only then has the engine finished.
func (r *crashRelay) answered(reply *http.Response) error {
	if reply.StatusCode == http.StatusSwitchingProtocols {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.hijacked = true
		return nil
	}
	if strings.HasSuffix(reply.Request.URL.Path, "/info") {
		return engine.Rewrite(reply, hideDrivers)
	}
	if !changesSomething(reply.Request) {
		return nil
	}
	body, err := io.ReadAll(reply.Body)
	_ = reply.Body.Close() // it was read to its end
	reply.Body = io.NopCloser(bytes.NewReader(body))
	r.passPoint("after", reply.Request)
	return err
}

// hideDrivers keeps the gateway from starting the helper for cgroups each time that it starts. Those
// calls belong to no request, so they would come at any point.
func hideDrivers(out, info []byte) ([]byte, error) {
	hidden := strings.NewReplacer(`"CgroupDriver":`, `"Hidden":`, `"LoggingDriver":`, `"Hidden":`).Replace(string(info))
	return append(out, hidden...), nil
}

func (r *crashRelay) passPoint(when string, call *http.Request) (killed bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.victim == nil || when == "before" && !r.hijacked {
		return false
	}
	r.left--
	if r.left > 0 {
		return false
	}
	r.victim.Kill()
	r.victim = nil
	r.killedAt = when + " " + call.Method + " " + call.URL.RequestURI()
	return true
}

// killDuring kills the process at the nth point of work. It says where that was, or "" if work has fewer points.
func (r *crashRelay) killDuring(t *testing.T, victim *testbed.Process, n int, work func()) string {
	t.Helper()
	r.mu.Lock()
	r.victim, r.left = victim, n
	r.hijacked, r.killedAt = false, ""
	r.mu.Unlock()
	work()
	testbed.Eventually(t, "the engine to finish", func() bool { return r.underWay.Load() == 0 })
	r.mu.Lock()
	defer r.mu.Unlock()
	r.victim = nil
	return r.killedAt
}
