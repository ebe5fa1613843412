package testbed

import (
	"os"
	"regexp"
	"strings"
	"testing"
)

var codeBlock = regexp.MustCompile("(?s)```\\w+\n(.*?)```")

// Examples returns the code blocks under a heading of a page, with pairs of old and new text replaced.
func Examples(t testing.TB, page, heading string, replacements ...string) (blocks []string) {
	t.Helper()
	text, err := os.ReadFile(RepoFile(page))
	Check(t, err)
	_, section, found := strings.Cut(string(text), "# "+heading+"\n")
	if !found {
		t.Fatalf("%s has no heading %q", page, heading)
	}
	section, _, _ = strings.Cut(section, "\n## ")
	for _, match := range codeBlock.FindAllStringSubmatch(section, -1) {
		blocks = append(blocks, strings.NewReplacer(replacements...).Replace(match[1]))
	}
	return blocks
}
