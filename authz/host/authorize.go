package host

import (
	"context"
	"net/http"

	"dockgate/authz"
	"dockgate/engine"
)

// authorize asks about each need, records the answers, and refuses all that are missing at once.
func authorize(ctx context.Context, call *authz.Call, needs []Need) (*Grant, error) {
	if len(needs) == 0 {
		return nil, nil
	}
	j := judgement{call: call, answers: map[Need]authz.Answer{}}
	for _, need := range needs {
		if err := j.judge(ctx, need); err != nil {
			return nil, err
		}
	}
	if len(j.missing.lines) == 0 {
		return &j.grant, nil
	}
	j.missing.advise(buildAdvice(ctx, call))
	return nil, engine.Errorf(http.StatusForbidden, "%s", j.missing.text(call.User))
}

// judgement is the outcome so far of the needs of one request.
type judgement struct {
	call    *authz.Call
	answers map[Need]authz.Answer // by resource and name
	grant   Grant
	missing refusal
}

// judge adds a need to the grant or to the refusal. An error means that a check failed.
func (j *judgement) judge(ctx context.Context, need Need) error {
	// A request that is refused anyway makes the gateway resolve no name.
	if need.ifLocal != "" && (len(j.missing.lines) > 0 || !ResolvesToLocal(ctx, j.call.Daemon, need.ifLocal)) {
		return nil
	}
	if need.orRestoreMasks && !Ask(ctx, j.call.Checker, need.question(j.call.User)).Allowed() {
		defaults, err := j.call.Daemon.Defaults(ctx)
		j.grant.restoresMasks = true
		j.grant.cpus = defaults.NCPU
		return err
	}
	answer := j.ask(ctx, need)
	switch {
	case answer.Allowed() && answer.Resource == hostPaths:
		return j.confine(ctx, need, answer)
	case answer.Allowed():
		return nil
	case answer.Err != nil:
		return answer.Refusal()
	}
	j.missing.lacks(ctx, j.call, need, answer)
	return nil
}

// ask puts each question once. It records what was used, and not the wider grant that covers it.
func (j *judgement) ask(ctx context.Context, need Need) authz.Answer {
	key := Need{Resource: need.Resource, Name: need.Name}
	if answer, asked := j.answers[key]; asked {
		return answer
	}
	question := need.question(j.call.User)
	answer := Ask(ctx, j.call.Checker, question)
	j.answers[key] = answer
	recorded := answer
	recorded.Attributes = question
	j.call.Record(recorded)
	return answer
}

// confine refuses an allowed host path after all, if it cannot be kept within its grant.
func (j *judgement) confine(ctx context.Context, need Need, granted authz.Answer) error {
	obstacle, err := j.grant.addFolder(ctx, j.call, need, granted)
	if obstacle != "" {
		j.missing.line("%s is below the granted folder %q, and %s", need.Flag, granted.Name, obstacle)
		j.call.Record(authz.Answer{Attributes: need.question(j.call.User), Decision: authz.Deny, Reason: obstacle})
	}
	return err
}
