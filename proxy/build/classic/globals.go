package classic

import (
	"maps"
	"regexp"
	"slices"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/buildkit/frontend/dockerfile/shell"

	"dockgate/proxy/build"
)

// maxWord bounds a word of FROM, and what its variables hold together. An image's name is far shorter.
const maxWord = 1024

// globals are the ARGs before the first FROM, which are all that a FROM can use.
type globals struct {
	lexer  *shell.Lex
	given  map[string]*string
	values map[string]string
	// failed holds the ARGs whose default could not be expanded. That matters only if a FROM uses one.
	failed map[string]error

	// These are about the word that is being expanded.
	room int
	err  error
}

func newGlobals(lexer *shell.Lex, given map[string]*string) *globals {
	return &globals{lexer: lexer, given: given, values: map[string]string{}, failed: map[string]error{}}
}

func (g *globals) declare(args []instructions.KeyValuePairOptional) {
	values := make([]string, len(args))
	failed := make([]error, len(args))
	for i, arg := range args { // all of one line see the values from before it
		if given := g.given[arg.Key]; given != nil {
			values[i] = *given
		} else if arg.Value != nil {
			values[i], failed[i] = g.expand(*arg.Value)
		}
	}
	for i, arg := range args {
		g.values[arg.Key] = values[i]
		g.failed[arg.Key] = failed[i]
		if arg.Value == nil && g.given[arg.Key] == nil {
			delete(g.values, arg.Key)
		}
	}
}

// Each ${NAME//PATTERN/TEXT} can multiply the length of a word.
var replacesAll = regexp.MustCompile(`\$\{[^}/:]*//`)

func (g *globals) expand(word string) (string, error) {
	g.room = maxWord
	g.err = nil
	if len(word) > maxWord || len(replacesAll.FindAllString(word, 2)) > 1 {
		return "", tooLong(word)
	}
	expanded, _, err := g.lexer.ProcessWord(word, g)
	switch {
	case g.err != nil:
		return "", g.err
	case err != nil:
		return "", build.Invalid("%v", err)
	case g.room < 0 || len(expanded) > maxWord:
		return "", tooLong(word)
	}
	return expanded, nil
}

func tooLong(word string) error {
	return build.Invalid("%s is past the limits for FROM: %d bytes, and one ${NAME//PATTERN/TEXT}", build.Quote(word), maxWord)
}

// Get implements [shell.EnvGetter].
func (g *globals) Get(key string) (string, bool) {
	value, set := g.values[key]
	if err := g.failed[key]; err != nil {
		g.err = err
	}
	g.room -= len(value)
	if g.room < 0 {
		return "", false
	}
	return value, set
}

// Keys implements [shell.EnvGetter].
func (g *globals) Keys() []string { return slices.Collect(maps.Keys(g.values)) }
