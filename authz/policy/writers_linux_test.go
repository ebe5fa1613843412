package policy

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestARuleIsNotLoadedBeforeItsNamesAreWritten(t *testing.T) {
	dir := folder(t, "p.yaml", bobsBinding)
	store, err := Open(Options{Dir: dir})
	check(t, err)
	before := store.Current()
	file, err := os.Create(filepath.Join(dir, "role.yaml"))
	check(t, err)
	_, err = file.WriteString(roleHead + "- verbs: [get]\n  resources: [volumes]\n")
	check(t, err)
	if err := store.Reload(); err == nil || !strings.Contains(err.Error(), "still being written") || store.Current() != before {
		t.Errorf("with the file half written: %v", err)
	}
	_, err = file.WriteString("  resourceNames: [mine]\n")
	check(t, err)
	check(t, file.Close())
	check(t, store.Reload())
	expect(t, store.Current().Chain, "bob get volumes mine")
}
