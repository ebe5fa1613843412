package drafts

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/moby/sys/atomicwriter"
)

func TestOnlyAbandonedDraftsGo(t *testing.T) {
	dir := t.TempDir()
	began := time.Now().Add(-time.Minute)
	for _, name := range []string{"one.json", "two.json"} {
		path := filepath.Join(dir, name)
		unfinished, err := atomicwriter.New(path, 0o600)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = unfinished.Close() })
		if err := os.WriteFile(path, nil, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	wantFiles := func(count int) {
		t.Helper()
		if left, err := os.ReadDir(dir); len(left) != count {
			t.Errorf("want %d files, got %v, %v", count, left, err)
		}
	}
	ClearBelow(dir, began)
	wantFiles(4)
	ClearOf(filepath.Join(dir, "one.json"))
	wantFiles(3)
	ClearBelow(dir, time.Now().Add(time.Minute))
	wantFiles(2)
}
