package proxy

import (
	"fmt"
	"io"
	"strings"
	"testing"

	"dockgate/internal/budget"
)

func (p *peer) post(call, body string) *peer {
	p.send(call, "Content-Type: application/json", fmt.Sprint("Content-Length: ", len(body)))
	_, _ = io.WriteString(p, body)
	return p
}

func TestWhatARequestHoldsCountsAgainstItsUser(t *testing.T) {
	for purpose, open := range map[string]func(*peer) *peer{
		"a connection": func(p *peer) *peer { return p.send("GET /containers/a/logs") },
		"a large header": func(p *peer) *peer {
			return p.send("GET /containers/a/logs", "X: "+strings.Repeat("a", 40<<10))
		},
		"the request's body": func(p *peer) *peer {
			return p.post("GET /containers/a/logs", `{"a":"`+strings.Repeat("a", 3<<10)+`"}`)
		},
	} {
		t.Run(purpose, func(t *testing.T) {
			r := newRig(t, func(l *Limits) { l.Memory, l.Wait = 2<<20, 0 })
			alice := r.listenAs("alice")
			var all []*peer
			answer := "200"
			for answer == "200" && len(all) < 100 {
				all = append(all, open(alice()))
				answer = all[len(all)-1].answer()
			}
			expect(t, "the last", answer, "429 too many requests: "+purpose+" needs")
			if seen := int(r.seen.Load()); seen != len(all)-1 || seen < 2 {
				t.Errorf("the daemon saw %d of %d requests", seen, len(all))
			}
			expect(t, "another user", r.listenAs("bob")().send(ping).answer(), "200")
			for _, p := range all {
				_ = p.Close()
			}
			eventually(t, "all memory is back", func() bool { return r.server.pool.Account("alice").Used(budget.Memory) == 0 })
		})
	}
}

func TestAUsersConnectionsFitInTheirShare(t *testing.T) {
	for _, memory := range []int64{256 << 20, DefaultMemory, 8 << 30} {
		limits := LimitsFor(memory)
		if limits.Streams >= limits.Connections || int64(limits.Connections)*connectionMemory >= limits.Memory/2 {
			t.Errorf("with %d bytes: %+v", memory, limits)
		}
	}
}

func TestCallsThatOnlyWaitLeaveRoomForOthers(t *testing.T) {
	r := newRig(t, func(l *Limits) { l.InFlight = 2 })
	alice := r.listenAs("alice")
	for range 100 {
		alice().send("POST /containers/a/stop")
	}
	eventually(t, "all the stops reach the daemon", func() bool { return r.seen.Load() == 100 })
	expect(t, "a write beside them", alice().send("POST /containers/a/kill").answer(), "200")
}
