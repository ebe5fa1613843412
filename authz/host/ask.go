package host

import (
	"context"
	"path"
	"strings"

	"dockgate/authz"
)

// The resources whose names are paths of the host.
const (
	hostPaths         = "hostpaths"
	hostPathsReadOnly = "hostpaths/readonly"
)

// widening lists a, and then a under each wider name.
func widening(a authz.Attributes) []authz.Attributes {
	if a.Verb != authz.Use || a.Name == "" {
		return []authz.Attributes{a}
	}
	if a.Resource == hostPaths {
		a.Name = path.Clean(a.Name)
	}
	questions := []authz.Attributes{a}
	for {
		slash := strings.LastIndexByte(a.Name, '/')
		switch {
		case a.Resource == hostPaths && slash >= 0 && a.Name != "/":
			a.Name = path.Dir(a.Name)
		case a.Resource == "repositories" && slash > 0:
			a.Name = a.Name[:slash]
		case a.Resource == "capabilities" && a.Name != "ALL":
			a.Name = "ALL"
		case a.Resource == GPUs && a.Name != AllGPUs:
			a.Name = AllGPUs
		case a.Resource == GPUs:
			a.Resource, a.Name = "privileges", gpus.Name
		case a.Resource == "privileges" && a.Name == gpus.Name:
			a.Name = Devices.Name
		default:
			return questions
		}
		questions = append(questions, a)
	}
}

// Ask answers a as [Check] does: a folder or a repository covers what is below it, the capability
// ALL covers each, the privilege "devices" covers "gpus" and that every GPU, and "hostpaths" covers
// "hostpaths/readonly". An answer that allows carries the widest name that was granted. A Deny stands
// unless a narrower name was allowed. It records nothing.
func Ask(ctx context.Context, checker *authz.Checker, a authz.Attributes) authz.Answer {
	// The writable grant goes first: it is the one under which the caller can plant symlinks.
	if a.Verb == authz.Use && a.FullResource() == hostPathsReadOnly {
		writable := a
		writable.Subresource = ""
		if answer := Ask(ctx, checker, writable); answer.Allowed() {
			return answer
		}
	}
	var answer authz.Answer
	for i, question := range widening(a) {
		next := checker.Ask(ctx, question)
		switch {
		case i == 0 || next.Allowed():
			answer = next
		case answer.Allowed():
		case next.Decision == authz.Deny || next.Err != nil:
			next.Attributes = answer.Attributes // the refusal names what was asked for
			answer = next
		}
		if answer.Decision == authz.Deny {
			break
		}
	}
	return answer
}

func (n Need) question(user authz.User) authz.Attributes {
	resource, subresource, _ := strings.Cut(n.Resource, "/")
	return authz.Attributes{User: user, Verb: authz.Use, Resource: resource, Subresource: subresource, Name: n.Name}
}

// mayUseEverything reports whether no object could hold something that the caller lacks.
func mayUseEverything(ctx context.Context, call *authz.Call) bool {
	for _, resource := range []string{"privileges", "capabilities", hostPaths} {
		if !call.Ask(ctx, authz.Attributes{Verb: authz.Use, Resource: resource, Unresolved: true}).Allowed() {
			return false
		}
	}
	return true
}
