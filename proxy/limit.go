package proxy

import (
	"context"
	"net/http"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"dockgate/engine"
)

// Limits bound what clients can take of the gateway.
type Limits struct {
	// Header is the time for the TLS handshake, and then for each request's header.
	Header time.Duration
	// Body is the time for a JSON body. Uploads and streams have no deadline.
	Body time.Duration
	// Idle is how long a connection is kept between requests.
	Idle time.Duration
	// Drain is how long open requests and streams may go on after a request to stop.
	Drain       time.Duration
	HeaderBytes int
	// Strangers is how many connections from one address may be not yet authenticated.
	Strangers int

	// The rest are for each user.
	Connections, Streams int
	// InFlight is how many other requests are worked on at once. More wait their turn, so that
	// a flood queues behind itself and not in front of other users.
	InFlight int
	// LargeBodies is how many requests with a body above smallBody are held at once. More wait too.
	LargeBodies int
	Rate, Burst int // requests a second, and in one go
}

// DefaultLimits are far above real use: "docker stats" holds a stream for each container.
var DefaultLimits = Limits{
	Header: 10 * time.Second, Body: 30 * time.Second, Idle: 5 * time.Minute, Drain: 25 * time.Second,
	HeaderBytes: 256 << 10, Strangers: 1024,
	Connections: 10_000, Streams: 8_000, InFlight: 128, LargeBodies: 4, Rate: 5_000, Burst: 20_000,
}

// smallBody is several times the JSON of an everyday request.
const smallBody = 16 << 10

// account is what one user has taken.
type account struct {
	rate                                        *rate.Limiter
	connections, streams, inFlight, largeBodies *semaphore.Weighted
}

// accounts has an entry for each user who ever connected, which only an administrator can add to.
type accounts struct{ sync.Map }

func (a *accounts) of(user string, limits Limits) *account {
	found, ok := a.Load(user)
	if !ok {
		found, _ = a.LoadOrStore(user, &account{
			rate:        rate.NewLimiter(rate.Limit(limits.Rate), limits.Burst),
			connections: semaphore.NewWeighted(int64(limits.Connections)),
			streams:     semaphore.NewWeighted(int64(limits.Streams)),
			inFlight:    semaphore.NewWeighted(int64(limits.InFlight)),
			largeBodies: semaphore.NewWeighted(int64(limits.LargeBodies)),
		})
	}
	return found.(*account)
}

func (x *exchange) tooMany(limit int, what string) error {
	x.w.Header().Set("Retry-After", "1")
	return engine.Errorf(http.StatusTooManyRequests, "too many requests: User %q is at the limit of %d %s; try again later", x.caller.User, limit, what)
}

// limit counts the request, and a new connection, against its user.
func (g *Gateway) limit(x *exchange) error {
	if x.conn.caller.Load() == nil && !x.conn.claim(x.caller, g.users.of(x.caller.User, g.Limits)) {
		x.w.Header().Set("Connection", "close")
		return x.tooMany(g.Limits.Connections, "open connections")
	}
	account := x.conn.account
	if !account.rate.Allow() {
		return x.tooMany(g.Limits.Rate, "requests a second")
	}
	return x.holds.await(x.ctx, account.inFlight)
}

// slot is a place that a request has taken among its user's, if any.
type slot struct{ among *semaphore.Weighted }

func (s *slot) await(ctx context.Context, places *semaphore.Weighted) error {
	if err := places.Acquire(ctx, 1); err != nil {
		return &engine.Error{Status: http.StatusServiceUnavailable, Message: "the request was cancelled", Cause: err}
	}
	s.among = places
	return nil
}

func (s *slot) release() {
	if s.among != nil {
		s.among.Release(1)
		s.among = nil
	}
}

// countAsStream moves a request that may stay open for long from the short queue to the user's streams.
func (g *Gateway) countAsStream(x *exchange) error {
	if !x.conn.account.streams.TryAcquire(1) {
		return x.tooMany(g.Limits.Streams, "open streams")
	}
	x.holds.release()
	x.holds.among = x.conn.account.streams
	return nil
}

func (x *exchange) release() {
	x.holds.release()
	x.holdsBody.release()
}
