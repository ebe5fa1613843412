package proxy

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/time/rate"

	"dockgate/engine"
	"dockgate/proxy/audit"
	"dockgate/proxy/login"
	"dockgate/proxy/login/wire"
)

const (
	// A login takes two calls, and a whole office or a fleet of runners may share one address.
	loginRate  = 10 // calls a second, from each address
	loginBurst = 200
	// loginAddresses is how many addresses are remembered.
	loginAddresses = 4096
	// loginsAtOnce bounds the calls that are being read or served, from one address and from all.
	loginsAtOnceEach, loginsAtOnce = 32, 256
	// loginTime is for all of one call. Its body has the time of a header.
	loginTime = 45 * time.Second
)

// loginLimits bounds the calls before authentication, for which no user pays. When they are at their
// limit, the oldest of the address that has the most gives way, so slow calls cannot keep users out.
type loginLimits struct {
	mu        sync.Mutex
	addresses *lru.Cache[netip.Prefix, *loginAddress]
	calls     []*loginCall // the oldest first
}

type loginAddress struct {
	rate *rate.Limiter
	open int
}

type loginCall struct {
	from    *loginAddress
	giveWay func()
}

var errLoginLimit = engine.Errorf(http.StatusTooManyRequests, "too many requests: the gateway is at its limit of logins; try again later")

// enter counts a call, and returns the function that ends it, or nil if its address is at a limit.
// giveWay is called if a later call takes its place, and must not block.
func (l *loginLimits) enter(from netip.Prefix, giveWay func()) (leave func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.addresses == nil {
		l.addresses, _ = lru.New[netip.Prefix, *loginAddress](loginAddresses) // only a size below one fails
	}
	address, known := l.addresses.Get(from)
	if !known {
		address = &loginAddress{rate: rate.NewLimiter(loginRate, loginBurst)}
		l.addresses.Add(from, address)
	}
	if address.open == loginsAtOnceEach || !address.rate.Allow() {
		return nil
	}
	call := &loginCall{address, giveWay}
	l.calls = append(l.calls, call)
	address.open++
	if len(l.calls) > loginsAtOnce {
		surplus := slices.MaxFunc(l.calls, func(a, b *loginCall) int { return a.from.open - b.from.open })
		l.remove(surplus)
		surplus.giveWay()
	}
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.remove(call)
	}
}

func (l *loginLimits) remove(call *loginCall) {
	if i := slices.Index(l.calls, call); i >= 0 {
		l.calls = slices.Delete(l.calls, i, i+1)
		call.from.open--
	}
}

// isLogin is true only on the TLS listener: other callers have no use for a certificate.
func (x *exchange) isLogin() bool {
	return x.r.URL.Path == wire.Path && x.conn.secure != nil && x.gateway.Logins != nil
}

// serveLogin takes the place of every stage. The connection serves this one call.
func (g *Gateway) serveLogin(x *exchange) error {
	x.conn.atLogin.Store(true)
	x.w.Header().Set("Connection", "close")
	x.w.Header().Set("Cache-Control", "no-store")
	_ = x.conn.SetWriteDeadline(time.Now().Add(loginTime + anonymousReply)) // deadlines fail only on a closed connection
	ctx, cancel := context.WithTimeout(x.ctx, loginTime)
	defer cancel()
	leave := g.loginLimits.enter(prefixOf(x.conn.RemoteAddr()), cancel)
	if leave == nil {
		return x.retryLater(errLoginLimit)
	}
	defer leave()
	body, err := g.readLogin(ctx, x)
	if err != nil {
		return err
	}
	x.login = &login.Call{Method: x.r.Method, Body: body, Chain: x.r.TLS.PeerCertificates, Audit: func() error {
		if g.Audit == nil {
			return nil
		}
		event := x.describe(nil).Event("", audit.RequestReceived)
		if err := g.Audit.Write(event); err != nil {
			return unaudited(err)
		}
		g.markStarted(x, event)
		return nil
	}}
	answer, err := g.Logins.Serve(ctx, x.login)
	if err != nil {
		return err
	}
	return json.NewEncoder(x.beginAnswer()).Encode(answer)
}

// readLogin returns the body of a call. It gives up when ctx ends.
func (g *Gateway) readLogin(ctx context.Context, x *exchange) ([]byte, error) {
	if x.r.ContentLength < 0 || x.r.ContentLength > wire.MaxRequest {
		return nil, engine.Errorf(http.StatusRequestEntityTooLarge, "%s takes a body with a Content-Length of at most %d", wire.Path, wire.MaxRequest)
	}
	_ = x.conn.SetReadDeadline(time.Now().Add(g.Limits.Header))
	stop := context.AfterFunc(ctx, func() { _ = x.conn.SetReadDeadline(time.Now()) })
	body, err := io.ReadAll(x.r.Body)
	if !stop() {
		return nil, x.retryLater(errLoginLimit)
	}
	_ = x.conn.SetReadDeadline(time.Time{})
	if err != nil {
		return nil, &engine.Error{Status: http.StatusBadRequest, Message: "the request's body did not arrive", Cause: err}
	}
	return body, nil
}

// describeLogin adds what the service has learnt of a call.
func describeLogin(call *audit.Call, known *login.Call) {
	call.Caller = known.Caller
	call.Right = known.Action
	call.GivenName = known.Name
	call.Namespace = known.Namespace
	call.Annotations = known.Facts
}
