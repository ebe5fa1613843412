package testbed

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// Releases lists the released commits, from integration/testdata/releases.
func Releases(t testing.TB) []string {
	t.Helper()
	list, err := os.ReadFile(RepoFile("integration/testdata/releases"))
	Check(t, err)
	var commits []string
	for line := range strings.Lines(string(list)) {
		if !strings.HasPrefix(line, "#") {
			commits = append(commits, strings.TrimSpace(line))
		}
	}
	return commits
}

// Release returns the path of dockgate as one of the [Releases] built it.
func Release(t testing.TB, commit string) string {
	t.Helper()
	return filepath.Join(CachePath(t, "release-"+commit), "dockgate")
}
