package connect

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"time"

	"dockgate/client"
	"dockgate/engine"
	"dockgate/filesync"
)

// The commands reach a running connect on its socket, so none has to signal a process by its ID.
const (
	statusPath     = "/dockgate/connect/status"
	disconnectPath = "/dockgate/connect/disconnect"
)

// Status describes a running connect.
type Status struct {
	PID int `json:"pid"`
	// Host is the DOCKER_HOST of its socket, and Gateway that of the gateway.
	Host      string `json:"host"`
	Gateway   string `json:"gateway"`
	User      string `json:"user"`
	Namespace string `json:"namespace,omitempty"`
	// Offline says why the gateway cannot be reached, and FilesOffline why the mirror cannot.
	Offline      string          `json:"offline,omitempty"`
	FilesOffline string          `json:"filesOffline,omitempty"`
	Ports        []PortStatus    `json:"ports"`
	Files        filesync.Status `json:"files"`
}

// PortStatus is one open local port.
type PortStatus struct {
	Local     netip.AddrPort `json:"local"`
	Container string         `json:"container"`
	Port      string         `json:"port"`
	// Asked is set if the port that was asked for could not be had.
	Asked string `json:"asked,omitempty"`
}

// control answers the commands, and leaves every other request to the proxy.
type control struct {
	*proxy
	self       self
	host       string
	disconnect func()
}

func (c *control) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	switch r.Method + " " + r.URL.Path {
	case "POST " + disconnectPath:
		c.disconnect()
	case "GET " + statusPath:
		_ = json.NewEncoder(w).Encode(c.status()) // nobody is left to tell
	default:
		c.proxy.ServeHTTP(w, r)
	}
}

func (c *control) status() Status {
	status := Status{
		PID: os.Getpid(), Host: c.host, Gateway: c.link.host, User: c.self.User, Namespace: c.self.Namespace,
		Ports: []PortStatus{}, Files: c.folders.local.Status(),
	}
	if _, err := c.link.health(); err != nil {
		status.Offline = err.Error()
	}
	if _, err := c.folders.lastFailure(); err != nil && !status.Files.Connected && len(status.Files.Binds) > 0 {
		status.FilesOffline = err.Error()
	}
	c.containers.each(func(r *record) {
		for _, p := range r.Ports {
			if p.listener == nil {
				continue
			}
			row := PortStatus{Local: netip.AddrPortFrom(c.containers.forwarder.addresses[0], p.Local), Port: p.Target.String()}
			row.Container = cmp.Or(r.Name, r.ID[:12])
			if !p.Asked.IsRandom() && !p.Asked.Covers(engine.PortRange{First: p.Local, Last: p.Local}) {
				row.Asked = p.Asked.String()
			}
			status.Ports = append(status.Ports, row)
		}
	})
	return status
}

// ask sends one request to the running connect.
func (h Home) ask(ctx context.Context, method, path string) ([]byte, error) {
	s, err := h.readSession()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, answerTime)
	defer cancel()
	transport := &http.Transport{
		DialContext:       func(ctx context.Context, _, _ string) (net.Conn, error) { return dialSocket(ctx, s.Socket) },
		DisableKeepAlives: true,
	}
	reply, err := transport.RoundTrip(ownRequest(ctx, method, path)) //nolint:bodyclose // readAll does.
	if err != nil {
		return nil, fmt.Errorf("connect does not answer: `dockgate connect` starts it again, and `dockgate disconnect` puts things back: %w", err)
	}
	return readAll(reply.Body)
}

// Status asks the running connect.
func (h Home) Status(ctx context.Context) (status Status, err error) {
	body, err := h.ask(ctx, http.MethodGet, statusPath)
	if err != nil {
		return status, err
	}
	err = json.Unmarshal(body, &status)
	return status, err
}

const pollTime = 20 * time.Millisecond

// Disconnect ends a running connect, or clears up after one that crashed. Containers keep running.
// It returns [ErrNotConnected] if there was nothing to do.
func (h Home) Disconnect(ctx context.Context) error {
	if _, err := h.ask(ctx, http.MethodPost, disconnectPath); errors.Is(err, ErrNotConnected) {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 2*farewellTime)
	defer cancel()
	lock, err := h.lock()
	for errors.Is(err, errRunning) && ctx.Err() == nil {
		pause(ctx, pollTime)
		lock, err = h.lock()
	}
	if errors.Is(err, errRunning) {
		return errors.New("connect does not end: end its process, and run `dockgate disconnect` again")
	}
	if err != nil {
		return err
	}
	defer lock.Close()
	s, err := h.readSession()
	if errors.Is(err, ErrNotConnected) {
		return nil
	}
	if err != nil {
		return err
	}
	return h.end(s)
}

// Start runs this program in the background with arguments that make it call [Home.Run], and returns once it serves.
// If a connect to the same gateway with the same options runs already, it returns that one's status.
func (h Home) Start(ctx context.Context, options Options, args []string) (Status, error) {
	lock, err := h.lock()
	if errors.Is(err, errRunning) && h.runsAs(options) {
		return h.Status(ctx)
	}
	if err != nil {
		return Status{}, err
	}
	log, err := os.OpenFile(h.LogFile(), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err := errors.Join(err, lock.Close()); err != nil {
		return Status{}, err
	}
	defer log.Close()
	program, err := os.Executable()
	if err != nil {
		return Status{}, err
	}
	child := exec.Command(program, args...)
	child.Stderr = log
	child.SysProcAttr = client.Detached()
	if err := child.Start(); err != nil {
		return Status{}, err
	}
	ended := make(chan error, 1)
	go func() { ended <- child.Wait() }()
	for {
		select {
		case err := <-ended:
			said, _ := os.ReadFile(h.LogFile()) // without it, the exit code must do
			return Status{}, errors.New(cmp.Or(strings.TrimPrefix(string(said), "dockgate: "), fmt.Sprint("connect has ended: ", err)))
		case <-time.After(pollTime):
		}
		if status, err := h.Status(ctx); err == nil {
			return status, nil
		}
	}
}

func (h Home) runsAs(options Options) bool {
	running, unread := h.readSession()
	wanted, err := h.plan(options)
	return unread == nil && err == nil && wanted == running
}
