package asplugin

import (
	"crypto/rand"
	"net/http"
	"sync"

	"dockgate/authz/plugin"
)

const ticketHeader = "X-Dockgate-Lookup"

// Lookups carries the plugin's own reads, which the daemon brings back to it for a verdict. Each has
// a random ticket that is good for that one call, once: other plugins see it too, and may log it.
type Lookups struct {
	Daemon http.RoundTripper

	pending sync.Map // ticket to "METHOD URI"
}

// RoundTrip implements [http.RoundTripper].
func (l *Lookups) RoundTrip(r *http.Request) (*http.Response, error) {
	ticket := rand.Text()
	l.pending.Store(ticket, r.Method+" "+r.URL.RequestURI())
	defer l.pending.Delete(ticket)
	r = r.Clone(r.Context())
	r.Header.Set(ticketHeader, ticket)
	return l.Daemon.RoundTrip(r)
}

func (l *Lookups) redeem(m *plugin.Message) bool {
	return l.pending.CompareAndDelete(m.RequestHeaders[ticketHeader], m.RequestMethod+" "+m.RequestURI)
}
