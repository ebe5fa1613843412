package audit

import (
	"path/filepath"
	"testing"
	"time"
)

func TestRepeatedCallsAreCountedInTheNextEvent(t *testing.T) {
	log, err := Open(filepath.Join(t.TempDir(), "audit.log"), false)
	if err != nil {
		t.Fatal(err)
	}
	start := time.Now()
	for i, step := range []struct {
		user, target string
		after        time.Duration
		written      bool
		skipped      string
	}{
		{"alice", "one/80", 0, true, ""},
		{"alice", "one/80", time.Second, false, ""},
		{"alice", "one/80", 59 * time.Second, false, ""},
		{"bob", "one/80", time.Second, true, ""},
		{"alice", "two/80", time.Second, true, ""},
		{"alice", "one/443", time.Second, true, ""},
		{"alice", "one/80", time.Minute, true, "2"},
		{"alice", "one/80", 2 * time.Minute, true, ""},
	} {
		e := &Event{User: User{Username: step.user}, Received: Time{start.Add(step.after)}, Annotations: map[string]string{}}
		written, err := log.WriteUnlessRepeated(e, step.target)
		if err != nil || written != step.written || e.Annotations[SkippedKey] != step.skipped {
			t.Errorf("step %d: written %v, annotations %v, error %v", i, written, e.Annotations, err)
		}
	}
}
