package helper

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-yamux/v5"
	"github.com/opencontainers/go-digest"

	"dockgate/engine"
	"dockgate/internal/journal"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// inProcess is a Runner whose helpers are goroutines.
type inProcess struct {
	*Runner
	mu       sync.Mutex
	sessions []*yamux.Session
}

func newInProcess(t *testing.T) *inProcess {
	r := &inProcess{Runner: NewRunner(nil, journal.New(t.TempDir()), slog.New(slog.DiscardHandler))}
	r.connect = func(job *Job, _ string) (*yamux.Session, error) {
		near, far := net.Pipe()
		go func() { _ = serve(job, far) }()
		session, err := yamux.Client(near, sessionConfig(), nil)
		r.mu.Lock()
		defer r.mu.Unlock()
		r.sessions = append(r.sessions, session)
		return session, err
	}
	t.Cleanup(func() {
		for _, session := range r.started() {
			_ = session.Close()
		}
	})
	return r
}

func (r *inProcess) started() []*yamux.Session {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.sessions
}

var echo = &Job{Idle: time.Minute, Run: Func(func(_ context.Context, fail string, s *Stream) (int64, error) {
	if fail != "" {
		return 0, errors.New(fail)
	}
	return io.Copy(s, s)
})}

func roundTrip(t *testing.T, r *inProcess, data []byte, writeSize int) {
	t.Helper()
	stream, err := r.Open(t.Context(), echo, "", "")
	check(t, err)
	defer stream.Close()
	go func() {
		_, _ = io.CopyBuffer(stream, struct{ io.Reader }{bytes.NewReader(data)}, make([]byte, writeSize))
		_ = stream.CloseWrite()
	}()
	got, err := io.ReadAll(iotest.HalfReader(stream))
	check(t, err)
	var count int
	check(t, stream.Wait(&count))
	if !bytes.Equal(got, data) || count != len(data) {
		t.Errorf("in writes of %d: sent %d bytes, the helper counted %d, and %d came back", writeSize, len(data), count, len(got))
	}
}

func TestAStalledStreamHoldsUpNoOther(t *testing.T) {
	r := newInProcess(t)
	stalled, err := r.Open(t.Context(), echo, "", "")
	check(t, err)
	_, err = stalled.Write(make([]byte, window*3/2)) // which fills the way back
	check(t, err)
	for _, size := range []int{1, minRecord - recordHeader - 1, minRecord, maxRecord, 3 * maxRecord} {
		data := make([]byte, min(1000*size, 4*window))
		_, _ = rand.Read(data)
		roundTrip(t, r, data, size)
	}
	if n := len(r.started()); n != 1 {
		t.Errorf("%d helpers were started", n)
	}
}

func TestAStalledStreamStaysWithinItsMemory(t *testing.T) {
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	synctest.Test(t, func(t *testing.T) {
		r := newInProcess(t)
		drip := &Job{Run: Func(func(_ context.Context, size int, s *Stream) (any, error) {
			for {
				if _, err := s.Write(make([]byte, size)); err != nil {
					return nil, err
				}
			}
		})}
		roundTrip(t, r, nil, 1)
		for _, size := range []int{1, minRecord, 32 << 10} {
			const streams = 8
			before := heap()
			for range streams {
				_, err := r.Open(t.Context(), drip, "", size)
				check(t, err)
			}
			synctest.Wait()
			if each := (heap() - before) / streams; each > StreamMemory+maxRecord { // both ends are in this process
				t.Errorf("a stream that is full of %d-byte writes takes %d bytes", size, each)
			}
		}
	})
}

func TestClosingAStreamCancelsAHandlerThatIsNotReading(t *testing.T) {
	cancelled := make(chan struct{})
	job := &Job{Idle: time.Minute, Run: Func(func(ctx context.Context, _ any, s *Stream) (any, error) {
		_ = s.CloseWrite()
		<-ctx.Done()
		close(cancelled)
		return nil, nil
	})}
	ctx, cancel := context.WithCancel(t.Context())
	stream, err := newInProcess(t).Open(ctx, job, "", nil)
	check(t, err)
	_, err = io.ReadAll(stream)
	check(t, errors.Join(err, stream.CloseWrite()))
	cancel()
	<-cancelled
}

func TestAHandlersErrorIsNoCleanEnd(t *testing.T) {
	stream, err := newInProcess(t).Open(t.Context(), echo, "", "no luck")
	check(t, err)
	if _, err := io.ReadAll(stream); err == nil {
		t.Error("the stream ended cleanly")
	}
	if failure, ok := errors.AsType[*JobError](stream.Wait(nil)); !ok || failure.Message != "no luck" {
		t.Errorf("got %v", failure)
	}
}

func TestAHelperEndsWhenIdleAndComesBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newInProcess(t)
		held, err := r.Open(t.Context(), echo, "", "")
		check(t, err)
		time.Sleep(3 * echo.Idle)
		check(t, held.Close())
		time.Sleep(echo.Idle - time.Second)
		roundTrip(t, r, []byte("a"), 1)
		time.Sleep(echo.Idle - time.Second)
		if all := r.started(); len(all) != 1 || all[0].IsClosed() {
			t.Fatal("the helper did not last while it was in use")
		}
		time.Sleep(2 * time.Second)
		if !r.started()[0].IsClosed() {
			t.Error("the helper outlived its idle time")
		}
		roundTrip(t, r, []byte("b"), 1)
		check(t, r.started()[1].Close())
		roundTrip(t, r, []byte("c"), 1)
	})
}

// platformDaemon has no images, and reports this architecture.
type platformDaemon string

func (arch platformDaemon) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.URL.Path != "/version" {
		return &http.Response{StatusCode: http.StatusNotFound, Body: http.NoBody}, nil
	}
	body := strings.NewReader(`{"Os": "linux", "Arch": "` + string(arch) + `"}`)
	return &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, ContentLength: -1, Body: io.NopCloser(body)}, nil
}

func TestAnUnfitBinaryGivesAClearError(t *testing.T) {
	refusal := func(r *Runner) string {
		_, err := r.HasConnections(t.Context(), "id")
		return engine.AsError(err).Message
	}
	newRunner := func() *Runner {
		return NewRunner(platformDaemon("s390x"), journal.New(t.TempDir()), slog.New(slog.DiscardHandler))
	}

	foreign := newRunner()
	foreign.layer = func() (digest.Digest, error) { return digest.FromString("static"), nil }
	if got := refusal(foreign); !strings.Contains(got, "the daemon is on linux/s390x") {
		t.Errorf("for another architecture: %s", got)
	}

	dynamic := newRunner()
	dynamic.Binary = "/usr/bin/env"
	if _, err := os.Stat("/etc/ld.so.cache"); err != nil {
		t.Skip("this system may have no dynamic programs")
	}
	if got := refusal(dynamic); !strings.Contains(got, "CGO_ENABLED=0") {
		t.Errorf("for a dynamic binary: %s", got)
	}
}
