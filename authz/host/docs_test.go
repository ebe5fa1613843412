package host_test

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"testing"

	"dockgate/authz/host"
)

var update = flag.Bool("update", false, "rewrite the privilege reference in docs/reference/security.md")

func TestThePrivilegeReferenceIsCurrent(t *testing.T) {
	const page, header = "../../docs/reference/security.md", "| Privilege | Root | Needed for |\n"
	table := header + "|---|---|---|\n"
	for _, p := range host.Privileges {
		table += fmt.Sprintf("| `%s` | %s | %s |\n", p.Name, map[bool]string{true: "yes"}[p.Root()], p.AskedBy)
	}
	text, old := read(t, page), regexp.MustCompile(regexp.QuoteMeta(header)+`(\|.*\n)*`)
	if *update {
		if err := os.WriteFile(page, []byte(old.ReplaceAllLiteralString(text, table)), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if old.FindString(text) != table {
		t.Error("docs/reference/security.md is out of date; run: go test ./authz/host -run Reference -update")
	}
}
