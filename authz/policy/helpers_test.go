package policy

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"dockgate/authz"
)

const lookupUser = "system:dockgate"

// folder makes a policy folder from pairs of name and contents.
func folder(t testing.TB, files ...string) string {
	t.Helper()
	dir := t.TempDir()
	for i := 0; i < len(files); i += 2 {
		write(t, filepath.Join(dir, files[i]), files[i+1])
	}
	return dir
}

func write(t testing.TB, path, text string) {
	t.Helper()
	check(t, replaceFile(path, []byte(text)))
}

func read(t testing.TB, path ...string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(path...))
	check(t, err)
	return string(data)
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func mustLoad(t testing.TB, dir string) *Snapshot {
	t.Helper()
	snapshot, err := Load(Options{Dir: dir, LookupUser: lookupUser})
	check(t, err)
	return snapshot
}

// question reads "USER[@NAMESPACE] VERB RESOURCE [NAME]".
func question(text string) authz.Attributes {
	words := append(strings.Fields(text), "")
	a := authz.Attributes{User: authz.User{Groups: []string{authz.Authenticated}}, Verb: words[1], Name: words[3]}
	a.User.Name, a.Namespace, _ = strings.Cut(words[0], "@")
	if a.Resource, a.Subresource, _ = strings.Cut(words[2], "/"); a.Resource == "" {
		a.Subresource, a.Path = "", words[2]
	}
	return a
}

// expect checks questions, of which those that start with "!" must not be allowed.
func expect(t *testing.T, authorizer authz.Authorizer, questions ...string) {
	t.Helper()
	for _, text := range questions {
		asked, refused := strings.CutPrefix(text, "!")
		if decision, reason, err := authorizer.Authorize(t.Context(), question(asked)); err != nil || (decision == authz.Allow) == refused {
			t.Errorf("%s: got %v, %q, %v", text, decision, reason, err)
		}
	}
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("no %q in:\n%s", part, text)
		}
	}
}
