package daemon

import (
	"crypto/tls"
	"slices"
	"sync"
	"time"
)

const (
	maxIdleConns = 256
	idleTimeout  = 30 * time.Second
)

// pool holds idle connections, the longest idle first.
type pool struct {
	mu    sync.Mutex
	idle  []*link
	sweep *time.Timer
}

// take returns one of the user's connections that is still open and silent, or nil.
func (p *pool) take(user string) *link {
	for l := p.pop(user); l != nil; l = p.pop(user) {
		if l.drained() && l.socket.Quiet() {
			return l
		}
		l.close()
	}
	return nil
}

func (p *pool) pop(user string) *link {
	p.mu.Lock()
	defer p.mu.Unlock()
	for i, l := range slices.Backward(p.idle) {
		if l.user == user {
			p.idle = slices.Delete(p.idle, i, i+1)
			return l
		}
	}
	return nil
}

// drained reports whether nothing was read from the socket beyond the last reply.
func (l *link) drained() bool {
	if _, secure := l.Conn.(*tls.Conn); secure {
		_ = l.SetReadDeadline(time.Unix(1, 0)) // a dead connection fails the next check
		_, _ = l.in.Peek(1)                    // moves anything that TLS holds into the buffer
		_ = l.SetReadDeadline(time.Time{})
	}
	return l.in.Buffered() == 0
}

func (p *pool) put(l *link) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.idle) == maxIdleConns {
		p.idle[0].close()
		p.idle = slices.Delete(p.idle, 0, 1)
	}
	l.socket.Ledger = nil // so that an idle connection does not keep its last request in memory
	l.stale = false
	p.idle = append(p.idle, l)
	if p.sweep == nil {
		p.sweep = time.AfterFunc(idleTimeout, p.closeStale)
	}
}

func (p *pool) closeStale() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idle = slices.DeleteFunc(p.idle, func(l *link) (stale bool) {
		stale = l.stale
		l.stale = true
		if stale {
			l.close()
		}
		return stale
	})
	if len(p.idle) > 0 {
		p.sweep.Reset(idleTimeout)
	} else {
		p.sweep = nil
	}
}
