package connect

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"

	"dockgate/client"
)

// ContextName is the Docker context that connect makes.
const ContextName = "dockgate"

const contextDescription = "dockgate connect"

// Home is connect's folder, inside the docker CLI's. One connect runs for each.
type Home struct {
	config client.Config
	dir    string
}

// FindHome returns the home that belongs to the docker CLI's configuration.
func FindHome() (Home, error) {
	config, err := client.FindConfig()
	return Home{config: config, dir: filepath.Join(string(config), "dockgate")}, err
}

// LogFile is where a connect in the background writes.
func (h Home) LogFile() string { return filepath.Join(h.dir, "connect.log") }

func (h Home) sessionFile() string { return filepath.Join(h.dir, "session.json") }

// session is written before anything is changed, and removed when all is put back. So it outlasts a crash.
type session struct {
	Gateway client.Endpoint `json:"gateway"`
	Socket  string          `json:"socket"`
	Address netip.Addr      `json:"address,omitzero"`
	// Previous is the context that was current.
	Previous string `json:"previous"`
}

// ErrNotConnected says that no connect runs.
var ErrNotConnected = errors.New("not connected; run `dockgate connect`")

func (h Home) readSession() (s session, err error) {
	err = client.ReadJSON(h.sessionFile(), &s)
	if errors.Is(err, fs.ErrNotExist) {
		err = ErrNotConnected
	}
	return s, err
}

var errRunning = errors.New("dockgate connect is already running; `dockgate status` describes it, and `dockgate disconnect` ends it")

// lock makes the folder, and holds it until the lock is closed or the process ends.
func (h Home) lock() (*flock.Flock, error) {
	if err := os.MkdirAll(h.dir, 0o700); err != nil {
		return nil, err
	}
	lock := flock.New(filepath.Join(h.dir, "lock"))
	locked, err := lock.TryLock()
	if err == nil && !locked {
		err = errRunning
	}
	return lock, err
}

// plan decides what a new session uses. Where the docker CLI still points at a connect that has
// crashed, that one's gateway and flags count.
func (h Home) plan(options Options) (s session, err error) {
	crashed, err := h.readSession()
	if err != nil && !errors.Is(err, ErrNotConnected) {
		return s, err
	}
	s.Gateway, err = h.config.Endpoint()
	if err != nil {
		return s, err
	}
	s.Socket = defaultSocket(h.dir)
	if crashed.Socket != "" && s.Gateway.Host == hostOf(crashed.Socket) {
		s = crashed
	}
	if options.Socket != "" {
		s.Socket, err = absoluteSocket(options.Socket)
		if err != nil {
			return s, err
		}
	}
	if s.Gateway.Host == hostOf(s.Socket) {
		return s, fmt.Errorf("%s is connect's own socket: set DOCKER_HOST, or the Docker context, to the gateway", s.Gateway.Host)
	}
	s.Address = cmp.Or(options.Address, s.Address)
	s.Previous, err = h.config.CurrentContext()
	if s.Previous == ContextName {
		s.Previous = crashed.Previous
	}
	if other, missing := h.config.ContextEndpoint(ContextName); missing == nil && other.Host != hostOf(crashed.Socket) {
		return s, fmt.Errorf("a Docker context named %q exists, for %s; connect needs that name", ContextName, other.Host)
	}
	return s, err
}

// begin points the docker CLI at the socket.
func (h Home) begin(s session) error {
	if err := client.WriteJSON(h.sessionFile(), s); err != nil {
		return err
	}
	if err := h.config.WriteContext(ContextName, contextDescription, hostOf(s.Socket)); err != nil {
		return err
	}
	return h.config.UseContext(ContextName)
}

// end undoes begin. A context that the user has chosen since then stays.
func (h Home) end(s session) error {
	current, err := h.config.CurrentContext()
	if err != nil {
		return err
	}
	if _, missing := h.config.ContextEndpoint(s.Previous); missing != nil {
		s.Previous = ""
	}
	if current == ContextName {
		if err := h.config.UseContext(s.Previous); err != nil {
			return err
		}
	}
	if err := h.config.RemoveContext(ContextName); err != nil {
		return err
	}
	if listener, err := listen(s.Socket); err == nil { // this clears away a socket that a crash left, and nothing else
		_ = listener.Close()
	}
	return os.Remove(h.sessionFile())
}
