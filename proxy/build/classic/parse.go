package classic

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/buildkit/frontend/dockerfile/parser"
)

// The parser recurses for each ${ and each ONBUILD, so these bound its stack and its time.
const (
	maxBraces   = 4096
	maxTriggers = 256
)

// continuation can split a keyword, with blank lines and comments in between.
var continuation = regexp.MustCompile("[\\\\`]" + `[ \t\r]*\n([\s\v\pZ\x{85}]*(#.*)?\n)*`)

func countTriggers(text string) int {
	return strings.Count(strings.ToLower(continuation.ReplaceAllString(text, "")), "onbuild")
}

func parseFile(text string) (*parser.Result, error) {
	if len(text) > maxText || strings.Count(text, "{") > maxBraces || countTriggers(text) > maxTriggers {
		return nil, fmt.Errorf("it has more than the limit of %d braces or %d ONBUILDs", maxBraces, maxTriggers)
	}
	return parser.Parse(strings.NewReader(text))
}

// plainFlag is one that every engine splits from its line alike, and that can be written as it is.
var plainFlag = regexp.MustCompile(`^--[\w.,:=/@${}+*?\[\]-]+$`)

// parse refuses what some engine would read in another way.
func parse(node *parser.Node, escape rune) (any, error) {
	switch text := strings.TrimSpace(node.Original); {
	case len(node.Heredocs) > 0:
		return nil, errors.New("a here-document requires BuildKit")
	case strings.HasSuffix(text, string(escape)):
		return nil, fmt.Errorf("an instruction cannot end with %c", escape)
	case slices.ContainsFunc(node.Flags, func(flag string) bool { return !plainFlag.MatchString(flag) }):
		return nil, errors.New("a flag has a space, a quote or another character that dockgate does not take there")
	}
	return instructions.ParseInstruction(node)
}
