// Package yamlfile reads YAML and JSON files strictly, reports every mistake with its file, line
// and a suggestion, and rewrites single documents in place.
package yamlfile

import (
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"strings"
)

// MaxFileSize is the size of the largest file.
const MaxFileSize = 16 << 20

var errTooLarge = fmt.Errorf("the file is larger than %d MiB; split it", MaxFileSize>>20)

// ReadFile is [os.ReadFile] for a file of at most [MaxFileSize].
func ReadFile(path string) (data []byte, err error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	return ReadAll(file)
}

// ReadAll is [io.ReadAll] for at most [MaxFileSize].
func ReadAll(r io.Reader) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, MaxFileSize+1))
	if len(data) > MaxFileSize {
		return nil, errTooLarge
	}
	return data, err
}

var plainLineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// Lines yields the numbered, trimmed lines of a text file, without blank lines and # comments.
func Lines(text string) iter.Seq2[int, string] {
	return func(yield func(int, string) bool) {
		number := 0
		for line := range strings.Lines(plainLineEnds.Replace(text)) {
			number++
			line = strings.TrimSpace(strings.TrimPrefix(line, "\ufeff"))
			if line != "" && line[0] != '#' && !yield(number, line) {
				return
			}
		}
	}
}

// DecodeFile reads a file of one document. If that goes well it calls check, which may blame
// fields with [authz.FieldError]. The error is [Problems].
func DecodeFile(path string, target any, check func() error) error {
	data, err := ReadFile(path)
	if err != nil {
		return Problems{FileProblem(path, err)}
	}
	roots, problem := Parse(path, data)
	switch {
	case problem != nil:
		return Problems{*problem}
	case len(roots) == 0:
		return Problems{{File: path, Message: "the file is empty"}}
	case len(roots) > 1:
		return Problems{{path, roots[1].Line, "the file must hold one document; put this one in a file of its own"}}
	}
	var report Report
	if root := report.Root(path, roots[0]); root.Decode(target) {
		root.Fail(check())
	}
	return report.Err()
}
