package policy

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"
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
	if err := store.Reload(); err == nil || !strings.Contains(err.Error(), "role.yaml: the file is still being written") || store.Current() != before {
		t.Errorf("with the file half written: %v", err)
	}
	_, err = file.WriteString("  resourceNames: [mine]\n")
	check(t, err)
	check(t, file.Close())
	check(t, store.Reload())
	expect(t, store.Current().Chain, "bob get volumes mine")
}

func TestNothingReadsAFileThatIsBeingWritten(t *testing.T) {
	for _, name := range []string{"abac.jsonl", "users/bob.yaml"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := folder(t, "chain.yaml", abacChain+"- {type: RBAC}\n", "abac.jsonl", "", "users/bob.yaml", "")
			file, err := os.Create(filepath.Join(dir, name))
			check(t, err)
			_, err = tryGrant(dir, question("bob list images")) // would replace the file under its writer
			contains(t, fmt.Sprint(err), name, "still being written")
			check(t, file.Close())
			grant(t, dir, "bob list images")
		})
	}
}

// Requests wait for a reload that they find due.
func TestAReloadWaitsOnceForWriters(t *testing.T) {
	dir := folder(t, "p.yaml", bobLists)
	store, err := Open(Options{Dir: dir})
	check(t, err)
	var file *os.File
	for i := range 4 * runtime.GOMAXPROCS(0) {
		writer, err := os.Create(filepath.Join(dir, fmt.Sprint(i, ".yaml")))
		check(t, err)
		defer func() { check(t, writer.Close()) }()
		file = writer
	}
	synctest.Test(t, func(t *testing.T) {
		time.AfterFunc(100*time.Millisecond, func() { _, _ = file.WriteString("# more\n") })
		begun := time.Now()
		if err := store.Reload(); err == nil || time.Since(begun) > time.Second {
			t.Errorf("after %v on the test's clock: %v", time.Since(begun), err)
		}
	})
}
