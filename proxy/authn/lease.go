package authn

import (
	"net"
	"sync"
	"time"

	"dockgate/tls"
)

// recheck is how long an identity is kept when no reload would announce a change to it.
const recheck = 2 * time.Second

// Lease caches one user's identity until the certificates reload or the identity expires.
// It is the [Authenticator] of a listener that has only that user.
type Lease struct {
	pki     *tls.Server
	resolve func() (*tls.Identity, error)

	mu         sync.Mutex
	id         *tls.Identity
	err        error
	generation any
	until      time.Time
}

// NewLease makes a Lease that calls resolve whenever its identity is out of date.
func NewLease(pki *tls.Server, resolve func() (*tls.Identity, error)) *Lease {
	return &Lease{pki: pki, resolve: resolve}
}

// Identify implements [Authenticator].
func (l *Lease) Identify(net.Conn) (*tls.Identity, error) { return l.Current() }

// Current returns the identity, or the reason that the user has none any more.
func (l *Lease) Current() (*tls.Identity, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now, generation := time.Now(), l.pki.Generation()
	if generation != l.generation || now.After(l.until) {
		l.id, l.err = l.resolve()
		l.generation = generation
		l.until = now.Add(recheck)
		if l.err == nil && !l.id.Expires.IsZero() {
			l.until = l.id.Expires
		}
	}
	return l.id, l.err
}

// Valid implements [Authenticator]: a connection ends when its user's groups or namespace change.
func (l *Lease) Valid(id *tls.Identity) bool {
	current, err := l.Current()
	return err == nil && current.Same(id)
}
