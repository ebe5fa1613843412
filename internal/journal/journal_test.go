package journal

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func TestOnlyAbandonedWorkIsRepaired(t *testing.T) {
	dir := t.TempDir()
	work := Register(New(dir), "rename", func(context.Context, string) error { return nil })
	begin := func(name string) *Entry {
		entry, err := work.Begin(name)
		if err != nil {
			t.Fatal(err)
		}
		return entry
	}
	begin("finished").Done()
	begin("crashed").Abandon()
	running := begin("running")

	var repaired []string
	failure := errors.New("the daemon is down")
	other := New(dir)
	Register(other, "rename", func(_ context.Context, name string) error {
		repaired = append(repaired, name)
		return failure
	})
	if err := other.Recover(t.Context()); !errors.Is(err, failure) {
		t.Fatalf("a failed repair gave %v", err)
	}
	failure = nil
	for range 2 {
		if err := other.Recover(t.Context()); err != nil {
			t.Fatal(err)
		}
	}
	if want := []string{"crashed", "crashed"}; !slices.Equal(repaired, want) {
		t.Errorf("repaired %q, want %q", repaired, want)
	}
	running.Done()
	if left, _ := os.ReadDir(filepath.Join(dir, "journal")); len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}
}

func TestWorkOfAnUnknownKindIsKept(t *testing.T) {
	dir := t.TempDir()
	entry, err := Register(New(dir), "newer", func(context.Context, int) error { return nil }).Begin(1)
	if err != nil {
		t.Fatal(err)
	}
	entry.Abandon()
	err = New(dir).Recover(t.Context())
	if left, _ := os.ReadDir(filepath.Join(dir, "journal")); err == nil || len(left) != 1 {
		t.Errorf("got %v, and left %v", err, left)
	}
}
