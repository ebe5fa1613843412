// Package namespace makes one daemon look like many. The stored name is the ownership: in the
// namespace alice, the container, volume or network "web" is "ns-alice__web" on the daemon.
//
// A [Space] is one namespace's objects, and a [Scope] is one request in it. handlers.go has a row
// for each route that a namespace serves, and kinds.go one for each kind of object that it holds.
package namespace

import (
	"path/filepath"
	"sync"

	"github.com/docker/docker/api/types/network"
	lru "github.com/hashicorp/golang-lru/v2"

	"dockgate/authz"
	"dockgate/authz/policy"
	"dockgate/engine/daemon"
	"dockgate/internal/journal"
	"dockgate/internal/keylock"
	"dockgate/internal/records"
	"dockgate/proxy/build/mediator"
	"dockgate/proxy/cgroup"
	"dockgate/proxy/disk"
	"dockgate/proxy/events"
	"dockgate/proxy/helper"
	"dockgate/proxy/images"
	"dockgate/proxy/subnets"
)

// Options is what a [Manager] works with.
type Options struct {
	// Lookups reads as the look-up user. Daemon does what an allowed request implies, such as
	// the removals of a prune.
	Lookups, Daemon *daemon.Client
	Journal         *journal.Journal
	StateDir        string
	// Events, Builds and Helpers may be nil for a Manager that serves no requests.
	Events  *events.Hub
	Builds  *mediator.Mediator
	Helpers *helper.Runner
	// QuotaOf reads a namespace's quota in the policy of the moment. It may be nil likewise.
	QuotaOf func(namespace string) policy.Quota
}

// Manager holds what the requests of all namespaces share.
type Manager struct {
	// lookups reads as the look-up user. writer does what an allowed request implies.
	lookups, writer *daemon.Client
	events          *events.Hub
	builds          *mediator.Mediator
	helpers         *helper.Runner
	imageStore      *images.Store
	cgroups         *cgroup.Manager
	// owners maps the IDs of containers and anonymous volumes to namespaces, for events that
	// come after the object is gone. It never decides a request.
	owners *lru.Cache[string, string]
	// portNumbers is by container ID.
	portNumbers *lru.Cache[string, portNumbers]
	subnets     *subnets.Allocator
	// bridgesUsed holds the time at which each bridge was last needed, by stored name.
	bridgesUsed sync.Map
	// locks has a key for each namespace's quota, each private port that is being claimed, each network that
	// is being made or used, and each ID that is being renamed or looked up.
	locks keylock.Table

	removals journal.Operation[shadowedVolumes]
	rejoins  journal.Operation[rejoining]
	// networkRecords holds, by stored name, how to make again each network that its user has not removed.
	networkRecords records.Folder[network.CreateRequest]
	// staleAliases is by container ID.
	staleAliases records.Folder[staleAlias]
	// mirrorUses is by stored name.
	mirrorUses records.Folder[mirrorUse]

	tallies  tallies
	meter    *disk.Meter
	diskHost *diskHost
	// gpus holds each container's devices, by ID.
	gpus *lru.Cache[string, []string]
}

// NewManager makes a Manager, and registers its work with the journal.
func NewManager(o Options) *Manager {
	owners, _ := lru.New[string, string](1 << 16) // fails only for a size below 1
	m := &Manager{
		lookups: o.Lookups, writer: o.Daemon, events: o.Events, builds: o.Builds, helpers: o.Helpers, owners: owners,
		imageStore: images.NewStore(o.Lookups, o.Daemon, o.Events, o.Journal),
	}
	m.portNumbers, _ = lru.New[string, portNumbers](1 << 12)
	m.subnets = NewAllocator(o.Lookups, o.Helpers)
	m.cgroups = cgroup.NewManager(o.Daemon, o.Helpers, o.StateDir, o.QuotaOf)
	m.removals = journal.Register(o.Journal, "shadowed-volumes", m.removeUnused)
	m.rejoins = journal.Register(o.Journal, "rejoin", m.repairRejoin)
	m.networkRecords.Dir = filepath.Join(o.StateDir, "networks")
	m.staleAliases.Dir = filepath.Join(o.StateDir, "aliases")
	m.mirrorUses.Dir = filepath.Join(o.StateDir, "mirrors")
	m.tallies.all = map[tallyKey]*tally{}
	m.gpus, _ = lru.New[string, []string](1 << 14)
	m.diskHost = newDiskHost(m, o)
	m.meter = disk.NewMeter(m.diskHost)
	m.cgroups.Returned = m.meter.Wake
	return m
}

// NewAllocator makes the allocator of namespaces' subnets.
func NewAllocator(lookups *daemon.Client, helpers *helper.Runner) *subnets.Allocator {
	owner := func(stored string) string { return authz.QuotaOwner(ownerOf(stored)) } // sandboxes take from their parent's share
	return &subnets.Allocator{Lookups: lookups, Helpers: helpers, Owner: owner}
}
