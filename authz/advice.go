package authz

import (
	"fmt"
	"slices"
	"strings"

	"al.essio.dev/pkg/shellescape"
)

// LocalPrefix starts the name of a user who is a Unix account on the gateway's machine.
const LocalPrefix = "unix:"

// Advice is the way to a right that was refused.
type Advice struct {
	// Notes are sentences to read before the command: safer ways, and what the command gives away.
	Notes []string
	// Command is for an administrator's shell.
	Command string
}

func (a Advice) String() string {
	return strings.Join(append(slices.Clone(a.Notes), "To allow it, an administrator can run: "+a.Command), "\n")
}

// Advice says how to get the right, with the safe way first.
func (a Answer) Advice() Advice {
	var advice Advice
	addUser := command([]string{"user", "add"}, nil, a.User.Name)
	if a.Unbound && strings.HasPrefix(a.User.Name, LocalPrefix) {
		return Advice{[]string{"The account is not a user yet. As one, it gets a namespace of its own."}, addUser}
	}
	if a.Unbound {
		advice.Notes = append(advice.Notes, "The user has no role. For a namespace of their own, and a certificate for it: "+addUser)
	}
	grant := a.Attributes
	if grant.Verb != Use && looksGenerated(grant.Name) {
		grant.Name = ""
		advice.Notes = append(advice.Notes, fmt.Sprintf("The name looks generated, so a grant on it would not last. "+
			"Choose a name, and ask for that one; the command below covers all %s.", grant.Resource))
	}
	switch {
	case grant.Root() && grant.Verb == Use:
		advice.Notes = append(advice.Notes, "That grant is root on the host.")
	case grant.Root():
		advice.Notes = append(advice.Notes, "Outside a namespace, that right can lead to root on the host. "+
			"For work of their own, a user is safer in a namespace.")
	}
	advice.Command = grant.GrantCommand()
	return advice
}

// Unbound reports whether a is a host-wide question from a user whom no rule names, directly or
// by a group of their own. Such a user is host-wide only because nobody has added them.
func Unbound(authorizer Authorizer, a Attributes) bool {
	chain, ok := authorizer.(Chain)
	if !ok || !a.Namespaced() || a.Namespace != "" || strings.HasPrefix(a.User.Name, "system:") {
		return false
	}
	names := func(subject User) bool {
		return subject.Name == a.User.Name || !subject.In(Authenticated) && slices.ContainsFunc(subject.Groups, a.User.In)
	}
	for _, link := range chain {
		lister, ok := link.Authorizer.(interface{ Subjects(namespace string) []User })
		if ok && slices.ContainsFunc(lister.Subjects(""), names) {
			return false
		}
	}
	return true
}

// command spells a dockgate command for a shell.
func command(words, flags []string, operands ...string) string {
	line := slices.Concat([]string{"dockgate"}, words, operands, flags)
	if slices.ContainsFunc(operands, func(operand string) bool { return strings.HasPrefix(operand, "-") }) {
		// A caller's text must not become a flag of the command that an administrator pastes.
		line = slices.Concat([]string{"dockgate"}, words, flags, []string{"--"}, operands)
	}
	return shellescape.StripUnsafe(shellescape.QuoteCommand(line))
}
