package images

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sync/semaphore"

	"dockgate/engine"
	"dockgate/engine/daemon"
	"dockgate/internal/journal"
)

// oneSlot is a daemon with the classic store that downloads one layer at a time.
type oneSlot struct{ slot *semaphore.Weighted }

func (d oneSlot) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.URL.Path == "/info" {
		return engine.NewReply(http.StatusOK, struct{}{})
	}
	// The image's name says how the registry sends its one layer.
	var seconds, rate int
	name := r.URL.Query().Get("fromImage")
	_, _ = fmt.Sscanf(name, "for%d-at%d", &seconds, &rate)
	progress, out := io.Pipe()
	context.AfterFunc(r.Context(), func() { out.CloseWithError(r.Context().Err()) })
	go func() {
		defer func() { out.CloseWithError(r.Context().Err()) }()
		_, _ = fmt.Fprintf(out, `{"id":%q,"status":"Waiting"}`+"\n", name)
		if d.slot.Acquire(r.Context(), 1) != nil {
			return
		}
		defer d.slot.Release(1)
		if rate == 0 { // no answer, and so no way to cancel
			time.Sleep(time.Duration(seconds) * time.Second)
			return
		}
		for i := 0; i < seconds && r.Context().Err() == nil; i++ {
			_, _ = fmt.Fprintf(out, `{"id":%q,"status":"Downloading","progressDetail":{"current":%d}}`+"\n", name, (i+1)*rate<<10)
			time.Sleep(time.Second)
		}
	}()
	return &http.Response{StatusCode: http.StatusOK, Body: progress}, nil
}

func TestTheWaitForASlotIsBoundedAndEveryPullEnds(t *testing.T) {
	for name, c := range map[string]struct {
		first, second string
		secondUser    string
		within        time.Duration
		refusal       string
	}{
		"behind a slow pull":            {"for600-at20", "for1-at9000", "bob", 5 * time.Second, ""},
		"behind a fast and short one":   {"for70-at9000", "for1-at9000", "bob", 12 * time.Second, ""},
		"behind a fast and endless one": {"for3000-at9000", "for1-at9000", "bob", maxPatience + 5*time.Second, ""},
		"behind one's own":              {"for600-at20", "for1-at9000", "alice", 600 * time.Second, ""},
		"two that are slow":             {"for600-at20", "for601-at20", "bob", 2 * time.Hour, ""},
		"behind a stalled registry":     {"for600-at0", "for1-at9000", "bob", maxWait + 5*time.Second, "stalled registry"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				client := &daemon.Client{Transport: oneSlot{semaphore.NewWeighted(1)}}
				store := NewStore(client, client, nil, journal.New(t.TempDir()))
				var first sync.WaitGroup
				first.Go(func() {
					if err := store.PullForHost(t.Context(), c.first, Transfer{User: "alice"}); err != nil && c.refusal == "" {
						t.Errorf("the first pull: %v", err)
					}
				})
				time.Sleep(time.Minute)
				began := time.Now()
				err := store.PullForHost(t.Context(), c.second, Transfer{User: c.secondUser})
				took := time.Since(began)
				if took > c.within || (err != nil) != (c.refusal != "") || !strings.Contains(fmt.Sprint(err), c.refusal) {
					t.Errorf("the second pull took %v: %v", took, err)
				}
				first.Wait()
				time.Sleep(time.Hour) // for what the daemon cannot cancel
			})
		})
	}
}

func TestTheWaitForATagIsBoundedAndSaysWhy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := NewStore(nil, nil, nil, journal.New(t.TempDir()))
		name, _ := Parse("app:1")
		store.holds.tryAcquire(&hold{name: name, purpose: forPush})
		if err := store.Use(t.Context(), "app:2"); err != nil {
			t.Errorf("another tag: %v", err)
		}
		for _, name := range []string{"app:1", "app"} {
			began := time.Now()
			err := store.Use(t.Context(), name)
			if err == nil || !strings.Contains(err.Error(), "another request is pushing app:1") || time.Since(began) != maxWait {
				t.Errorf("%s, after %v: %v", name, time.Since(began), err)
			}
		}
	})
}
