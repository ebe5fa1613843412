package policy

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"al.essio.dev/pkg/shellescape"
)

// maxProblems bounds the work and the output for a file that is wrong all through.
const maxProblems = 200

// Problem is one mistake in a policy file.
type Problem struct {
	File    string `json:"file"`
	Line    int    `json:"line,omitempty"`
	Message string `json:"message"`
}

func (p Problem) String() string {
	text := fmt.Sprintf("%s:%d: %s", p.File, p.Line, p.Message)
	if p.Line == 0 {
		text = p.File + ": " + p.Message
	}
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		lines[i] = shellescape.StripUnsafe(line)
	}
	return strings.Join(lines, "\n\t")
}

// Problems is the error of a policy that does not load: one line for each mistake.
type Problems []Problem

func (ps Problems) Error() string {
	lines := make([]string, len(ps))
	for i, p := range ps {
		lines[i] = p.String()
	}
	if ps.full() {
		lines = append(lines, "there may be more: fix these first")
	}
	return strings.Join(lines, "\n")
}

func (ps Problems) full() bool { return len(ps) >= maxProblems }

func (ps *Problems) add(problems ...Problem) {
	*ps = append(*ps, problems[:min(len(problems), maxProblems-len(*ps))]...)
}

func (ps Problems) sort() {
	slices.SortStableFunc(ps, func(a, b Problem) int {
		return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line))
	})
}
