package policytest

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"dockgate/authz"
	"dockgate/engine"
	"dockgate/proxy"
	"dockgate/tls"
)

// The verdicts on a request that would be forwarded, without and with warnings.
const allow, warn = "allow", "warn"

// refusals are the other verdicts, by status.
var refusals = map[int]string{
	http.StatusForbidden:           "deny",
	http.StatusNotFound:            "not-found",
	http.StatusBadRequest:          "invalid",
	http.StatusInternalServerError: "error",
}

// Result is what became of a case.
type Result struct {
	Line   int    `json:"line"`
	Name   string `json:"name"`
	Passed bool   `json:"passed"`
	Expect string `json:"expect"`
	Got    string `json:"got"`
	// Message is the refusal or the warnings.
	Message string `json:"message,omitempty"`
	// Lacks is the text that Message should have contained.
	Lacks string `json:"lacks,omitempty"`
}

// Run decides each case, once. The gateway must have been made with f.Daemon.
func (f *File) Run(ctx context.Context, gateway *proxy.Gateway) []Result {
	gateway.Lookups.Resolver = nil // so that the verdicts are the same on every machine
	results := make([]Result, len(f.Cases))
	for i, c := range f.Cases {
		caller := &tls.Identity{User: c.User, Groups: slices.Concat(c.Groups, []string{authz.Authenticated}), Namespace: c.Namespace}
		r := Result{Line: c.Request.Line, Name: cmp.Or(c.Name, c.User+" "+c.Request.Value), Expect: c.Expect, Got: allow}
		if verdict, err := gateway.Decide(ctx, caller, c.request); err != nil {
			refusal := engine.AsError(err)
			r.Got = cmp.Or(refusals[refusal.Status], fmt.Sprint("status ", refusal.Status))
			r.Message = refusal.Error()
		} else if len(verdict.Warnings) > 0 {
			r.Got = warn
			r.Message = strings.Join(verdict.Warnings, "\n")
		}
		if !strings.Contains(r.Message, c.Message) {
			r.Lacks = c.Message
		}
		r.Passed = r.Got == r.Expect && r.Lacks == ""
		results[i] = r
	}
	return results
}
