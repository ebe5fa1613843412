//go:build !windows

package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io/fs"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/docker/docker/api/types/network"
	"github.com/docker/docker/api/types/system"
	"github.com/docker/docker/api/types/versions"

	"dockgate/engine"
	"dockgate/engine/daemon"
	"dockgate/proxy/namespace"
)

const (
	doctorTimeout = 10 * time.Second
	poolsFix      = `set "default-address-pools": [{"base": "10.200.0.0/14", "size": 24}], ` +
		`or another free range, in daemon.json and restart the daemon`
)

// checkDaemons returns the primary node's client, if it answers.
func (d *doctor) checkDaemons(ctx context.Context) (primary *daemon.Client) {
	addresses := d.upstreams()
	swarmID := ""
	for i, address := range addresses {
		ctx, cancel := context.WithTimeout(ctx, doctorTimeout)
		upstream, info := d.checkDaemon(ctx, address)
		if upstream != nil && i == 0 {
			primary = upstream
			d.checkUserIDs(daemon.Defaults{SecurityOptions: info.SecurityOptions})
			d.checkPools(ctx, upstream)
		}
		cancel()
		switch {
		case upstream == nil || len(addresses) == 1:
		case info.Swarm.Cluster == nil || info.Swarm.Cluster.ID == "":
			d.fail("swarm", "`docker node promote` it, or take it out of DOCKGATE_UPSTREAM", "%s is not a working Swarm manager", address)
		case swarmID != "" && info.Swarm.Cluster.ID != swarmID:
			d.fail("swarm", "take it out of DOCKGATE_UPSTREAM", "%s manages another Swarm, so it is never used", address)
		default:
			swarmID = info.Swarm.Cluster.ID
			d.ok("swarm", "%s manages Swarm %s", address, swarmID)
		}
	}
	return primary
}

func (d *doctor) checkDaemon(ctx context.Context, address string) (*daemon.Client, *system.Info) {
	transport, err := daemon.Connect(address, d.UpstreamCertPath)
	if err != nil {
		d.fail("daemon", "correct DOCKGATE_UPSTREAM or DOCKGATE_UPSTREAM_CERT_PATH", "%v", err)
		return nil, nil
	}
	upstream := &daemon.Client{Transport: transport}
	info := &system.Info{}
	api, err := upstream.APIVersion(ctx)
	if err == nil {
		err = upstream.Info(ctx, info)
	}
	if err != nil {
		d.fail("daemon", daemonFix(err), "%s: %s", address, strings.ReplaceAll(cmp.Or(errors.Unwrap(err), err).Error(), "\n", ": "))
		return nil, nil
	}
	d.ok("daemon", "%s is Engine %s, API %s", address, info.ServerVersion, api)
	if versions.LessThan(api, "1.45") {
		d.warn("daemon", "upgrade to Engine 26 or later",
			"below API 1.45 a hostpaths grant covers only the exact path, not what is below it")
	}
	if path, local := strings.CutPrefix(address, "unix://"); local {
		if socket, err := os.Stat(path); err == nil && socket.Mode().Perm()&0o002 != 0 {
			d.warn("daemon", "chmod 660 it", "every account can open %s, and so go round the gateway", path)
		}
	}
	for _, warning := range info.Warnings {
		if strings.Contains(warning, "without encryption") || strings.Contains(warning, "without TLS client verification") {
			d.warn("daemon", "remove the daemon's tcp:// host, or give it --tlsverify",
				"it also listens on TCP without checking clients, which goes round the gateway")
		}
	}
	return upstream, info
}

func (d *doctor) checkUserIDs(defaults daemon.Defaults) {
	if defaults.SeparatesUsers() {
		d.ok("user IDs", "a container's root is not the host's")
		return
	}
	d.warn("user IDs", "if any user has a shell on the daemon's host, set userns-remap; `dockgate doctor --fix` shows what it changes",
		"a container's users are the host's, so whoever has both a container and a shell there can become root.\n"+
			`Local accounts get no containers without privileges "shell-and-containers"`)
}

func daemonFix(err error) string {
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	switch {
	case errors.Is(err, fs.ErrPermission):
		return "add this account to the socket's group, usually docker, or run as root"
	case untrusted || strings.Contains(err.Error(), "tls: "):
		return "put the daemon's CA, and a client certificate that it trusts, in DOCKGATE_UPSTREAM_CERT_PATH"
	case engine.AsError(err).Status == http.StatusForbidden:
		return "an authorization plugin in the daemon must allow this account's calls"
	}
	return "start the daemon, or set DOCKGATE_UPSTREAM to its address"
}

// checkPools matters because each namespace and each Compose project takes a network.
func (d *doctor) checkPools(ctx context.Context, upstream *daemon.Client) {
	var networks []network.Summary
	if err := upstream.Get(ctx, "/networks", nil, &networks); err != nil {
		d.fail("address pools", daemonFix(err), "cannot list the networks: %v", err)
		return
	}
	for _, n := range networks {
		if n.Name == network.NetworkBridge && n.Options["com.docker.network.bridge.enable_icc"] != "false" {
			d.warn("daemon", `set "icc": false in daemon.json, as "dockgate doctor --fix" does, and restart the daemon`,
				"BuildKit runs every user's steps on the default bridge, where they reach each other and the host's containers")
		}
	}
	used, left, err := namespace.NewAllocator(upstream, nil).Room(ctx)
	switch {
	case err != nil:
		d.fail("address pools", daemonFix(err), "cannot count the subnets: %v", err)
	case left*4 <= used:
		d.warn("address pools", "remove unused networks, or "+poolsFix, "namespaces use %d subnets, and about %d are left", used, left)
	default:
		d.ok("address pools", "namespaces use %d subnets, and about %d are left", used, left)
	}
}
