package main

import (
	"cmp"
	"fmt"
	"strings"

	"al.essio.dev/pkg/shellescape"
	"github.com/spf13/cobra"

	"dockgate/authz/policy"
	"dockgate/proxy/authn"
	"dockgate/tls"
)

func isAccount(user string) bool { return strings.HasPrefix(user, tls.LocalPrefix) }

// addAccount is "user add" for a local account, which needs no certificate.
func (o *userAdd) addAccount(cmd *cobra.Command, s *settings, claims tls.Claims) error {
	for _, flag := range []string{"group", "ttl", "out"} {
		if cmd.Flags().Changed(flag) {
			return usagef("--%s is for certificates, and local accounts get none", flag)
		}
	}
	if _, err := authn.Account(claims.User); err != nil {
		return fmt.Errorf("names that start with %q are those of local accounts: %w", tls.LocalPrefix, err)
	}
	if err := policy.AddAccount(s.policyDir(), claims.User, o.role, claims.Namespace); err != nil {
		return err
	}
	fmt.Printf("Added %s with %s.\nThe account connects through DOCKGATE_SOCKET:\n\n  export DOCKER_HOST=%s\n",
		claims.User, o.access(claims.Namespace), shellescape.Quote("unix://"+cmp.Or(s.Socket, "/run/dockgate/docker.sock")))
	return nil
}

// standing lists what is known of a user's groups and namespace: the current certificates from the
// built-in CA, or a local account's entry in the same form.
func (s *settings) standing(user string) ([]tls.Record, error) {
	if !isAccount(user) {
		return s.authority().Current(user)
	}
	account, err := authn.Account(user)
	if err != nil {
		warnf("%v", err)
		account = &tls.Identity{}
	}
	return []tls.Record{{Claims: tls.Claims{User: user, Groups: account.Groups}}}, nil
}
