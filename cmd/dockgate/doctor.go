//go:build !windows

package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"dockgate/authz/policy"
	"dockgate/engine/daemon"
	"dockgate/proxy/admin"
)

func init() {
	var fixer daemonFixer
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check the daemon, certificates, policy and plugins, and say how to fix them",
		Long: "Check what `dockgate serve` needs, with the settings of its last start and any given here. Use the same account.\n" +
			"Exits with 1 if a check fails; warnings do not count.\n\n" +
			"With --fix, show the daemon.json that a shared host should have and what each line changes. On confirmation, write it\n" +
			"and keep a backup. That takes root. The daemon is never restarted.",
		Args: cobra.NoArgs,
		RunE: withSettings(func(cmd *cobra.Command, s *settings, _ []string) error {
			if err := fixer.checkFlags(); err != nil {
				return err
			}
			if fixer.asked {
				return fixer.run(cmd, s)
			}
			d := &doctor{settings: s, out: cmd.OutOrStdout()}
			primary := d.checkDaemons(cmd.Context())
			if d.checkFolder() {
				d.checkCertificates()
				d.checkPolicy(cmd.Context(), primary)
			}
			if d.failed {
				return exitStatus(exitFailure)
			}
			return nil
		}),
	}
	fixer.addFlags(cmd)
	rootCmd.AddCommand(cmd)
}

// doctor prints each finding as it is made.
type doctor struct {
	*settings
	out    io.Writer
	failed bool
}

func (d *doctor) print(level, subject, text string) {
	text = strings.ReplaceAll(printable(strings.TrimSpace(text)), "\n", "\n"+strings.Repeat(" ", 20))
	_, _ = fmt.Fprintf(d.out, "%-5s %-13s %s\n", level, subject, text) // the exit code still tells
}

func (d *doctor) ok(subject, format string, args ...any) {
	d.print("ok", subject, fmt.Sprintf(format, args...))
}

func (d *doctor) warn(subject, fix, format string, args ...any) {
	d.print("warn", subject, fmt.Sprintf(format, args...)+"\nFix: "+fix)
}

func (d *doctor) fail(subject, fix, format string, args ...any) {
	d.failed = true
	d.print("FAIL", subject, fmt.Sprintf(format, args...)+"\nFix: "+fix)
}

func (d *doctor) checkFolder() (usable bool) {
	_, err := os.ReadDir(d.policyDir())
	info, statErr := os.Stat(d.Dir)
	switch {
	case os.IsNotExist(err):
		d.fail("state folder", "run `dockgate init`, or set DOCKGATE_DIR to the gateway's folder", "%s is not set up", d.Dir)
	case err != nil || statErr != nil:
		d.fail("state folder", "run this command as the account that runs the gateway", "%v", err)
	case info.Mode().Perm()&0o022 != 0:
		d.warn("state folder", "chmod 700 it", "other accounts can write to %s, and so change the policy", d.Dir)
	default:
		d.ok("state folder", "%s", d.Dir)
	}
	return err == nil
}

func (d *doctor) checkCertificates() {
	pki, err := d.openTLS()
	if err != nil {
		d.fail("certificates", "correct or replace that file; `dockgate init` makes the built-in ones that are missing", "%v", err)
		return
	}
	server := pki.Certificate()
	hosts := server.DNSNames
	for _, ip := range server.IPAddresses {
		hosts = append(hosts[:len(hosts):len(hosts)], ip.String())
	}
	fix := "put the CA's key back in pki/, so that the gateway can renew it"
	if d.TLSCert != "" {
		fix = "replace the file in DOCKGATE_TLS_CERT; no restart is needed"
	}
	d.checkExpiry("the server's, for "+strings.Join(hosts, ", ")+",", server.NotAfter, fix)
	for _, ca := range pki.ClientCAs() {
		d.checkExpiry(fmt.Sprintf("the client CA %q", ca.Subject.CommonName), ca.NotAfter,
			"replace the CA, and issue its users new certificates")
	}
	records, err := d.authority().Records()
	if err != nil {
		d.fail("certificates", "let this account read that folder", "%v", err)
	}
	for _, record := range records {
		if record.Damage != nil && !record.Revoked {
			d.fail("certificates", "do not delete that file, as the certificate could then not be revoked", "%v", record.Damage)
		} else if record.Current() && admin.ExpiresSoon(record) {
			d.warn("certificates", "renew it with `dockgate user renew`, or drop it with `dockgate user revoke`",
				"that of user %q ends on %s", record.User, record.Expires.Format(time.DateOnly))
		}
	}
}

func (d *doctor) checkExpiry(what string, end time.Time, fix string) {
	switch left, day := time.Until(end), end.Format(time.DateOnly); {
	case left <= 0:
		d.fail("certificates", fix, "%s expired on %s", what, day)
	case left < admin.ExpiryNotice:
		d.warn("certificates", fix, "%s expires on %s", what, day)
	default:
		d.ok("certificates", "%s is valid until %s", what, day)
	}
}

func (d *doctor) checkPolicy(ctx context.Context, upstream *daemon.Client) {
	snapshot, err := policy.Load(policy.Options{Dir: d.policyDir(), LookupUser: d.LookupUser, Plugins: d.Plugins, Daemon: upstream})
	if err != nil {
		d.fail("policy", "correct those lines; a running gateway keeps its last good policy, but would not start again", "%v", err)
		return
	}
	var names []string
	for _, link := range snapshot.Chain {
		names = append(names, link.Name)
	}
	d.ok("policy", "loads; the authorizers are %s", strings.Join(names, ", "))
	for _, warning := range snapshot.Warnings {
		d.warn("policy", "correct or remove it, as it has no effect", "%s", warning)
	}
	for _, plugin := range snapshot.Plugins {
		if err := plugin.Check(ctx); err != nil {
			d.fail("plugin", "start it, let this account open its socket, or take it off the list; until then every request is refused",
				"%s: %v", plugin, err)
		} else {
			d.ok("plugin", "%s answers", plugin)
		}
	}
}
