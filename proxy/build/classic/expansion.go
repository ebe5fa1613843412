package classic

import (
	"encoding/json"
	"regexp"
	"strings"

	"dockgate/proxy/build"
)

// bound says how much a word can hold at most, once the daemon has expanded its variables. Engines
// differ in quoting and in which value a variable has, so it does not expand the word: every $ counts,
// with the most that its variable has ever held.
type bound struct {
	// measure counts what a literal text holds.
	measure func(text string) int
	values  map[string]int
	// unnamed is the most that a variable has held whose name came out of an expansion.
	unnamed int
}

// tooMuch is past every limit. Counting stops there, so no number overflows.
const tooMuch = 2 * build.MaxImageConfig

// special are the characters that expansion does not leave as they are.
const special = "$\"'\\`"

var (
	// variable matches a $, the name after it, and the operators that change how much it gives.
	variable = regexp.MustCompile(`^\$(\{?)(\p{Nd}+|[\pL\p{Nd}_]+|.?)(//|:?\+)?`)
	// plainReplacement is the rest of a ${NAME//PATTERN/TEXT} that has nothing to expand.
	plainReplacement = regexp.MustCompile("^[^}$\"'\\\\`]{0,256}}")
)

func newBound(measure func(string) int) *bound {
	return &bound{measure: measure, values: map[string]int{}}
}

// set records that a variable may hold this much. Its name may be a word that is yet to be expanded.
func (b *bound) set(name string, amount int) {
	if strings.ContainsAny(name, special+"=") {
		b.unnamed = max(b.unnamed, amount)
	} else {
		b.values[name] = max(b.values[name], amount)
	}
}

// of reads the word from its end, as what follows a ${NAME// may be repeated for each character of the value.
func (b *bound) of(word string) int {
	total := int64(b.measure(word))
	for at := strings.LastIndexByte(word, '$'); at >= 0 && total < tooMuch; at = strings.LastIndexByte(word[:at], '$') {
		match := variable.FindStringSubmatch(word[at:])
		value := int64(max(b.values[match[2]], b.unnamed))
		switch braced, operator := match[1] != "", match[3]; {
		case !braced || operator == "":
			total += value
		case operator == "//":
			text := total
			if plain := plainReplacement.FindString(word[at+len(match[0]):]); plain != "" {
				text = int64(encodedSize(plain))
			}
			total += (value + 1) * (text + 1)
		} // ${NAME:+TEXT} gives only its text
	}
	return int(min(total, tooMuch))
}

// encodedSize is the size of text in JSON, which is how the daemon stores it.
func encodedSize(text string) int {
	encoded, _ := json.Marshal(text) // strings always encode
	return len(encoded) - len(`""`)
}
