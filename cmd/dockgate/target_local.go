//go:build !windows

package main

import (
	"errors"
	"io/fs"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"reflect"
	"slices"

	"github.com/spf13/cobra"

	"dockgate/authz/policy"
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
	if host != "" && !slices.ContainsFunc(settingFields, given) {
		switch dir, err := defaultDir(); {
		case err == nil && holdsGateway(dir):
			warnf("this acts on %s; for %s, add --remote", dir, host)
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
