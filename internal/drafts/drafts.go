// Package drafts clears away the temporary files that atomicwriter leaves when its process is killed.
package drafts

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"time"
)

// draft matches a draft's name, which has that of its file and a random number.
var draft = regexp.MustCompile(`^\.tmp-.+\d$`)

// ClearOf removes the drafts of one file, which nothing else may be writing. What it cannot remove waits for the next call.
func ClearOf(path string) {
	dir, name := filepath.Split(path)
	own := regexp.MustCompile(`^\.tmp-` + regexp.QuoteMeta(name) + `\d+$`)
	entries, _ := os.ReadDir(dir) // there may be no folder yet
	for _, entry := range entries {
		if own.MatchString(entry.Name()) {
			_ = os.Remove(filepath.Join(dir, entry.Name()))
		}
	}
}

// ClearBelow removes the drafts in a tree that were last written before a time.
func ClearBelow(dir string, before time.Time) {
	_ = fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error { // files come and go meanwhile
		if err == nil && entry.Type().IsRegular() && draft.MatchString(entry.Name()) {
			if info, gone := entry.Info(); gone == nil && info.ModTime().Before(before) {
				_ = os.Remove(filepath.Join(dir, path))
			}
		}
		return nil
	})
}
