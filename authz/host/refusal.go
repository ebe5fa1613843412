package host

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"dockgate/authz"
)

// refusal says what is missing, how to do without it, and which commands would grant it.
type refusal struct{ lines, instead, commands []string }

func (r *refusal) line(format string, args ...any) {
	r.lines = appendNew(r.lines, fmt.Sprintf(format, args...))
}

func appendNew(list []string, text string) []string {
	if slices.Contains(list, text) {
		return list
	}
	return append(list, text)
}

func (r *refusal) advise(sentence string) {
	if sentence != "" {
		r.instead = appendNew(r.instead, sentence)
	}
}

func (r *refusal) lacks(ctx context.Context, call *authz.Call, need Need, answer authz.Answer) {
	if need.never != "" {
		r.line("%s is refused: %s", need.Flag, need.never)
		r.advise(need.instead)
		return
	}
	offer := answer.Decision != authz.Deny && !answer.BeyondBounds() // no grant overrides it
	switch {
	case !offer:
		r.line("%s needs %s %q, which is denied: %s", need.Flag, need.Resource, need.Name, answer.Reason)
	case answer.Root():
		r.line("%s needs %s %q, which is root on the host%s", need.Flag, need.Resource, need.Name, need.remark)
	default:
		r.line("%s needs %s %q%s", need.Flag, need.Resource, need.Name, need.remark)
	}
	switch {
	case need.held:
	case answer.Resource == hostPaths:
		r.advise(need.instead)
		offer = r.adviseOnPath(ctx, call, need) && offer
	case answer.Resource == "privileges" || answer.Resource == GPUs:
		r.advise(cmp.Or(adviceForTool(call, need.Name), need.instead))
	}
	if offer {
		r.commands = appendNew(r.commands, answer.GrantCommand())
	}
}

const indent = "\n  "

func (r *refusal) text(user authz.User) string {
	text := fmt.Sprintf("forbidden: User %q cannot use what this request asks of the host:", user.Name)
	text += indent + strings.Join(r.lines, indent)
	for _, sentence := range r.instead {
		text += "\n" + sentence
	}
	if len(r.commands) > 0 {
		text += "\nTo allow it, an administrator can run:" + indent + strings.Join(r.commands, indent)
	}
	return text
}

// show makes a caller's text short, and safe to print within one line.
func show(text string) string {
	const longest = 200
	if len(text) > longest {
		text = strings.ToValidUTF8(text[:longest], "") + "..."
	}
	if strings.ContainsFunc(text, func(r rune) bool { return !strconv.IsPrint(r) }) {
		return strconv.Quote(text)
	}
	return text
}
