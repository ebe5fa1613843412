package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"dockgate/authz"
	"dockgate/authz/policy"
	"dockgate/engine"
	"dockgate/proxy/review"
	"dockgate/tls"
)

// output is the flag -o.
type output struct{ json bool }

func (o *output) addFlag(cmd *cobra.Command) {
	cmd.Flags().VarP(o, "output", "o", "json, in place of text")
}

func (o *output) Type() string   { return "format" }
func (o *output) String() string { return "" }

func (o *output) Set(format string) error {
	if o.json = format == "json"; !o.json {
		return errors.New("the only format is json")
	}
	return nil
}

// print writes value as JSON, or else whatever text writes, with its tabs aligned.
func (o *output) print(value any, text func(table *tabwriter.Writer)) error {
	if o.json {
		encoder := json.NewEncoder(os.Stdout)
		encoder.SetIndent("", "  ")
		return encoder.Encode(value)
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	text(table)
	return table.Flush()
}

// place is the flags -n and --host-wide.
type place struct {
	namespace string
	hostWide  bool
}

func (p *place) addFlags(cmd *cobra.Command, otherwise string) {
	cmd.Flags().StringVarP(&p.namespace, "namespace", "n", "", "in this namespace (default: "+otherwise+")")
	cmd.Flags().BoolVar(&p.hostWide, "host-wide", false, "outside any namespace")
	cmd.MarkFlagsMutuallyExclusive("namespace", "host-wide")
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error {
		return refuseEmptyFlags(cmd, "namespace", "as", "subresource", "user")
	}
}

// question is the operands and flags that can-i and who-can share.
type question struct {
	place
	output
	subresource string
}

func (q *question) addFlags(cmd *cobra.Command, otherwise string) {
	q.place.addFlags(cmd, otherwise)
	q.addFlag(cmd)
	cmd.Flags().StringVar(&q.subresource, "subresource", "", "such as exec or logs")
}

// parse reads VERB RESOURCE[/NAME] or VERB /URL. As in kubectl, unknown words only warn.
func (q *question) parse(args []string) (review.Query, error) {
	query := review.Query{Namespace: q.namespace, HostWide: q.hostWide}
	if len(args) != 2 || slices.Contains(args, "") {
		return query, usagef("give a verb and a resource, such as: get containers/web --subresource logs")
	}
	query.Verb = args[0]
	if strings.HasPrefix(args[1], "/") {
		query.Path = args[1]
	} else {
		query.Resource, query.Name, _ = strings.Cut(args[1], "/")
		query.Subresource = q.subresource
	}
	if query.Name != "" && q.subresource == "" && engine.Vocabulary()[args[1]] != nil {
		warnf("%q is taken as a name; for the subresource, write: %s --subresource %[1]s", query.Name, query.Resource)
	}
	if query.Resource == "hostpaths" && query.Name != "" && query.Name[0] != '/' {
		query.Name = "/" + query.Name
	}
	a := query.Attributes(authz.User{}, "")
	if err := errors.Join(policy.Vocabulary().Check(a), policy.CheckName(a)); err != nil {
		warnf("%v", err)
	}
	return query, nil
}

func (s *settings) loadPolicy() (*policy.Snapshot, error) {
	return policy.Load(policy.Options{Dir: s.policyDir(), LookupUser: s.LookupUser})
}

// asker is the flags --as and --as-group, which answer from the files in place of the gateway.
type asker struct {
	user   string
	groups []string
}

func (a *asker) addFlags(cmd *cobra.Command) {
	cmd.Flags().StringVar(&a.user, "as", "", "answer for this user from the policy files (default: ask the gateway at DOCKER_HOST about yourself)")
	cmd.Flags().StringArrayVar(&a.groups, "as-group", nil, "a group beside those of the user's certificate (repeatable)")
}

// caller is the user as their newest certificate describes them.
func (a *asker) caller(s *settings) (review.Caller, error) {
	records, err := s.standing(a.user)
	if err != nil {
		return review.Caller{}, err
	}
	claims := tls.Claims{User: a.user}
	if len(records) > 0 {
		claims = records[len(records)-1].Claims
	} else if len(a.groups) == 0 {
		warnf("%q has no current certificate from the built-in CA; give any groups with --as-group", a.user)
	}
	if slices.ContainsFunc(records, func(r tls.Record) bool {
		return r.Namespace != claims.Namespace || !slices.Equal(r.Groups, claims.Groups)
	}) {
		warnf("%q has certificates that differ; this answer is for the newest", a.user)
	}
	claims.Groups = slices.Concat(claims.Groups, a.groups)
	return review.Caller{User: claims.AsUser(), Namespace: claims.Namespace}, nil
}

// askReview gets an answer from the policy files if --as is set, and else from the gateway.
func askReview[T any](ctx context.Context, s *settings, a *asker, query review.Query, path string,
	offline func(context.Context, *policy.Snapshot, review.Caller, review.Query) T,
) (answer T, err error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	if a.user == "" && len(a.groups) > 0 {
		return answer, usagef("--as-group needs --as")
	}
	if a.user == "" {
		err = askGateway(ctx, path, query, &answer)
		return answer, err
	}
	snapshot, err := s.loadPolicy()
	if err != nil {
		return answer, err
	}
	caller, err := a.caller(s)
	if err != nil {
		return answer, err
	}
	return offline(ctx, snapshot, caller, query), nil
}

func askGateway(ctx context.Context, path string, query review.Query, answer any) error {
	host := os.Getenv("DOCKER_HOST")
	if host == "" {
		return errors.New("DOCKER_HOST is not set: source the env.sh of your bundle, or add --as USER to answer from the policy files")
	}
	transport, err := engine.Connect(host, os.Getenv("DOCKER_CERT_PATH"))
	if err != nil {
		return fmt.Errorf("DOCKER_HOST and DOCKER_CERT_PATH: %w", err)
	}
	err = (&engine.Client{Transport: transport}).Get(ctx, path, query.Values(), answer)
	switch {
	case err == nil:
		return nil
	case engine.IsNotFound(err):
		return fmt.Errorf("%s is not a dockgate gateway", host)
	case engine.AsError(err).Status == http.StatusUnauthorized:
		return fmt.Errorf("%s does not accept your certificate: it may have expired, been revoked or come from another CA", host)
	}
	return fmt.Errorf("asking %s: %w", host, cmp.Or(errors.Unwrap(err), err))
}

func warnIncomplete(reasons []string) {
	if len(reasons) > 0 {
		warnf("the list may be incomplete: %s", strings.Join(reasons, "; "))
	}
}
