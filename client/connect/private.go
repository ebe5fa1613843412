package connect

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/gofrs/flock"

	"dockgate/client"
	"dockgate/engine"
	"dockgate/filesync"
	"dockgate/proxy/portforward/wire"
)

// privateSpares is for one job among many on its machine.
const privateSpares = 4

// tunnelPath turns a connection to a [Private] into one of its own to the gateway. So a sandbox
// inside it brings its own files and ports, and gets no credentials.
const tunnelPath = "/dockgate/connect/tunnel"

// Private is a connect for one job, in this process. It has a socket and state of its own, and leaves
// the docker CLI's configuration alone.
type Private struct {
	// Host is the DOCKER_HOST of its socket.
	Host string

	proxy *proxy
	// wake starts the proxy's own work, which a job that never calls Docker does without.
	wake    func()
	closers []func() error
}

// Gateway returns the gateway that the docker CLI's requests end at, also if they go through `dockgate connect`.
func (h Home) Gateway() (client.Endpoint, error) {
	endpoint, err := h.config.Endpoint()
	if s, none := h.readSession(); none == nil && endpoint.Host == hostOf(s.Socket) {
		return s.Gateway, nil
	}
	return endpoint, err
}

// PrivateHost is the DOCKER_HOST of the [Private] with that ID.
func PrivateHost(id string) string { return hostOf(privateSocket(id)) }

// DialThrough returns the way to the gateway through the [Private] with that ID, in another process.
func DialThrough(id string) client.Dial {
	return func(ctx context.Context) (wire.Conn, error) {
		conn, err := dialSocket(ctx, privateSocket(id))
		if errors.Is(err, os.ErrNotExist) || errors.Is(err, syscall.ECONNREFUSED) {
			return nil, engine.Errorf(http.StatusGone, "the sandbox around this one has ended")
		}
		if err != nil {
			return nil, err
		}
		defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
		tunnel, err := wire.Upgrade(conn.(wire.Conn), &url.URL{Path: tunnelPath}, wire.UpgradeHeader())
		if err != nil {
			_ = conn.Close()
		}
		return tunnel, err
	}
}

// StartPrivate serves until [Private.Close]. id is a word that no other has, and dial leads to gateway.
func (h Home) StartPrivate(id string, gateway client.Endpoint, dial client.Dial, log *slog.Logger) (_ *Private, err error) {
	h.clearKilled()
	private := &Private{Host: PrivateHost(id)}
	defer func() {
		if err != nil {
			err = errors.Join(err, private.Close())
		}
	}()
	name := filepath.Join(privateFolder, id)
	dir := filepath.Join(h.dir, name)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("%w; DOCKER_CONFIG chooses another folder", err)
	}
	lock := flock.New(filepath.Join(dir, "lock"))
	private.closers = append(private.closers, func() error { return os.RemoveAll(dir) }, lock.Close)
	if err := lock.Lock(); err != nil {
		return nil, err
	}

	life, end := context.WithCancel(context.Background())
	s := session{Gateway: gateway, Socket: privateSocket(id)}
	p, err := h.openProxy(life, s, dial, name, filesync.Options{Log: log, Trash: filepath.Join(h.dir, "trash")})
	if err != nil {
		end()
		return nil, err
	}
	private.proxy = p
	private.closers = append(private.closers, func() error {
		end()
		p.containers.retire()
		return p.folders.local.Close()
	})
	private.wake = sync.OnceFunc(func() {
		go p.link.keepWarm(life, privateSpares)
		p.tend()
	})

	listener, err := listen(s.Socket)
	if err != nil {
		return nil, err
	}
	server := newServer(private, log)
	private.closers = append(private.closers, func() error {
		_ = listener.Close() // the server may not have it yet
		_ = server.Close()   // it fails only over that listener
		return nil
	})
	go func() { _ = server.Serve(listener) }() // the job sees any failure on its socket
	return private, nil
}

// ServeHTTP implements [http.Handler].
func (p *Private) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	p.wake()
	if r.URL.Path != tunnelPath {
		p.proxy.ServeHTTP(w, r)
	} else if err := p.proxy.tunnel(w, r); err != nil {
		fail(w, r, err)
	}
}

func (p *proxy) tunnel(w http.ResponseWriter, r *http.Request) error {
	server, err := p.link.take(r.Context())
	if err != nil {
		return p.link.unreachable(err)
	}
	defer server.Close()
	defer context.AfterFunc(p.life, func() { _ = server.Close() })()
	conn, _, err := http.NewResponseController(w).Hijack() // the client sends nothing before the reply
	if err != nil {
		return err
	}
	defer conn.Close()
	_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n\r\n") // or the copying fails too
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		send(server, conn)
	}()
	send(conn.(wire.Conn), server)
	<-sent
	return nil
}

// Fetch returns once all that containers have written to binds is here.
func (p *Private) Fetch(ctx context.Context) (err error) {
	f := p.proxy.folders
	if !slices.ContainsFunc(f.local.Status().Binds, func(b filesync.BindStatus) bool { return !b.ReadOnly }) {
		return nil
	}
	if err := f.await(ctx, f.local.Download, nil); err != nil {
		return err
	}
	for _, b := range f.local.Status().Binds {
		if awaitsDownload(b) {
			err = errors.Join(err, fmt.Errorf("%s: %s", b.Path, b.Error))
		}
	}
	return err
}

// Close ends it, and removes its socket and its state. Only the trash stays.
func (p *Private) Close() (err error) {
	for _, closer := range slices.Backward(p.closers) {
		err = errors.Join(err, closer())
	}
	return err
}

// privateFolder holds a folder for each [Private].
const privateFolder = "sandboxes"

// clearKilled removes what those that were killed have left. What it cannot remove does no harm.
func (h Home) clearKilled() {
	const starting = 10 * time.Second // a folder this new may be about to be locked
	entries, _ := os.ReadDir(filepath.Join(h.dir, privateFolder))
	for _, entry := range entries {
		if info, err := entry.Info(); err != nil || time.Since(info.ModTime()) < starting {
			continue
		}
		dir := filepath.Join(h.dir, privateFolder, entry.Name())
		lock := flock.New(filepath.Join(dir, "lock"))
		free, _ := lock.TryLock()
		_ = lock.Close()
		if !free {
			continue
		}
		if listener, err := listen(privateSocket(entry.Name())); err == nil { // this clears away a dead socket, and nothing else
			_ = listener.Close()
		}
		_ = os.RemoveAll(dir)
	}
}
