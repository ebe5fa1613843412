//go:build !windows

package main

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"dockgate/internal/suggest"
	"dockgate/tls"
)

// completeUser offers the names that hold a certificate.
func completeUser(cmd *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
	s, err := loadSettings(cmd)
	if err != nil || len(args) > 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	records, err := s.authority().Records()
	if err != nil {
		return nil, cobra.ShellCompDirectiveError
	}
	return holders(slices.DeleteFunc(records, func(r tls.Record) bool { return !r.Current() })), cobra.ShellCompDirectiveNoFileComp
}

// requireCA stops a command that would otherwise act on a mistyped or unused state folder.
func (s *settings) requireCA() error {
	if !s.authority().Exists() {
		return fmt.Errorf("%s holds no CA: run 'dockgate init', or set DOCKGATE_DIR to the gateway's state folder", s.Dir)
	}
	return nil
}

// records lists every certificate of the built-in CA, and warns of damaged records that matter.
func (s *settings) records() ([]tls.Record, error) {
	records, err := s.authority().Records()
	for _, r := range records {
		if r.Damage != nil && !r.Revoked {
			warnf("%v", r.Damage)
		}
	}
	return records, err
}

// withRecords calls change, under the lock, with the record of every certificate.
func (s *settings) withRecords(change func([]tls.Record) error) error {
	if err := s.requireCA(); err != nil {
		return err
	}
	return s.authority().Locked(func() error {
		records, err := s.records()
		if err != nil {
			return err
		}
		return change(records)
	})
}

// certificatesOf picks all of the user's certificates, or the one whose serial starts as given.
func certificatesOf(all []tls.Record, user, serial string) ([]tls.Record, error) {
	records := slices.DeleteFunc(slices.Clone(all), func(r tls.Record) bool { return r.User != user })
	if len(records) == 0 {
		return nil, fmt.Errorf("the built-in CA has no record of a certificate of %q%s", user, suggest.Hint(user, holders(all)))
	}
	records = slices.DeleteFunc(records, func(r tls.Record) bool { return !strings.HasPrefix(r.Serial, strings.ToUpper(serial)) })
	if serial != "" && len(records) != 1 {
		return nil, fmt.Errorf("%d certificates of %q have a serial that starts with %q: see 'dockgate user list'", len(records), user,
			serial)
	}
	return records, nil
}

// holders lists the users of records that are sorted by user.
func holders(records []tls.Record) (users []string) {
	for _, r := range records {
		users = append(users, r.User)
	}
	return slices.Compact(users)
}

// request completes claims with what a client needs to reach and trust this gateway.
func (s *settings) request(claims tls.Claims, ttl time.Duration, out string) (r tls.Request, err error) {
	r = tls.Request{Claims: claims, TTL: ttl, Address: s.clientAddress()}
	if out != "" {
		r.Bundle, err = filepath.Abs(out)
		if err != nil {
			return r, err
		}
	}
	if s.TLSClientCA != "" {
		builtIn, builtInErr := s.authority().Certificate()
		trusted, err := tls.ReadCertificates(s.TLSClientCA)
		if err := errors.Join(builtInErr, err); err != nil {
			return r, err
		}
		if !slices.ContainsFunc(trusted, builtIn.Equal) {
			return r, errors.New("the gateway would refuse this certificate, as DOCKGATE_TLS_CLIENT_CA does not hold the built-in CA: " +
				"append pki/ca.pem to that file, or issue from your own CA")
		}
	}
	if s.TLSCert != "" {
		chain, err := tls.ReadCertificates(s.TLSCert)
		if err != nil {
			return r, err
		}
		r.ServerCAs = chain[len(chain)-1:]
	}
	return r, nil
}
