//go:build !windows

package main

import (
	"cmp"
	"fmt"
	"strings"

	"al.essio.dev/pkg/shellescape"
	"github.com/spf13/cobra"

	"dockgate/authz"
	"dockgate/authz/policy"
	"dockgate/authz/policy/edit"
	"dockgate/proxy/authn"
	"dockgate/tls"
)

func isAccount(user string) bool { return strings.HasPrefix(user, tls.LocalPrefix) }

func localAccount(user string) (*tls.Identity, error) {
	account, err := authn.Account(user)
	if err != nil {
		return nil, fmt.Errorf("names that start with %q are those of local accounts: %w", tls.LocalPrefix, err)
	}
	return account, nil
}

// addAccount is "user add" for a local account, which needs no certificate.
func (o *userAdd) addAccount(cmd *cobra.Command, s *settings, claims tls.Claims) error {
	for _, flag := range []string{"group", "ttl", "out"} {
		if cmd.Flags().Changed(flag) {
			return usagef("--%s is for certificates, and local accounts get none", flag)
		}
	}
	account, err := localAccount(claims.User)
	if err != nil {
		return err
	}
	var notes []string
	err = edit.AddAccount(s.policyDir(), claims.User, o.role, claims.Namespace, func(before *policy.Snapshot) (err error) {
		// The account's own defaultFor entries are replaced, but its groups' stay.
		if err := checkDefaultNamespace(before, claims, authz.User{Groups: account.Groups}); err != nil {
			return err
		}
		notes, err = o.checkNamespace(before, claims, nil)
		return err
	})
	if err != nil {
		return err
	}
	fmt.Printf("Added %s with %s.\n", claims.User, o.access(claims.Namespace))
	printLines(notes)
	fmt.Println("An account with a shell gets containers only from a daemon that has userns-remap or is rootless; see `dockgate doctor`.")
	fmt.Printf("The account connects through DOCKGATE_SOCKET:\n\n  export DOCKER_HOST=%s\n",
		shellescape.Quote("unix://"+cmp.Or(s.Socket, "/run/dockgate/docker.sock")))
	return nil
}

// claimsOf lists what is known of a user's groups and namespace: the current certificates from the
// built-in CA, or a local account's entry in the same form.
func (s *settings) claimsOf(user string) ([]tls.Record, error) {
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
