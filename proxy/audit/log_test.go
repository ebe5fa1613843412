package audit

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"dockgate/authz"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// disk takes only so many bytes, and blocks while it is held.
type disk struct {
	bytes.Buffer
	room int
	held chan struct{}
}

func (d *disk) Close() error { return nil }

func (d *disk) Write(p []byte) (int, error) {
	if d.held != nil {
		<-d.held
	}
	n, _ := d.Buffer.Write(p[:min(len(p), d.room)])
	if d.room -= n; n < len(p) {
		return n, syscall.ENOSPC
	}
	return n, nil
}

func logTo(t testing.TB, out io.WriteCloser) *Log {
	l, err := Open(Stdout, false)
	check(t, err)
	l.out = out
	return l
}

func event(id string) *Event {
	return &Event{Kind: "Event", AuditID: id, Annotations: map[string]string{}}
}

func readAll(r io.Reader) (events []*Event, skipped int) {
	for e, err := range Read(r) {
		if err != nil {
			skipped++
		} else {
			events = append(events, e)
		}
	}
	return events, skipped
}

func TestAnEventGivesBackTheQuestionsThatWereAsked(t *testing.T) {
	call := parsed(t, http.MethodPost, "/containers/create?name=web", `{"Image":"busybox"}`)
	user := authz.User{Name: "alice"}
	own := authz.Attributes{User: user, Namespace: "team", Verb: "create", Resource: "containers", Name: "web"}
	path := authz.Attributes{User: user, Verb: authz.Use, Resource: "hostpaths", Subresource: "readonly", Name: "/srv"}
	call.Record(authz.Answer{Attributes: own, Decision: authz.Allow, Reason: "rule one"})
	call.Record(authz.Answer{Attributes: path, Decision: authz.Allow})
	call.Record(authz.Answer{Attributes: path, Decision: authz.Allow})
	out := &disk{room: 1 << 20}
	check(t, logTo(t, out).Write(call.Event("", RequestReceived)))
	events, _ := readAll(out)
	e := events[0]
	if len(e.Questions) != 2 || e.Refused() || e.Annotations[ReasonKey] != "rule one" || e.Annotations[PrivilegesKey] != "hostpaths/readonly:/srv" {
		t.Fatalf("got %+v", e)
	}
	for i, want := range []authz.Attributes{own, path} {
		if got := e.Questions[i].Attributes(e.User); got.GrantCommand() != want.GrantCommand() {
			t.Errorf("got %+v, want %+v", got, want)
		}
	}
}

func TestAFullDiskCostsOnlyTheLineThatItCut(t *testing.T) {
	out := &disk{room: 20}
	l := logTo(t, out)
	for range 2 {
		if err := l.Write(event("lost")); !errors.Is(err, syscall.ENOSPC) {
			t.Fatalf("got %v", err)
		}
	}
	out.room = 1 << 20
	check(t, l.Write(event("kept")))
	if events, skipped := readAll(out); len(events) != 1 || skipped != 1 || l.Failures() != 2 {
		t.Errorf("%d events, %d bad lines, %d failures", len(events), skipped, l.Failures())
	}
}

func TestALineCutByACrashDoesNotSwallowTheNext(t *testing.T) {
	path := filepath.Join(t.TempDir(), "audit.log")
	check(t, os.WriteFile(path, []byte(`{"kind":"Ev`), 0o600))
	l, err := Open(path, false)
	check(t, err)
	check(t, l.Write(event("kept")))
	data, err := os.ReadFile(path)
	check(t, err)
	if events, skipped := readAll(bytes.NewReader(data)); len(events) != 1 || skipped != 1 {
		t.Errorf("got %s", data)
	}
}

func TestWritesDoNotQueueForEverBehindAStuckOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		out := &disk{room: 1 << 20, held: make(chan struct{})}
		l := logTo(t, out)
		first := make(chan error)
		go func() { first <- l.Write(event("slow")) }()
		synctest.Wait()
		if err := l.Write(event("refused")); !errors.Is(err, errStuck) {
			t.Errorf("got %v", err)
		}
		close(out.held)
		check(t, <-first)
	})
}

func TestAFloodIsCountedAndNotWritten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		out := &disk{room: 8 << 20}
		l := logTo(t, out)
		next := func() *Event { return event("flood") }
		for range floodBurst + 50 {
			check(t, l.WriteOrSkip("noisy", next))
		}
		time.Sleep(time.Second)
		check(t, l.WriteOrSkip("noisy", next))
		if events, _ := readAll(out); len(events) != floodBurst+1 || events[floodBurst].Annotations[SkippedKey] != "50" {
			t.Errorf("%d events, the last with %v", len(events), events[len(events)-1].Annotations)
		}
	})
}

func TestFollowingLosesNothingInARotation(t *testing.T) {
	path := filepath.Join(t.TempDir(), "audit.log")
	l, err := Open(path, false)
	check(t, err)
	source, err := Follow(t.Context(), path)
	check(t, err)
	defer func() { check(t, source.Close()) }()
	lines := bufio.NewScanner(source)
	expect := func(ids ...string) {
		t.Helper()
		var got []string
		for len(got) < len(ids) && lines.Scan() {
			e, err := decode(lines.Bytes(), 0)
			check(t, err)
			got = append(got, e.AuditID)
		}
		if !slices.Equal(got, ids) {
			t.Fatalf("got %q, want %q", got, ids)
		}
	}
	check(t, l.Write(event("before")))
	expect("before")
	check(t, errors.Join(os.Rename(path, path+".1"), os.WriteFile(path, nil, 0o600), l.Write(event("between")), l.Reload(), l.Write(event("after"))))
	expect("between", "after")
	check(t, errors.Join(os.Truncate(path, 0), l.Write(event("cut"))))
	expect("cut")
}

func BenchmarkAuditedWrite(b *testing.B) {
	l, err := Open(os.DevNull, false)
	check(b, err)
	call := parsed(b, http.MethodPost, "/v1.51/containers/create?name=web", `{"Image":"busybox"}`)
	for b.Loop() {
		check(b, l.Write(call.Event("", RequestReceived)))
	}
}
