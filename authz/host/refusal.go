package host

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"dockgate/authz"
	"dockgate/engine"
)

// settle asks about each need, records the answers, and refuses all that are missing at once.
func settle(ctx context.Context, call *authz.Call, needs []Need) (*Grant, error) {
	var grant *Grant
	var missing refusal
	answers := map[Need]authz.Answer{}
	for _, need := range needs {
		// A request that is refused anyway makes the gateway resolve nothing.
		if need.ifLocal != "" && (len(missing.lines) > 0 || !ResolvesToLocal(ctx, call.Daemon, need.ifLocal)) {
			continue
		}
		if need.orRestoreMasks && !Ask(ctx, call.Authorizer, need.question(call.User)).Allowed() {
			defaults, err := call.Daemon.Defaults(ctx)
			if err != nil {
				return nil, err
			}
			grant = cmp.Or(grant, &Grant{})
			grant.restoresMasks = true
			grant.cpus = defaults.NCPU
			continue
		}
		key := Need{Resource: need.Resource, Name: need.Name}
		answer, asked := answers[key]
		if !asked {
			answer = Ask(ctx, call.Authorizer, need.question(call.User))
			answers[key] = answer
			recorded := answer
			recorded.Attributes = need.question(call.User) // what was used, not the wider grant that covers it
			call.Record(recorded)
		}
		if !answer.Allowed() {
			if answer.Err != nil {
				return nil, answer.Refusal()
			}
			missing.lacks(ctx, call, need, answer)
			continue
		}
		if answer.Resource != hostPaths {
			continue
		}
		grant = cmp.Or(grant, &Grant{})
		obstacle, err := grant.place(ctx, call, need, answer)
		if err != nil {
			return nil, err
		}
		if obstacle != "" {
			missing.line("%s is below the granted folder %q, and %s", need.Flag, answer.Name, obstacle)
			call.Record(authz.Answer{Attributes: need.question(call.User), Decision: authz.Deny, Reason: obstacle})
		}
	}
	if len(missing.lines) == 0 {
		return grant, nil
	}
	missing.advise(buildAdvice(ctx, call))
	return nil, engine.Errorf(http.StatusForbidden, "%s", missing.text(call.User))
}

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
		return
	}
	offer := answer.Decision != authz.Deny // no grant overrides it
	switch {
	case !offer:
		r.line("%s needs %s %q, which is denied: %s", need.Flag, need.Resource, need.Name, answer.Reason)
	case answer.Root():
		r.line("%s needs %s %q, which is root on the host%s", need.Flag, need.Resource, need.Name, need.advice)
	default:
		r.line("%s needs %s %q%s", need.Flag, need.Resource, need.Name, need.advice)
	}
	switch {
	case need.held:
	case answer.Resource == hostPaths:
		r.advise(need.instead)
		offer = r.adviseOnPath(ctx, call, need) && offer
	case answer.Resource == "privileges":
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
