package helper

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"github.com/libp2p/go-yamux/v5"
	"github.com/opencontainers/go-digest"

	"dockgate/engine/daemon"
	"dockgate/internal/journal"
)

// Runner starts helpers on one daemon, and opens streams to them. It is safe for concurrent use.
// It asks no authorizer: its caller has decided that the work may be done.
type Runner struct {
	// Binary is the dockgate program that helpers run. It starts as the running one, and is read at the first job.
	Binary string

	daemon   *daemon.Client
	log      *slog.Logger
	starting journal.Operation[string] // by container name
	layer    func() (digest.Digest, error)
	// connect is [Runner.start], except in tests.
	connect func(*Job, string) (*yamux.Session, error)

	importing sync.Mutex

	mu     sync.Mutex
	shared map[instanceKey]*instance
}

// NewRunner returns a Runner for the daemon behind upstream. It makes no call until the first job.
func NewRunner(upstream http.RoundTripper, work *journal.Journal, log *slog.Logger) *Runner {
	r := &Runner{daemon: &daemon.Client{Transport: upstream}, log: log, Binary: ownBinary, shared: map[instanceKey]*instance{}}
	r.starting = journal.Register(work, "helper-start", r.remove)
	r.layer = sync.OnceValues(func() (digest.Digest, error) { return digestLayer(r.Binary) })
	r.connect = r.start
	return r
}

type instanceKey struct {
	job    *Job
	target string
}

// instance is one helper, from the time that it is asked for.
type instance struct {
	instanceKey
	// linger is how long it stays without a user.
	linger time.Duration

	started chan struct{} // closed once session or err is set
	session *yamux.Session
	err     error
	opening sync.Mutex // keeps the two halves of a Stream next to each other

	// These are guarded by the Runner's mutex.
	users int
	idle  *time.Timer
}

// Call runs one request in a helper of its own, and decodes the result into result, unless that is nil.
func (r *Runner) Call(ctx context.Context, job *Job, target string, request, result any) error {
	helper := r.launch(instanceKey{job, target}, 0)
	stream, err := r.open(ctx, helper, request)
	if err != nil {
		return err
	}
	defer stream.Close()
	return stream.Wait(result)
}

// Open sends a request to the helper that all streams of this job and target share, and starts
// that if it is not running. The caller closes the stream, and so does the end of ctx.
func (r *Runner) Open(ctx context.Context, job *Job, target string, request any) (*Stream, error) {
	return r.open(ctx, r.share(instanceKey{job, target}), request)
}

// launch begins to start a helper that has one user.
func (r *Runner) launch(key instanceKey, linger time.Duration) *instance {
	helper := &instance{instanceKey: key, linger: linger, started: make(chan struct{}), users: 1}
	go func() {
		defer close(helper.started)
		helper.session, helper.err = r.connect(key.job, key.target)
	}()
	return helper
}

// share adds a user to the shared helper. It replaces one that has ended, as all do when the daemon restarts.
func (r *Runner) share(key instanceKey) *instance {
	r.mu.Lock()
	defer r.mu.Unlock()
	helper := r.shared[key]
	if helper == nil || helper.ended() {
		r.shared[key] = r.launch(key, key.job.Idle)
		return r.shared[key]
	}
	helper.users++
	return helper
}

func (i *instance) ended() bool {
	select {
	case <-i.started:
		return i.err != nil || i.session.IsClosed()
	default:
		return false
	}
}

// release takes a user away. The last one starts the idle time.
func (r *Runner) release(helper *instance) {
	r.mu.Lock()
	defer r.mu.Unlock()
	helper.users--
	if helper.users > 0 {
		return
	}
	if helper.idle != nil {
		helper.idle.Stop()
	}
	helper.idle = time.AfterFunc(helper.linger, func() { r.endIfUnused(helper) })
}

func (r *Runner) endIfUnused(helper *instance) {
	<-helper.started
	r.mu.Lock()
	unused := helper.users == 0
	if unused && r.shared[helper.instanceKey] == helper {
		delete(r.shared, helper.instanceKey)
	}
	r.mu.Unlock()
	if unused && helper.err == nil {
		_ = helper.session.Close() // it reports nothing
	}
}

// open takes over one use of helper, which ends with the stream or the failure.
func (r *Runner) open(ctx context.Context, helper *instance, request any) (*Stream, error) {
	stream, err := helper.openStream(ctx)
	if err != nil {
		r.release(helper)
		return nil, err
	}
	ctx, stream.cancel = context.WithCancel(ctx)
	context.AfterFunc(ctx, func() {
		_ = stream.Close()
		r.release(helper)
	})
	if err := json.NewEncoder(stream.control).Encode(request); err != nil {
		return nil, errors.Join(err, stream.Close())
	}
	return stream, nil
}

func (i *instance) openStream(ctx context.Context) (*Stream, error) {
	select {
	case <-i.started:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if i.err != nil {
		return nil, i.err
	}
	// Giving up between the two would pair all later halves wrongly. They fail only with the session.
	whole := context.WithoutCancel(ctx)
	i.opening.Lock()
	defer i.opening.Unlock()
	control, err := i.session.OpenStream(whole)
	if err != nil {
		return nil, errors.Join(err, i.session.Close())
	}
	data, err := i.session.OpenStream(whole)
	if err != nil {
		return nil, errors.Join(err, i.session.Close())
	}
	return &Stream{control: control, data: data}, nil
}
