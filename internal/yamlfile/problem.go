package yamlfile

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"al.essio.dev/pkg/shellescape"
)

// MaxProblems bounds the work and the output for a file that is wrong all through.
const MaxProblems = 200

// Problem is one mistake in a file.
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

// FileProblem blames a whole file.
func FileProblem(path string, err error) Problem {
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		err = failure.Err
	}
	return Problem{File: path, Message: err.Error()}
}

// Problems is the error of files that do not load: one line for each mistake.
type Problems []Problem

func (ps Problems) Error() string {
	lines := make([]string, len(ps))
	for i, p := range ps {
		lines[i] = p.String()
	}
	if ps.Full() {
		lines = append(lines, "there may be more: fix these first")
	}
	return strings.Join(lines, "\n")
}

// Full reports whether no more are taken, so that a reader may stop.
func (ps Problems) Full() bool { return len(ps) >= MaxProblems }

// Add takes as many problems as there is room for.
func (ps *Problems) Add(problems ...Problem) {
	*ps = append(*ps, problems[:min(len(problems), MaxProblems-len(*ps))]...)
}

// Sort orders them by file and line.
func (ps Problems) Sort() {
	slices.SortStableFunc(ps, func(a, b Problem) int {
		return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line))
	})
}

// Report collects what is found in one reading. Warnings are about what has no effect.
type Report struct{ Problems, Warnings Problems }

// Err is the sorted [Problems], or nil if there are none.
func (r *Report) Err() error {
	if len(r.Problems) == 0 {
		return nil
	}
	r.Problems.Sort()
	return r.Problems
}
