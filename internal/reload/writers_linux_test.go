package reload

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"
)

func TestAFileIsNotLoadedUntilItsWriterClosesIt(t *testing.T) {
	for name, c := range map[string]struct{ setUp, written string }{
		"truncated":     {`mkdir p; printf $1 >p/f`, "p/f"},
		"link's target": {`mkdir p away; printf $1 >away/f; ln -s ../away/f p/f`, "away/f"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			runShell(t, dir, c.setUp, "old")
			w := &watchedFile{path: filepath.Join(dir, "p/f"), dirs: []string{filepath.Join(dir, "p")}}
			r := w.start(t)
			file, err := os.Create(filepath.Join(dir, c.written))
			if err != nil {
				t.Fatal(err)
			}
			for _, part := range []string{"", "n", "ew"} {
				if _, err := file.WriteString(part); err != nil {
					t.Fatal(err)
				}
				if err := r.Load(); !errors.Is(err, ErrUnfinished) || w.content.Load() != "old" {
					t.Fatalf("after %q: loaded %q: %v", part, w.content.Load(), err)
				}
			}
			if err := file.Close(); err != nil {
				t.Fatal(err)
			}
			w.await(t, "new")
		})
	}
}

func TestSettingAFilesTimeIsNoWrite(t *testing.T) {
	dir := t.TempDir()
	runShell(t, dir, `printf $1 >f`, "one")
	w := &watchedFile{path: filepath.Join(dir, "f"), dirs: []string{dir}}
	r := w.start(t)
	if err := errors.Join(os.Chtimes(w.path, time.Time{}, time.Now().Add(-time.Hour)), r.Load()); err != nil {
		t.Error(err)
	}
}
