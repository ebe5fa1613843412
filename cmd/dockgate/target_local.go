//go:build !windows

package main

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"dockgate/authz/policy"
	"dockgate/client/login"
	"dockgate/proxy"
	"dockgate/proxy/admin"
)

// systemDir is root's state folder, and the package's.
const systemDir = "/var/lib/dockgate"

// endpoints makes the rows of the table in package proxy/admin. Each feature adds its own in an init
// function. The gateway is nil where a command calls them in its own process.
var endpoints []func(*settings, *proxy.Gateway) []admin.Endpoint

func (s *settings) addEndpoints(table *admin.Table, gateway *proxy.Gateway) {
	for _, rows := range endpoints {
		table.Add(rows(s, gateway)...)
	}
}

// localTarget returns the state folder, or nil if the command is to go to the docker CLI's gateway.
// host is that gateway, or empty if there is none.
func localTarget(cmd *cobra.Command, host string) (*target, error) {
	given := func(setting reflect.StructField) bool {
		_, set := os.LookupEnv(envPrefix + setting.Tag.Get("env"))
		return set || cmd.Flags().Changed(flagName(setting))
	}
	if !slices.ContainsFunc(settingFields, given) {
		switch dir, err := defaultDir(); {
		case err == nil && holdsGateway(dir):
			if host != "" {
				warnf("this acts on %s; for %s, add --remote", dir, host)
			}
		case holdsGateway(systemDir) && host == "":
			return nil, usagef("this machine has a gateway in %s: add sudo, or run 'dockgate login' first", systemDir)
		case holdsGateway(systemDir) && !onThisMachine(host): // sudo may have been forgotten
			return nil, usagef("this machine has a gateway in %s, and the docker CLI uses %s: "+
				"add sudo for the first, or --remote for the second", systemDir, host)
		default:
			return nil, nil
		}
	}
	s, err := loadSettings(cmd)
	if err != nil {
		return nil, err
	}
	table := admin.NewTable()
	s.addEndpoints(table, nil)
	load := func() (*policy.Snapshot, error) {
		return policy.Load(policy.Options{Dir: s.policyDir(), LookupUser: s.LookupUser})
	}
	return &target{caller: admin.Local{Table: table, Load: load}, auditLog: s.AuditLog}, nil
}

// serverOnly lists the commands that change a gateway and have no endpoint.
var serverOnly = []string{"user add", "user renew", "user revoke", "namespace clean", "namespace adopt"}

// explainOnLaptop replaces the failure of such a command on a machine that has a login and no gateway.
func (s *settings) explainOnLaptop(cmd *cobra.Command, failure error) error {
	if failure == nil || !slices.Contains(serverOnly, strings.TrimPrefix(cmd.CommandPath(), "dockgate ")) || holdsGateway(s.Dir) {
		return failure
	}
	if home, err := login.FindHome(); err == nil {
		if logins, _ := home.List(); len(logins) > 0 { // a damaged one is reported elsewhere
			return fmt.Errorf("'%s' works only on the gateway's machine, as root. From here, 'dockgate invite' and "+
				"'dockgate user remove' add and remove people", cmd.CommandPath())
		}
	}
	return failure
}

// holdsGateway reports whether dir is a state folder, or is closed to this account and so may be one.
func holdsGateway(dir string) bool {
	for _, part := range []string{"policy", "pki"} {
		if _, err := os.Stat(filepath.Join(dir, part)); err == nil || errors.Is(err, fs.ErrPermission) {
			return true
		}
	}
	return false
}

func onThisMachine(host string) bool {
	address, err := url.Parse(host)
	return err == nil && (address.Scheme == "unix" || address.Hostname() == "localhost" || net.ParseIP(address.Hostname()).IsLoopback())
}
