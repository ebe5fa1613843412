package cgroup

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/docker/docker/api/types/container"

	"dockgate/engine"
)

// host is what the daemon says of itself. Only a restart changes it.
type host struct {
	CgroupDriver    driver
	CgroupVersion   string
	ServerVersion   string
	LoggingDriver   string
	SecurityOptions []string
}

// hasCgroups reports whether the daemon obeys a CgroupParent.
func (h host) hasCgroups() bool { return h.CgroupDriver == cgroupfs || h.CgroupDriver == systemd }

// unfit says why no limits can be set on the host, or returns nil.
func (h host) unfit() error {
	if slices.Contains(h.SecurityOptions, "name=rootless") {
		return unfitError("the daemon is rootless")
	}
	if !h.hasCgroups() {
		return unfitError(fmt.Sprintf("the daemon's cgroup driver is %q", h.CgroupDriver))
	}
	return nil
}

type unfitError string

func (e unfitError) Error() string { return string(e) }

func (m *Manager) readHost(ctx context.Context) (h host, err error) {
	err = m.daemon.Info(ctx, &h)
	return h, err
}

// A session is what is known of the host while one helper runs there. A reboot, which loses the
// cgroups that systemd does not keep, ends the helper too, and so all that is known.
type session struct {
	host
	// logging is what the daemon gives a container that chooses nothing.
	logging container.LogConfig
	// err says why there is no helper. Such a session lasts for [failureLasts].
	err error

	// life ends with the session.
	life context.Context
	end  context.CancelFunc
	// applied has an *outcome for each namespace whose limits the helper was given.
	applied sync.Map
}

const (
	// failureLasts keeps a host on which no helper runs from being tried at every create.
	failureLasts = time.Minute
	// callTimeout bounds each piece of work on the host. The first can include the helper's start.
	callTimeout = 3 * time.Minute
)

// lastingRefusals are the answers of a daemon that keeps its /info from the gateway, as by a plugin.
var lastingRefusals = []int{http.StatusUnauthorized, http.StatusForbidden, http.StatusNotFound}

// connect returns the session, and begins one if there is none. With retry, one without a helper
// counts as none. It fails if the daemon gives no answer about itself, unless it never would.
func (m *Manager) connect(retry bool) (*session, error) {
	known := m.session.Load()
	if known != nil && known.life.Err() == nil && (known.err == nil || !retry) {
		return known, nil
	}
	m.connecting.Lock()
	defer m.connecting.Unlock()
	if latest := m.session.Load(); latest != known && latest.life.Err() == nil {
		return latest, nil
	}
	// Everyone waits for this, so it is no one request's work.
	ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
	defer cancel()
	s := &session{}
	s.life, s.end = context.WithCancel(context.Background())
	s.host, s.err = m.readHost(ctx)
	if s.err != nil { // never remembered, as a container made meanwhile stays outside its cgroup for good
		s.end()
		if !slices.Contains(lastingRefusals, engine.AsError(s.err).Status) {
			return nil, s.err
		}
		return s, nil
	}
	var probe sync.WaitGroup
	probe.Go(func() { s.logging = m.readLogging(ctx, s.LoggingDriver) })
	s.err = m.watch(s)
	probe.Wait()
	if s.err != nil {
		time.AfterFunc(failureLasts, s.end)
	}
	m.session.Store(s)
	if s.err == nil && m.Returned != nil {
		m.Returned()
	}
	return s, nil
}

// watch starts the helper, and keeps it for as long as the session lasts.
func (m *Manager) watch(s *session) error {
	if err := s.unfit(); err != nil {
		return err
	}
	stream, err := m.helpers.Open(s.life, Job, string(s.CgroupDriver), request{Operation: opWatch})
	if err != nil {
		return err
	}
	go func() {
		_ = stream.Wait(nil) // it has no result
		s.end()
	}()
	return nil
}

// readLogging takes the driver to have no options if they cannot be read.
func (m *Manager) readLogging(ctx context.Context, name string) container.LogConfig {
	if name == "" {
		return container.LogConfig{}
	}
	logging, err := m.helpers.DefaultLogging(ctx)
	if err != nil {
		return container.LogConfig{Type: name}
	}
	return logging
}

// call has the helper do one operation.
func (m *Manager) call(ctx context.Context, d driver, r request, result any) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	r.Driver = d
	stream, err := m.helpers.Open(ctx, Job, string(d), r)
	if err != nil {
		return err
	}
	defer stream.Close()
	return stream.Wait(result)
}

// reason is what a user may know of a failure to set limits.
func reason(err error) string {
	if unfit, ok := errors.AsType[unfitError](err); ok {
		return string(unfit)
	}
	if failure, ok := errors.AsType[*engine.Error](err); ok && !failure.Relayed {
		return failure.Message
	}
	return "dockgate's log has the cause"
}
