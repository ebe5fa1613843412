// Package subnets gives namespaces' networks small subnets. Left to itself the daemon gives each network
// a whole block of its address pools, and by default those end at 31.
//
// Nothing is stored: what is taken is read from the daemon's networks and the host's routes each time.
package subnets

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/network"

	"dockgate/engine"
	"dockgate/engine/daemon"
	"dockgate/internal/keylock"
	"dockgate/proxy/helper"
)

// MaxPerOwner is how many subnets a namespace may hold unless its quota says otherwise.
const MaxPerOwner = 100

// ErrNoneLeft is in the cause of the error for pools that have no subnet left for a namespace.
var ErrNoneLeft = errors.New("no subnet is left")

// Allocator serves one daemon. Set the exported fields before use.
type Allocator struct {
	Lookups *daemon.Client
	Helpers *helper.Runner
	// Owner returns the namespace of a network by its stored name, or "" for one of the host's.
	Owner func(stored string) string

	locks keylock.Table
	last  netip.Addr // guarded by the lock
}

// Create calls create, which makes the network of request, with a subnet filled in if the request
// leaves that to the daemon. If hasQuota is false, the network's owner gets only a fair share.
func (a *Allocator) Create(ctx context.Context, request *network.CreateRequest, hasQuota bool, create func() error) error {
	if !needsSubnet(request) {
		return create()
	}
	routes, unknown := a.hostRoutes(ctx)
	lock, err := a.locks.Acquire(ctx, "", keylock.Exclusive)
	if err != nil {
		return err
	}
	defer lock.Release()
	space, held, err := a.read(ctx, a.Owner(request.Name))
	if err != nil {
		return err
	}
	space.taken = append(space.taken, routes...)
	space.last = a.last

	asked := request.IPAM
	defer func() { request.IPAM = asked }()
	const tries = 8
	for try := 1; ; try++ {
		subnet, left := space.choose()
		if err := checkShare(held, left, hasQuota); err != nil {
			return err
		}
		if unknown != nil {
			slog.Warn("cannot read the host's routes, so the daemon chooses a network's subnet", "error", unknown)
			return create()
		}
		a.last = subnet.Addr()
		request.IPAM = withSubnet(asked, subnet)
		err := create()
		if err == nil || try == tries || !strings.Contains(engine.AsError(err).Message, "overlap") {
			return err
		}
		space.taken = append(space.taken, subnet) // the host, or another gateway, has just taken it
	}
}

// Room returns how many subnets namespaces hold, and about how many more they can have. It does not
// read the host's routes, and so needs no helper.
func (a *Allocator) Room(ctx context.Context) (used, left int, err error) {
	space, _, err := a.read(ctx, "")
	_, left = space.choose()
	return len(space.ours), left, err
}

func needsSubnet(r *network.CreateRequest) bool {
	otherDriver := r.Driver != "" && r.Driver != "bridge" || r.ConfigOnly || r.ConfigFrom != nil && r.ConfigFrom.Network != ""
	if otherDriver || r.EnableIPv4 != nil && !*r.EnableIPv4 || r.Options["com.docker.network.enable_ipv4"] == "false" {
		return false
	}
	if r.IPAM == nil {
		return true
	}
	choosesIPv4 := slices.ContainsFunc(r.IPAM.Config, func(c network.IPAMConfig) bool {
		return c.Subnet != "" && !strings.Contains(c.Subnet, ":")
	})
	return !choosesIPv4 && (r.IPAM.Driver == "" || r.IPAM.Driver == "default")
}

// withSubnet names the gateway's address too, as inspect shows it only then on some engines.
func withSubnet(asked *network.IPAM, subnet netip.Prefix) *network.IPAM {
	ipam := network.IPAM{Driver: "default"}
	if asked != nil {
		ipam = *asked
	}
	ipv6 := slices.DeleteFunc(slices.Clone(ipam.Config), func(c network.IPAMConfig) bool { return c.Subnet == "" })
	ipam.Config = append([]network.IPAMConfig{{Subnet: subnet.String(), Gateway: subnet.Addr().Next().String()}}, ipv6...)
	return &ipam
}

// checkShare lets a namespace hold no more subnets than it leaves to the others.
func checkShare(held, left int, hasQuota bool) error {
	const removeSome = "Remove the networks that you no longer need (docker network prune), or ask an administrator to "
	switch {
	case !hasQuota && held >= MaxPerOwner:
		return engine.Errorf(http.StatusForbidden, "the namespace has %d networks, which is the limit.\n"+
			removeSome+"set spec.quota.networks of the Namespace.", held)
	case left == 0, !hasQuota && held > 0 && held >= left:
		return &engine.Error{Status: http.StatusForbidden, Cause: ErrNoneLeft, Message: "the daemon's address pools have no subnet " +
			"left for this namespace.\n" + removeSome + `add to "default-address-pools" in the daemon's configuration.`}
	}
	return nil
}

// read returns the daemon's pools and subnets, and how many of those owner holds.
func (a *Allocator) read(ctx context.Context, owner string) (space addressSpace, held int, err error) {
	defaults, err := a.Lookups.Defaults(ctx)
	if err != nil {
		return space, 0, err
	}
	for _, configured := range defaults.DefaultAddressPools {
		if base, err := netip.ParsePrefix(configured.Base); err == nil && base.Addr().Is4() {
			space.pools = append(space.pools, pool{base, min(configured.Size, 32)})
		}
	}
	if space.pools == nil {
		space.pools = stockPools
	}
	err = a.Lookups.EachRow(ctx, "/networks", nil, func(row []byte) error {
		var n struct {
			Name string
			IPAM network.IPAM
		}
		if err := json.Unmarshal(row, &n); err != nil {
			return err
		}
		for _, config := range n.IPAM.Config {
			subnet, err := netip.ParsePrefix(config.Subnet)
			if err != nil || !subnet.Addr().Is4() {
				continue
			}
			space.taken = append(space.taken, subnet)
			if a.Owner(n.Name) != "" {
				space.ours = append(space.ours, subnet)
			}
			if a.Owner(n.Name) == owner {
				held++
			}
		}
		return nil
	})
	return space, held, err
}
