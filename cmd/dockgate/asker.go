//go:build !windows

package main

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"dockgate/authz"
	"dockgate/authz/policy"
	"dockgate/proxy/asplugin"
	"dockgate/proxy/review"
	"dockgate/tls"
)

// asker is the flags --as and --as-group, which answer from the files in place of the gateway.
type asker struct {
	user   string
	groups []string
}

func (a *asker) addFlags(cmd *cobra.Command) {
	cmd.Flags().StringVar(&a.user, "as", "",
		"answer for this user from the policy files (default: ask the gateway at DOCKER_HOST about yourself)")
	cmd.Flags().StringArrayVar(&a.groups, "as-group", nil, "a group beside those of the user's certificate (repeatable)")
}

// caller is the user as their newest certificate describes them.
func (a *asker) caller(s *settings) (review.Subject, error) {
	if a.user == asplugin.Anonymous.User { // who alone is not in system:authenticated
		return review.Subject{User: authz.User{Name: a.user, Groups: slices.Concat(asplugin.Anonymous.Groups, a.groups)}}, nil
	}
	records, err := s.claimsOf(a.user)
	if err != nil {
		return review.Subject{}, err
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
	return review.Subject{User: claims.AsUser(), Namespace: claims.Namespace}, nil
}

// askReview gets an answer from the policy files if --as is set, and else from the gateway.
func askReview[T any](ctx context.Context, s *settings, a *asker, query review.Query, path string,
	offline func(context.Context, *policy.Snapshot, review.Subject, review.Query) T,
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
	snapshot, err := s.loadPolicy(query)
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
	gateway, err := findGateway()
	if err != nil {
		return fmt.Errorf("%w; --as USER answers from the policy files", err)
	}
	return gateway.Call(ctx, http.MethodGet, path, query.Values(), nil, answer)
}
