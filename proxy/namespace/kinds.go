package namespace

import (
	"context"
	"net/http"
	"slices"

	"dockgate/authz/policy"
	"dockgate/engine"
	"dockgate/proxy/images"
)

// Kind is all that is particular to one kind of object in a namespace. Resolving names, the quota,
// prune, clean and "system df" read it.
type Kind struct {
	Name engine.Kind
	// Limit is the quota on their number, or nil.
	Limit func(policy.Quota) *int64

	// notFound is the daemon's message for a missing one, with a %s for its name.
	notFound string
	// borrowedBy is the resource whose use lets a namespace have one of the host's.
	borrowedBy string
	// inspect is the route that describes one.
	inspect *engine.Route
	resolve func(*Scope, context.Context, *engine.Ref) error
	// list and remove are nil for a kind that is part of another.
	list   func(*Manager, context.Context, selection) ([]Item, error)
	remove func(Space, context.Context, Item) error
	// prune is nil for a kind whose prune has a handler of its own.
	prune *pruner
	// usageType is its name in the "type" parameter of GET /system/df, and measure fills in its
	// part of that report, beside the other kinds.
	usageType string
	measure   func(*Scope, context.Context, *diskUsage) error
}

// Kinds lists what a namespace can hold, in an order in which it can be removed.
var Kinds []*Kind

// execs belong to their containers.
var execs *Kind

// The table refers to functions that read it, which Go allows only here.
func init() {
	route := engine.RouteOf
	Kinds = []*Kind{{
		Name:      engine.Container,
		Limit:     func(q policy.Quota) *int64 { return q.Containers },
		notFound:  "No such container: %s",
		inspect:   route("GET /containers/{*}/json"),
		resolve:   (*Scope).resolveContainer,
		list:      (*Manager).containerItems,
		remove:    Space.removeContainerItem,
		prune:     containerPruner,
		usageType: "container",
		measure:   (*Scope).measureContainers,
	}, {
		Name:       engine.Volume,
		Limit:      func(q policy.Quota) *int64 { return q.Volumes },
		notFound:   "get %s: no such volume",
		borrowedBy: "hostvolumes",
		inspect:    route("GET /volumes/{*}"),
		resolve:    (*Scope).resolveVolume,
		list:       (*Manager).volumeItems,
		remove:     Space.removeVolumeItem,
		prune:      volumePruner,
		usageType:  "volume",
		measure:    (*Scope).measureVolumes,
	}, {
		Name:       engine.Network,
		Limit:      func(q policy.Quota) *int64 { return q.Networks },
		notFound:   "network %s not found",
		borrowedBy: "hostnetworks",
		inspect:    route("GET /networks/{*}"),
		resolve:    (*Scope).resolveNetwork,
		list:       (*Manager).networkItems,
		remove:     Space.removeNetworkItem,
		prune:      networkPruner,
	}, {
		Name:       engine.Image,
		Limit:      func(policy.Quota) *int64 { return nil },
		notFound:   "No such image: %s",
		borrowedBy: images.BorrowedBy,
		inspect:    route("GET /images/{*}/json"),
		resolve:    (*Scope).resolveImage,
		list:       (*Manager).imageItems,
		remove:     Space.removeImageItem,
		usageType:  "image",
		measure:    (*Scope).measureImages,
	}}
	execs = &Kind{
		Name:     engine.Exec,
		notFound: "No such exec instance: %s",
		inspect:  route("GET /containers/{*}/json"),
		resolve:  (*Scope).resolveExec,
	}
}

// kindOf takes a kind that one of the routes in [handlers] names. A test checks that each has a row.
func kindOf(name engine.Kind) *Kind {
	if name == execs.Name {
		return execs
	}
	return Kinds[slices.IndexFunc(Kinds, func(kind *Kind) bool { return kind.Name == name })]
}

func missing(kind engine.Kind, name string) error {
	return engine.Errorf(http.StatusNotFound, kindOf(kind).notFound, name)
}
