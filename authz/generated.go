package authz

import (
	"regexp"
	"slices"
	"strings"
)

// randomPart matches an ID, a UUID or a hash within a name.
var randomPart = regexp.MustCompile(`[0-9a-f]{12}`)

// adjectives start the names that the daemon gives containers, such as "focused_turing".
var adjectives = strings.Fields(`
	admiring adoring affectionate agitated amazing angry awesome beautiful blissful bold boring brave busy charming clever
	compassionate competent condescending confident cool cranky crazy dazzling determined distracted dreamy eager ecstatic
	elastic elated elegant eloquent epic exciting fervent festive flamboyant focused friendly frosty funny gallant gifted
	goofy gracious great happy hardcore heuristic hopeful hungry infallible inspiring intelligent interesting jolly jovial
	keen kind laughing loving lucid magical modest musing mystifying naughty nervous nice nifty nostalgic objective
	optimistic peaceful pedantic pensive practical priceless quirky quizzical recursing relaxed reverent romantic sad
	serene sharp silly sleepy stoic strange stupefied suspicious sweet tender thirsty trusting unruffled upbeat vibrant
	vigilant vigorous wizardly wonderful xenodochial youthful zealous zen`)

// looksGenerated reports whether a program chose the name, and so will choose another next time.
func looksGenerated(name string) bool {
	first, rest, ok := strings.Cut(name, "_")
	return randomPart.MatchString(name) || ok && slices.Contains(adjectives, first) && !strings.ContainsAny(rest, "_-./:")
}
