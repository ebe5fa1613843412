package images

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/docker/docker/api/types/image"

	"dockgate/engine"
	"dockgate/engine/daemon"
)

// jobs is a daemon that holds nothing but notes of pushes. Its list takes a second to arrive.
type jobs struct {
	sync.Mutex
	byTag map[string]image.Summary
}

func (j *jobs) add(repository, signature string) {
	j.Lock()
	defer j.Unlock()
	tag, _ := pushing.Stored(repository + ":1")
	j.byTag[tag] = image.Summary{ID: repository, RepoTags: []string{tag}, Created: time.Now().Unix(), Labels: map[string]string{gatewayLabel: signature}}
}

func (j *jobs) rows() []image.Summary {
	j.Lock()
	defer j.Unlock()
	return slices.SortedFunc(maps.Values(j.byTag), func(a, b image.Summary) int { return strings.Compare(a.ID, b.ID) })
}

func (j *jobs) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.URL.Path == "/images/json" {
		defer time.Sleep(time.Second)
		return engine.NewReply(http.StatusOK, j.rows())
	}
	j.Lock()
	defer j.Unlock()
	tag := strings.TrimSuffix(strings.TrimPrefix(r.URL.Path, "/images/"), "/json")
	row, found := j.byTag[tag]
	if !found {
		return engine.NewReply(http.StatusNotFound, map[string]string{"message": "No such image"})
	} else if r.Method == http.MethodDelete {
		delete(j.byTag, tag)
	}
	return engine.NewReply(http.StatusOK, row)
}

func TestEveryNoteThatIsLeftOverGetsSwept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fakeDaemon := &jobs{byTag: map[string]image.Summary{}}
		client := &daemon.Client{Transport: fakeDaemon}
		store := &Store{Lookups: client, Daemon: client}
		wantLeft := func(when string, after time.Duration, want ...string) {
			t.Helper()
			time.Sleep(after)
			var left []string
			for _, row := range fakeDaemon.rows() {
				left = append(left, row.ID)
			}
			if !slices.Equal(left, want) {
				t.Errorf("%s: %v are left, want %v", when, left, want)
			}
		}
		fakeDaemon.add("anothers", "another gateway")
		store.Recover(t.Context(), "this gateway")
		request, finish := context.WithCancel(t.Context())
		if start := time.Now(); store.Use(request, "busy") != nil || time.Since(start) != time.Second {
			t.Errorf("the first request waited %v, and not for the first sweep", time.Since(start))
		}

		_ = store.orRecover(errors.New("the end of one push failed"))
		synctest.Wait() // that sweep's list is on its way
		fakeDaemon.add("busy", store.signature)
		fakeDaemon.add("idle", store.signature)
		_ = store.orRecover(errors.New("and of two more"))
		wantLeft("while one repository is in use", 5*time.Second, "anothers", "busy")
		finish()
		wantLeft("once it is free", time.Minute, "anothers")
		wantLeft("within the hour", abandoned-2*time.Minute, "anothers")
		wantLeft("after it", betweenSweeps+2*time.Minute)
	})
}
