package proxy

import (
	"net"
	"sync"
	"time"
)

const (
	// keepAliveGrace is how long idle connections stay open once the gateway is told to stop. A client
	// that is at work sends its next request within that time, and the reply tells it to connect anew.
	keepAliveGrace = time.Second
	// longestPause is how long new connections wait for the open requests to end.
	longestPause = 2 * time.Second
	// shortestRound is the least that the gateway serves before such a pause.
	shortestRound = 250 * time.Millisecond
	// drainRounds times Limits.Drain is the end for all requests, however late they began.
	drainRounds = 3
	drainPoll   = 5 * time.Millisecond
)

// drain stops the server at a moment when that cuts no request. Two gateways cannot serve at once, as
// each keeps its locks in memory. So this one serves everybody for as long as a long request keeps it
// alive. Then it stops accepting and finishes the short ones, while new connections wait in the
// listeners' queues for its successor. If one of those requests turns out long, it serves again.
func (s *Server) drain() {
	d := &drain{Server: s, began: time.Now()}
	d.end = d.began.Add(drainRounds * s.gateway.Limits.Drain)
	s.http.Closing.Store(true)
	s.closeIf(func(c *conn) bool { return c.endless.Load() })
	for {
		if d.waitWhile(d.keepsServing, d.end.Add(-longestPause)) {
			time.Sleep(shortestRound) // for the call that follows, as when exec asks for the exit code
		}
		s.listeners.pause()
		d.waitWhile(d.expectsReply, time.Now().Add(longestPause))
		if len(s.find(d.atWork)) == 0 || time.Now().After(d.end) {
			break
		}
		s.listeners.resume()
		time.Sleep(shortestRound)
	}
	s.listeners.close()
	s.closeIf(func(*conn) bool { return true })
}

type drain struct {
	*Server
	began, end time.Time
}

// waitWhile returns once no connection passes the test, or at the deadline.
func (d *drain) waitWhile(passes func(*conn) bool, deadline time.Time) (waited bool) {
	for len(d.find(passes)) > 0 && time.Now().Before(deadline) {
		time.Sleep(drainPoll)
		d.closeIf(func(c *conn) bool { return c.revoked() || d.overdue(c) })
		waited = true
	}
	return waited
}

// atWork reports whether closing the connection would cut a user's request that has an end.
func (d *drain) atWork(c *conn) bool {
	_, busy := c.http.Busy()
	return busy && c.account != nil && !c.endless.Load()
}

func (d *drain) overdue(c *conn) bool {
	since, _ := c.http.Busy()
	return d.atWork(c) && min(time.Since(since), time.Since(d.began)) > d.gateway.Limits.Drain
}

func (d *drain) keepsServing(c *conn) bool {
	since, busy := c.http.Busy()
	if !busy {
		return c.account != nil && time.Since(d.began) < keepAliveGrace
	}
	return d.atWork(c) && (since.Before(d.began) || time.Since(since) > longestPause)
}

func (d *drain) expectsReply(c *conn) bool {
	isNew := !c.http.Used() && time.Since(c.accepted) < longestPause
	return isNew || d.atWork(c)
}

// listeners can stop accepting without closing, so that the kernel queues new connections.
type listeners struct {
	// accepting is held for reading from before an Accept until its connection is known to the
	// server, and for writing during a pause.
	accepting sync.RWMutex

	mu       sync.Mutex
	open     map[net.Listener]struct{}
	deadline time.Time // in the past during a pause
	closed   bool
}

func (ls *listeners) add(l net.Listener) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if ls.open == nil {
		ls.open = map[net.Listener]struct{}{}
	}
	ls.open[l] = struct{}{}
	ls.apply(l)
}

func (ls *listeners) remove(l net.Listener) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	delete(ls.open, l)
}

// apply brings a listener into the state of the others. That fails only for one that is closed already.
func (ls *listeners) apply(l net.Listener) {
	if ls.closed {
		_ = l.Close()
		return
	}
	_ = l.(interface{ SetDeadline(time.Time) error }).SetDeadline(ls.deadline)
}

func (ls *listeners) set(deadline time.Time, closed bool) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	ls.deadline = deadline
	ls.closed = closed
	for l := range ls.open {
		ls.apply(l)
	}
}

// pause returns once no more connections are accepted. Either resume or close follows it.
func (ls *listeners) pause() {
	ls.set(time.Unix(1, 0), false)
	ls.accepting.Lock()
}

func (ls *listeners) resume() {
	ls.set(time.Time{}, false)
	ls.accepting.Unlock()
}

func (ls *listeners) close() {
	ls.set(time.Time{}, true)
	ls.accepting.Unlock()
}
