package engine

import "strings"

// NameCharacters are those that the name of a container or a volume may hold.
const NameCharacters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-"

// ReplaceWords passes each word of a message through replace. A word starts with prefix, and runs
// on as far as it is made of characters, even if it holds the prefix again.
func ReplaceWords(message, prefix, characters string, replace func(word string) string) string {
	var done strings.Builder
	for {
		before, after, found := strings.Cut(message, prefix)
		if !found && done.Len() == 0 {
			return message
		}
		if done.WriteString(before); !found {
			return done.String()
		}
		rest := strings.TrimLeft(after, characters)
		done.WriteString(replace(message[len(before) : len(message)-len(rest)]))
		message = rest
	}
}
