//go:build !windows

package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"al.essio.dev/pkg/shellescape"
	"github.com/spf13/cobra"

	"dockgate/authz"
	"dockgate/authz/policy/edit"
	"dockgate/tls"
)

var hostName = regexp.MustCompile(`^[a-z0-9]([-a-z0-9_]{0,62})(\.[a-z0-9][-a-z0-9_]{0,62})*$`)

func init() {
	var hosts []string
	cmd := &cobra.Command{
		Use:   "init",
		Short: "Create the CA, server certificate, policy folder and admin bundle",
		Long: "Create the CA, server certificate, policy folder and admin bundle, as the first 'dockgate serve' does.\n" +
			"What exists is kept, so run it again to add a host name.",
		Example: "  dockgate init --host docker.example.com --host 192.0.2.10",
		Args:    cobra.NoArgs,
		RunE: withSettings(func(_ *cobra.Command, s *settings, _ []string) error {
			for i, host := range hosts {
				hosts[i] = strings.ToLower(host)
				if net.ParseIP(host) == nil && !hostName.MatchString(hosts[i]) {
					return usagef("--host takes a host name or IP address, with no scheme or port, not %q", host)
				}
			}
			if len(hosts) > 0 && s.TLSCert != "" {
				return usagef("--host adds a name to the built-in server certificate, but DOCKGATE_TLS_CERT replaces that")
			}
			if err := s.setUp(hosts...); err != nil {
				return err
			}
			if err := edit.EnsureDir(s.policyDir()); err != nil {
				return err
			}
			s.rememberStart()
			fmt.Printf("%s is ready. New bundles point at tcp://%s.\n", s.Dir, s.clientAddress())
			return nil
		}),
	}
	cmd.Flags().StringSliceVar(&hosts, "host", nil,
		"a name or address that clients use for the gateway; bundles get the first (repeatable)")
	rootCmd.AddCommand(cmd)
}

// setUp creates what the state folder lacks. When that includes the admin's bundle, it says how
// to connect, on standard error because standard output may be the audit log.
func (s *settings) setUp(hosts ...string) error {
	if err := os.MkdirAll(s.Dir, 0o700); err != nil {
		return fmt.Errorf("%w; DOCKGATE_DIR chooses another state folder", err)
	}
	ca := s.authority()
	return s.explainOwner(ca.Locked(func() error {
		// A policy folder that goes missing after the first start must stop the gateway.
		if _, err := os.Stat(lastStartFile(s.Dir)); errors.Is(err, fs.ErrNotExist) {
			if err := edit.EnsureDir(s.policyDir()); err != nil {
				return err
			}
			s.rememberStart() // before the admin's bundle says that commands can be run
		}
		if s.TLSCert != "" && s.TLSClientCA != "" {
			return nil
		}
		if err := ca.Create(); err != nil {
			return err
		}
		if s.TLSCert == "" {
			if err := s.ensureServerCertificate(hosts); err != nil {
				return err
			}
		}
		if issued, err := ca.HasIssued(); err != nil || issued || !ca.CanSign() || s.TLSClientCA != "" {
			return err
		}
		request, err := s.request(tls.Claims{User: "admin", Groups: []string{authz.Masters}}, tls.Year, "")
		if err != nil {
			return err
		}
		record, err := ca.Issue(request)
		if errors.Is(err, tls.ErrBundleExists) {
			return fmt.Errorf("%w from an earlier CA: remove it", err)
		} else if err != nil {
			return err
		}
		fmt.Fprintf(os.Stderr, "Created a CA, a policy folder and the user admin in %s.\n%s\n"+
			"To add a user with a Docker of their own:\n\n  dockgate user add alice\n\n",
			s.Dir, connectHelp(ca.BundleDir(record.User, record.Bundle)))
		return nil
	}))
}

// explainOwner adds the likely cause to a denied write: the state folder is another user's, as a
// container's volume is under userns-remap.
func (s *settings) explainOwner(err error) error {
	var folder syscall.Stat_t
	if !errors.Is(err, fs.ErrPermission) || syscall.Stat(s.Dir, &folder) != nil || int(folder.Uid) == os.Geteuid() {
		return err
	}
	return fmt.Errorf("%w; %s belongs to user %d, so run dockgate as that user and not as %d", err, s.Dir, folder.Uid, os.Geteuid())
}

func (s *settings) ensureServerCertificate(hosts []string) error {
	ca := s.authority()
	preferred := ""
	if len(hosts) > 0 {
		preferred = hosts[0]
	}
	if !ca.HasServer() {
		hosts = append(hosts, "localhost", "127.0.0.1", "::1", machineName())
	}
	if ca.CanSign() {
		hosts = append(hosts, listenHost(s.Listen))
	}
	return ca.EnsureServer(preferred, hosts)
}

func connectHelp(bundle string) string {
	return fmt.Sprintf("To connect:\n\n  . %s\n  docker ps\n", shellescape.Quote(filepath.Join(bundle, tls.EnvFile)))
}

// listenHost is the name by which clients reach a listener on address.
func listenHost(address string) string {
	host, _, _ := net.SplitHostPort(address)
	host, _, _ = strings.Cut(host, "%") // an IPv6 zone means nothing to others
	if host == "" || net.ParseIP(host).IsUnspecified() {
		return "localhost"
	}
	return strings.ToLower(host)
}

func machineName() string {
	name, err := os.Hostname()
	name = strings.ToLower(name)
	if err != nil || !hostName.MatchString(name) {
		return "localhost"
	}
	return name
}

// clientAddress is the host:port that goes into a bundle.
func (s *settings) clientAddress() string {
	_, port, _ := net.SplitHostPort(s.Listen)
	host := cmp.Or(s.authority().PreferredHost(), listenHost(s.Listen))
	if certs, err := tls.ReadCertificates(s.TLSCert); err == nil && certs[0].VerifyHostname(host) != nil {
		names := certs[0].DNSNames
		if i := slices.IndexFunc(names, hostName.MatchString); i >= 0 {
			host = names[i]
		}
	}
	return net.JoinHostPort(host, port)
}
