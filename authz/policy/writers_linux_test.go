package policy

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"dockgate/authz/policy/internal/fixture"
)

func TestARuleIsNotLoadedBeforeItsNamesAreWritten(t *testing.T) {
	for name, text := range map[string][2]string{
		"role.yaml":  {roleHead + "- verbs: [get]\n  resources: [volumes]\n", "  resourceNames: [mine]\n"},
		"abac.jsonl": {"", `{"spec": {"user": "bob", "resource": "volumes"}}`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := fixture.Folder(t, "p.yaml", bobsBinding, "chain.yaml", abacChain+"- {type: RBAC}\n", "abac.jsonl", "# empty\n")
			store, err := Open(Options{Dir: dir})
			fixture.Check(t, err)
			fixture.Check(t, store.Watch(t.Context()))
			file, err := os.Create(filepath.Join(dir, name))
			fixture.Check(t, err)
			_, err = file.WriteString(text[0])
			fixture.Check(t, err)
			fixture.Contains(t, fmt.Sprint(store.Load()), name+": the file is still being written")
			fixture.Expect(t, store.Latest().Chain, "!bob get volumes mine")
			_, err = file.WriteString(text[1])
			fixture.Check(t, err)
			fixture.Check(t, file.Close())
			fixture.Check(t, store.Load())
			fixture.Expect(t, store.Current().Chain, "bob get volumes mine")
		})
	}
}
