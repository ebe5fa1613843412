package proxy

import (
	"context"
	"net/http"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"dockgate/engine"
	"dockgate/internal/budget"
)

// Limits bound what clients can take of the gateway.
type Limits struct {
	// Header is the time for the TLS handshake, and then for each request's header.
	Header time.Duration
	// Body is the time for a JSON body. Uploads and streams have no deadline.
	Body time.Duration
	// Idle is how long a connection is kept between requests.
	Idle time.Duration
	// Drain is how long a request may go on once the gateway was told to stop.
	Drain time.Duration
	// Wait is how long a request waits for memory or spool space, and Queue how long for a turn.
	Wait, Queue time.Duration
	HeaderBytes int
	// Unauthenticated is how many connections may have no known caller, from all addresses together.
	Unauthenticated int
	// Memory is how many bytes the connections and requests of all users may hold.
	Memory int64

	// The rest are for each user.
	Connections, Streams int
	// InFlight is how many other requests are worked on at once. More wait their turn.
	InFlight    int
	Rate, Burst int // requests a second, and in one go
}

// DefaultMemory is the size that the gateway stays within unless it is given another.
const DefaultMemory = 512 << 20

// DefaultLimits are those for [DefaultMemory].
var DefaultLimits = LimitsFor(DefaultMemory)

// LimitsFor returns the limits that keep the whole gateway within memory bytes. Users share five
// eighths of that. The rest is for the program, its policy, unauthenticated connections and garbage.
// One user's connections fit in their share with room to work.
func LimitsFor(memory int64) Limits {
	scaled := func(n int64) int { return int(n * memory / DefaultMemory) }
	return Limits{
		Header: 10 * time.Second, Body: 30 * time.Second, Idle: 5 * time.Minute, Drain: 25 * time.Second,
		Wait: 15 * time.Second, Queue: time.Minute,
		HeaderBytes: 256 << 10, Unauthenticated: scaled(1024), Memory: memory / 8 * 5,
		Connections: scaled(2200), Streams: scaled(2000), InFlight: 128, Rate: 5_000, Burst: 20_000,
	}
}

// account is what one user has taken.
type account struct {
	budget            *budget.Account
	rate              *rate.Limiter
	connections       int // guarded by Server.mu
	streams, inFlight *semaphore.Weighted
}

// accountOf keeps an entry for each user who ever connected, which only an administrator can add to.
func (s *Server) accountOf(user string) *account {
	found, ok := s.accounts.Load(user)
	if !ok {
		limits := &s.gateway.Limits
		found, _ = s.accounts.LoadOrStore(user, &account{
			budget:   s.pool.Account(user),
			rate:     rate.NewLimiter(rate.Limit(limits.Rate), limits.Burst),
			streams:  semaphore.NewWeighted(int64(limits.Streams)),
			inFlight: semaphore.NewWeighted(int64(limits.InFlight)),
		})
	}
	return found.(*account)
}

// usage is what one request holds of its user's limits.
type usage struct {
	ledger budget.Ledger
	// place is the user's requests in flight or their streams, once the request is among them.
	place *semaphore.Weighted
	turn  budget.Turn // for the gateway's checks
	body  meteredBody
	// endWrite is set while a sandbox's removal waits for the request.
	endWrite func()
}

func tooMany(user string, limit int, what string) error {
	const format = "too many requests: User %q is at the limit of %d %s; try again later"
	return engine.Errorf(http.StatusTooManyRequests, format, user, limit, what)
}

// limit counts the request against its user, and puts its ledger into its context.
func (g *Gateway) limit(x *exchange) (err error) {
	account := x.conn.account
	if account == nil {
		x.w.Header().Set("Connection", "close")
		return x.retryLater(x.conn.noRoom)
	}
	if !account.rate.Allow() {
		return x.retryLater(tooMany(x.Identity.User, g.Limits.Rate, "requests a second"))
	}
	x.usage.ledger.Open(account.budget)
	x.ctx = budget.NewContext(x.ctx, &x.usage.ledger)
	if !account.inFlight.TryAcquire(1) && !g.awaitPlace(x.ctx, account.inFlight) {
		return x.retryLater(tooMany(x.Identity.User, g.Limits.InFlight, "requests at once"))
	}
	x.usage.place = account.inFlight
	x.usage.turn, err = x.usage.ledger.TakeTurn(x.ctx, budget.Checks, budget.Brief{})
	return err
}

func (g *Gateway) awaitPlace(ctx context.Context, places *semaphore.Weighted) bool {
	ctx, cancel := context.WithTimeout(ctx, g.Limits.Queue)
	defer cancel()
	return places.Acquire(ctx, 1) == nil
}

func (x *exchange) retryLater(refusal error) error {
	x.w.Header().Set("Retry-After", "1")
	return refusal
}

// countForwarded is called once a request has passed its checks. One that may stay open for long
// moves to its user's streams, so that others do not wait behind it.
func (g *Gateway) countForwarded(x *exchange) error {
	x.usage.turn.End()
	if !x.Route.Lasts() {
		return nil
	}
	if err := g.countStream(x); err != nil {
		return err
	}
	x.stand()
	x.conn.endless.Store(x.Route.Endless != nil && x.Route.Endless(x.Request))
	return nil
}

func (g *Gateway) countStream(x *exchange) error {
	streams := x.conn.account.streams
	if !streams.TryAcquire(1) {
		return x.retryLater(tooMany(x.Identity.User, g.Limits.Streams, "open streams"))
	}
	x.usage.place.Release(1)
	x.usage.place = streams
	return nil
}

// release returns all that the request holds.
func (x *exchange) release() {
	x.conn.endless.Store(false)
	x.conn.standing.Store(nil)
	x.usage.turn.End()
	x.usage.ledger.Close()
	if x.usage.endWrite != nil {
		x.usage.endWrite()
	}
	if x.usage.place != nil {
		x.usage.place.Release(1)
	}
}
