package audit

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"
)

func TestRecentEventsAreBoundedForEachNamespace(t *testing.T) {
	log, err := Open(os.DevNull, false)
	if err != nil {
		t.Fatal(err)
	}
	log.Recent = &Recent{Dir: filepath.Join(t.TempDir(), "recent")}
	write := func(namespace, id string) {
		t.Helper()
		e := &Event{Kind: "Event", AuditID: id, ObjectRef: ObjectRef{Namespace: namespace}, StageTime: Time{time.Now()}}
		e.RequestURI = strings.Repeat("x", 64<<10)
		if err := log.Write(e); err != nil {
			t.Fatal(err)
		}
	}
	search := func(namespace string, cursor int64) *Page {
		t.Helper()
		page, err := log.Recent.Search(t.Context(), &Filter{Namespace: namespace}, cursor)
		if err != nil {
			t.Fatal(err)
		}
		return page
	}
	write("quiet.sandbox", "first")
	write("../outside", "odd")
	for i := range 200 {
		write("noisy", strconv.Itoa(i))
	}
	files, err := filepath.Glob(filepath.Join(log.Recent.Dir, "*"))
	if err != nil || len(files) != 4 {
		t.Fatalf("files: %q, %v", files, err)
	}
	for _, file := range files {
		if info, err := os.Stat(file); err != nil || info.Size() > maxRecentFile {
			t.Errorf("%s is too large, or: %v", file, err)
		}
	}
	if page := search("quiet", 0); len(page.Events) != 1 || page.Cut || !page.KeptFrom.IsZero() {
		t.Errorf("the quiet namespace has %d events", len(page.Events))
	}
	page := search("", 0)
	for i, e := range page.Events {
		if want := strconv.Itoa(200 - len(page.Events) + i); e.AuditID != want {
			t.Fatalf("event %d is %s, not %s", i, e.AuditID, want)
		}
	}
	if !page.Cut || len(page.Events) < 60 {
		t.Errorf("got %d events, cut: %v", len(page.Events), page.Cut)
	}
	write("quiet", "next")
	if page := search("", page.Cursor); len(page.Events) != 1 || page.Events[0].AuditID != "next" {
		t.Errorf("%d events follow the cursor", len(page.Events))
	}
}
