//go:build !windows

package audit

import (
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

const (
	// repeatWindow is how long one event stands for the calls that are just like it.
	repeatWindow = time.Minute
	// maxRepeats is how many different calls are remembered. One that is forgotten is recorded again.
	maxRepeats = 4096
)

// repeats remembers the recent events of [Log.WriteUnlessRepeated].
type repeats struct {
	mu     sync.Mutex
	recent *simplelru.LRU[string, *repeat]
}

type repeat struct {
	written time.Time
	skipped int64
}

// WriteUnlessRepeated is Write for a call that a client makes for each of its own connections. It
// skips one if the same caller made a call with the same target a moment ago, and counts it in the
// next such event.
func (l *Log) WriteUnlessRepeated(e *Event, target string) (written bool, err error) {
	call := []string{e.User.Username, e.ObjectRef.FullResource(), target}
	key := strings.Join(slices.Concat(call, e.User.Extra[SerialKey], e.User.Extra[ContainerKey], e.SourceIPs), "\n")
	r := &l.repeats
	r.mu.Lock()
	defer r.mu.Unlock() // no repeat may go ahead before the event that stands for it is written
	if r.recent == nil {
		r.recent, _ = simplelru.NewLRU[string, *repeat](maxRepeats, nil) // it fails only for a size below 1
	}
	last, known := r.recent.Get(key)
	if known && e.Received.Sub(last.written) < repeatWindow {
		last.skipped++
		return false, nil
	}
	if known && last.skipped > 0 {
		e.Annotations[SkippedKey] = strconv.FormatInt(last.skipped, 10)
	}
	if err := l.Write(e); err != nil {
		return false, err
	}
	r.recent.Add(key, &repeat{written: e.Received.Time})
	return true, nil
}
