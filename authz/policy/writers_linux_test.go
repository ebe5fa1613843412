package policy

import (
	"fmt"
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
