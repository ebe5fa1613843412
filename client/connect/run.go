package connect

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"dockgate/client"
	"dockgate/engine"
	"dockgate/filesync"
)

// Options are the flags of `dockgate connect`. The zero value has the defaults.
type Options struct {
	Socket string
	// Address is where published ports listen.
	Address netip.Addr
}

// farewellTime is how long the last changes may take to arrive when connect ends.
const farewellTime = 20 * time.Second

// Run serves until ctx ends or [Home.Disconnect] is called, and then puts the docker CLI's context back.
// It calls ready once the CLI can be used.
func (h Home) Run(ctx context.Context, options Options, log *slog.Logger, ready func(Status)) (err error) {
	lock, err := h.lock()
	if err != nil {
		return err
	}
	defer lock.Close()
	s, err := h.plan(options)
	if err != nil {
		return err
	}
	life, end := context.WithCancel(context.Background())
	defer end()
	p, err := h.newProxy(life, s, log)
	if err != nil {
		return err
	}
	defer func() {
		end()
		err = errors.Join(err, p.folders.local.Close())
	}()
	go p.link.keepWarm(life, spareCount)
	self, err := p.greet(ctx)
	if err != nil {
		return err
	}
	p.hostWide = self.Namespace == ""
	if err := p.reconcile(ctx); err != nil {
		log.Warn("cannot list containers", "error", err)
	}
	p.tend()

	listener, err := listen(s.Socket)
	if err != nil {
		return fmt.Errorf("%w; --socket chooses another", err)
	}
	defer listener.Close()
	defer func() { err = errors.Join(err, h.end(s)) }()
	if err := h.begin(s); err != nil {
		return err
	}
	ctx, disconnect := context.WithCancel(ctx)
	defer disconnect()
	control := &control{proxy: p, self: self, host: hostOf(s.Socket), disconnect: disconnect}
	server := newServer(control, log)
	defer server.Close()
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	ready(control.status())
	select {
	case err = <-failed:
	case <-ctx.Done():
	}
	p.farewell()
	return err
}

// tend keeps ports and files in step for as long as the proxy lives.
func (p *proxy) tend() {
	go repeat(p.life, p.followEvents)
	go repeat(p.life, p.listWhenPrompted)
	go repeat(p.life, p.folders.synchronize)
	go repeat(p.life, p.folders.tidy)
}

func newServer(handler http.Handler, log *slog.Logger) *http.Server {
	return &http.Server{
		Handler: handler, ReadHeaderTimeout: answerTime, ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelWarn),
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, connKey{}, conn)
		},
	}
}

// newProxy opens the state that this user has for this gateway.
func (h Home) newProxy(life context.Context, s session, log *slog.Logger) (*proxy, error) {
	dial, err := s.Gateway.Dialer()
	if err != nil {
		return nil, err
	}
	identity, err := s.Gateway.Identity()
	if err != nil {
		return nil, err
	}
	sum := sha256.Sum256([]byte(identity))
	return h.openProxy(life, s, dial, fmt.Sprintf("%x", sum[:8]), filesync.Options{Log: log})
}

// openProxy opens the state in one of the home's folders.
func (h Home) openProxy(life context.Context, s session, dial client.Dial, folder string, files filesync.Options) (*proxy, error) {
	log := files.Log
	addresses, err := localAddresses(s.Address)
	if err != nil {
		return nil, fmt.Errorf("--address: %w", err)
	}
	private, err := filepath.EvalSymlinks(h.dir)
	if err != nil {
		return nil, err
	}
	dir := filepath.Join(private, folder)
	p := &proxy{life: life, log: log, link: newLink(s.Gateway.Host, dial), stale: make(chan struct{}, 1)}
	p.machine, err = machineName(filepath.Join(dir, "machine.json"))
	if err != nil {
		return nil, err
	}
	p.execs, _ = lru.New[string, *record](4096) // only a size below one fails
	p.containers = &containers{
		life: life, log: log, file: filepath.Join(dir, "containers.json"),
		forwarder: &forwarder{link: p.link, log: log, addresses: addresses},
	}
	if err := p.containers.load(); err != nil {
		return nil, err
	}
	p.folders = &folders{
		link: p.link, containers: p.containers, log: log, machine: p.machine, socket: s.Socket, private: private,
		wanted: make(chan struct{}, 1), lastUsed: map[string]time.Time{},
	}
	if s.Gateway.CertDir != "" {
		p.folders.key, err = filepath.Abs(filepath.Join(s.Gateway.CertDir, "key.pem"))
		if err != nil {
			return nil, err
		}
	}
	p.folders.local, err = filesync.Open(filepath.Join(dir, "files"), files)
	return p, err
}

// machineName returns the name of this machine's mirror. It lies beside the state that describes that mirror, and is lost with it.
func machineName(file string) (name string, err error) {
	err = client.ReadJSON(file, &name)
	if !errors.Is(err, fs.ErrNotExist) {
		return name, err
	}
	name = strings.ToLower(rand.Text()[:16])
	return name, client.WriteJSON(file, name)
}

// self is who the gateway takes the user for.
type self struct{ User, Namespace string }

// greet makes sure that the server is a gateway, and one that accepts the user.
func (p *proxy) greet(ctx context.Context) (who self, err error) {
	err = p.link.get(ctx, "/dockgate/whoami", &who)
	switch {
	case err != nil && p.link.host == client.DefaultHost && os.Getenv("DOCKER_HOST") == "":
		err = fmt.Errorf("%w (%s: %w)", client.ErrNoGateway, client.DefaultHost, err)
	case engine.IsNotFound(err):
		err = fmt.Errorf("%s is not a dockgate gateway: run 'dockgate login', source the env.sh of your bundle, or choose its Docker context", p.link.host)
	case err != nil && engine.AsError(err).Status == http.StatusUnauthorized:
		err = fmt.Errorf("%s does not accept your certificate: it may have expired, been revoked or come from another CA", p.link.host)
	}
	return who, err
}

// farewell lets the last changes cross. What does not make it is caught up by the next connect.
func (p *proxy) farewell() {
	ctx, cancel := context.WithTimeout(p.life, farewellTime)
	defer cancel()
	if local := p.folders.local; local.Status().Connected {
		if err := errors.Join(local.Upload(ctx), local.Download(ctx)); err != nil {
			p.log.Warn("some changes are left for the next connect", "error", err)
		}
	}
	p.containers.each((*record).closePorts)
}
