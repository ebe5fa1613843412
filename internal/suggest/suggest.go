// Package suggest words the fix for a misspelt name.
package suggest

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/agext/levenshtein"
)

const (
	maxWord   = 100 // a longer word is no typo, and would be slow to compare
	maxListed = 25
)

// Unknown is the error for a word that is none of the known ones. It names the nearest, or
// else lists them.
func Unknown(what, word string, known []string) error {
	return fmt.Errorf("unknown %s %.100q%s", what, word, Hint(word, known))
}

// OneOf is [Unknown], or nil if the word is known.
func OneOf(what, word string, known ...string) error {
	if slices.Contains(known, word) {
		return nil
	}
	return Unknown(what, word, known)
}

// Hint is the end of a message about word, starting with its punctuation. It may be empty.
func Hint(word string, known []string) string {
	known = slices.Compact(slices.Sorted(slices.Values(known)))
	if nearest := Nearest(word, known); nearest != "" {
		return fmt.Sprintf("; did you mean %q?", nearest)
	}
	if len(known) == 0 {
		return ""
	}
	if len(known) > maxListed {
		known = append(known[:maxListed], "...")
	}
	return "; use one of: " + strings.Join(known, ", ")
}

// Nearest is the known word of which word may be a misspelling, or empty if there is none.
func Nearest(word string, known []string) (best string) {
	if len(word) > maxWord {
		return ""
	}
	word = strings.ToLower(word)
	limit := max(3, utf8.RuneCountInString(word)/3+1)
	for _, candidate := range known {
		if distance := levenshtein.Distance(word, strings.ToLower(candidate), nil); distance < limit {
			best = candidate
			limit = distance
		}
	}
	return best
}
