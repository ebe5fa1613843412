package filesync

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/moby/patternmatcher"
	"github.com/moby/patternmatcher/ignorefile"
)

const maxIgnoreFile = 64 << 10

func newScope() *scope { return &scope{FoldCase: thisOS != "linux"} }

// scope says which paths are synchronized. The local end makes it and sends it to the mirror end.
// It is not safe for concurrent use.
type scope struct {
	// Roots are the binds that lie in no other.
	Roots []string
	// Hollow are bound folders that are ignored. They exist in the mirror, but nothing in them travels.
	Hollow []string
	Ignore []ignoreList
	// FoldCase makes the patterns match in any letter case.
	FoldCase bool

	matchers []*patternmatcher.PatternMatcher
}

// ignoreList is the content of the IgnoreFile in one folder.
type ignoreList struct {
	Dir      string
	Patterns []string
}

// compile prepares the lists that have been added to Ignore.
func (s *scope) compile() error {
	for _, list := range s.Ignore[len(s.matchers):] {
		var patterns []string
		for _, pattern := range list.Patterns {
			patterns = append(patterns, s.fold(pattern))
		}
		matcher, err := patternmatcher.New(patterns)
		if err != nil {
			s.Ignore = s.Ignore[:len(s.matchers)]
			return err
		}
		s.matchers = append(s.matchers, matcher)
	}
	return nil
}

// read adds the IgnoreFile of the folder dir, if it has one.
func (s *scope) read(dir, native string) error {
	if slices.ContainsFunc(s.Ignore, func(list ignoreList) bool { return list.Dir == dir }) {
		return nil
	}
	name := filepath.Join(native, IgnoreFile)
	info, err := os.Stat(name)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) || errors.Is(err, fs.ErrPermission) {
		return nil // nothing else in such a folder can be read either
	}
	if err != nil || !info.Mode().IsRegular() || info.Size() > maxIgnoreFile {
		return fmt.Errorf("%s must be a file of at most %d bytes", name, maxIgnoreFile)
	}
	text, err := os.ReadFile(name)
	if err != nil {
		return err
	}
	patterns, err := ignorefile.ReadAll(bytes.NewReader(text))
	if err == nil {
		s.Ignore = append(s.Ignore, ignoreList{Dir: dir, Patterns: patterns})
		err = s.compile()
	}
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

// readAbove adds the IgnoreFile of a bind and of each folder above it.
func (s *scope) readAbove(b Bind) error {
	native := b.Path
	for dir := b.Subpath; dir != ""; dir = parent(dir) {
		if err := s.read(dir, native); err != nil {
			return err
		}
		if native == filepath.Dir(native) {
			break
		}
		native = filepath.Dir(native)
	}
	return nil
}

func (s *scope) fold(text string) string {
	if s.FoldCase {
		return strings.ToLower(text)
	}
	return text
}

// skips reports whether p is left out, given that its folder is not. A pattern that cannot be
// evaluated leaves everything out.
func (s *scope) skips(p string) bool {
	if strings.HasPrefix(baseName(p), tempPrefix) {
		return true
	}
	if baseName(p) == IgnoreFile {
		return false
	}
	for i, list := range s.Ignore {
		if !below(p, list.Dir) {
			continue
		}
		matches, err := s.matchers[i].MatchesOrParentMatches(s.fold(p[len(list.Dir)+1:]))
		if matches || err != nil {
			return true
		}
	}
	return false
}

// ignores reports whether p or a folder above it is left out.
func (s *scope) ignores(p string) bool {
	for ; p != ""; p = parent(p) {
		if s.skips(p) {
			return true
		}
	}
	return false
}
