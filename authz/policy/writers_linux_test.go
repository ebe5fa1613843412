package policy

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
)

func TestARuleIsNotLoadedBeforeItsNamesAreWritten(t *testing.T) {
	for name, text := range map[string][2]string{
		"role.yaml":  {roleHead + "- verbs: [get]\n  resources: [volumes]\n", "  resourceNames: [mine]\n"},
		"abac.jsonl": {"", `{"spec": {"user": "bob", "resource": "volumes"}}`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := folder(t, "p.yaml", bobsBinding, "chain.yaml", abacChain+"- {type: RBAC}\n", "abac.jsonl", "# empty\n")
			store, err := Open(Options{Dir: dir})
			check(t, err)
			check(t, store.Watch(t.Context()))
			file, err := os.Create(filepath.Join(dir, name))
			check(t, err)
			_, err = file.WriteString(text[0])
			check(t, err)
			contains(t, fmt.Sprint(store.Load()), name+": the file is still being written")
			expect(t, store.Latest().Chain, "!bob get volumes mine")
			_, err = file.WriteString(text[1])
			check(t, err)
			check(t, file.Close())
			check(t, store.Load())
			expect(t, store.Current().Chain, "bob get volumes mine")
		})
	}
}
