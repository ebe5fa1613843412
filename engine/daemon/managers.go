package daemon

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"time"

	"dockgate/engine"
)

const (
	// checkEvery is how long a manager's health is taken on trust.
	checkEvery = time.Second
	// checkTimeout is how long a manager may take to name its Swarm.
	checkTimeout = 4 * time.Second
)

// Managers reaches several managers of one Swarm. Every call goes to the first, the primary node,
// unless its context came from [AnyManager]; those go to the first manager that is healthy.
type Managers struct{ list []*manager }

// NewManagers takes addresses as [Connect] does.
func NewManagers(addresses []string, certDir string) (*Managers, error) {
	var m Managers
	for i, address := range addresses {
		transport, err := Connect(address, certDir)
		if err != nil {
			return nil, err
		}
		if slices.Contains(addresses[:i], address) {
			return nil, fmt.Errorf("%s is listed twice", address)
		}
		m.list = append(m.list, &manager{address: address, transport: transport})
	}
	return &m, nil
}

// RoundTrip implements [http.RoundTripper]. A write goes to another manager only if nothing of it was sent.
func (m *Managers) RoundTrip(r *http.Request) (reply *http.Response, err error) {
	primary := m.list[0]
	if !forAnyManager(r.Context()) {
		reply, err = primary.transport.RoundTrip(r)
		if errors.Is(err, ErrUnreachable) {
			err = primaryIsDown(err)
		}
		return reply, err
	}
	for untried := slices.Clone(m.list); ; {
		next := m.choose(r.Context(), untried)
		if next == nil {
			return nil, err // the primary node is always tried
		}
		untried = slices.DeleteFunc(untried, func(other *manager) bool { return other == next })
		if next == primary {
			reply, err = next.send(r)
		} else {
			reply, err = sendToStandIn(next, r)
		}
		repeatable := errors.Is(err, ErrUnreachable) || r.Method == http.MethodGet || r.Method == http.MethodHead
		if err == nil || !repeatable || r.Context().Err() != nil || errors.Is(err, errNotSwarmNetwork) {
			return reply, err
		}
	}
}

func primaryIsDown(cause error) error {
	return &engine.Error{Status: http.StatusBadGateway, Cause: cause,
		Message: "dockgate cannot reach its primary node, the first of DOCKGATE_UPSTREAM; " +
			"this call concerns that node alone, so no other manager can answer it"}
}

// choose returns the first healthy candidate. With none, as during an election, it returns any
// that is known to be of the Swarm, whose own answer says what is wrong.
func (m *Managers) choose(ctx context.Context, candidates []*manager) *manager {
	for _, candidate := range candidates {
		candidate.refresh() // all of them, so that a stand-in is known before it is needed
	}
	for _, candidate := range candidates {
		if candidate.healthy(ctx) && m.member(candidate) {
			return candidate
		}
	}
	if i := slices.IndexFunc(candidates, m.member); i >= 0 {
		return candidates[i]
	}
	return nil
}

// member reports whether candidate is the primary, or in the Swarm of the first manager that has named one.
func (m *Managers) member(candidate *manager) bool {
	for _, other := range m.list {
		if swarm := other.health().swarm; swarm != "" {
			return candidate == m.list[0] || candidate.health().swarm == swarm
		}
	}
	return candidate == m.list[0]
}

type manager struct {
	address   string
	transport http.RoundTripper

	mu       sync.Mutex
	last     health
	checking chan struct{} // closed when the check under way ends
}

type health struct {
	swarm   string // the last ID that the manager gave
	down    bool
	checked time.Time
}

func (m *manager) health() health {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.last
}

// refresh starts a check if the last is old, and returns the one under way, if any.
func (m *manager) refresh() <-chan struct{} {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.checking == nil && time.Since(m.last.checked) > checkEvery {
		m.checking = make(chan struct{})
		go m.check()
	}
	return m.checking
}

func (m *manager) check() {
	ctx, cancel := context.WithTimeout(context.Background(), checkTimeout)
	defer cancel()
	var swarm struct{ ID string }
	err := (&Client{Transport: m.transport}).Get(ctx, "/swarm", nil, &swarm)
	m.record(err)
	m.mu.Lock()
	defer m.mu.Unlock()
	if err == nil {
		m.last.swarm = swarm.ID
	}
	close(m.checking)
	m.checking = nil
}

func (m *manager) record(err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err != nil && !m.last.down {
		slog.Warn("a Swarm manager is down", "upstream", m.address, "error", err)
	} else if err == nil && m.last.down {
		slog.Info("a Swarm manager is back", "upstream", m.address)
	}
	m.last.down = err != nil
	m.last.checked = time.Now()
}

// healthy waits for a check only of a manager that was up, so one that is down costs no time.
func (m *manager) healthy(ctx context.Context) bool {
	if checking := m.refresh(); checking != nil && !m.health().down {
		select {
		case <-checking:
		case <-ctx.Done():
		}
	}
	return !m.health().down
}

// send gives up on a manager that keeps the call waiting and then fails a check: a machine that
// lost power closes no connections.
func (m *manager) send(r *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithCancel(r.Context()) // lasts as long as the reply is read
	waiting, answered := context.WithCancel(ctx)
	defer answered()
	go func() {
		for tick := time.Tick(2 * checkTimeout); ; {
			select {
			case <-waiting.Done():
				return
			case <-tick:
				if !m.healthy(waiting) && waiting.Err() == nil {
					cancel()
				}
			}
		}
	}()
	reply, err := m.transport.RoundTrip(r.WithContext(ctx))
	if err == nil || r.Context().Err() != nil {
		return reply, err
	}
	if ctx.Err() != nil {
		err = engine.Errorf(http.StatusBadGateway, "the Swarm manager stopped answering; the request may have taken effect")
	}
	m.record(err)
	return nil, err
}
