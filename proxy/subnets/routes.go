package subnets

import (
	"context"
	"net/netip"
	"slices"
	"time"

	"dockgate/proxy/helper"
)

// Routes is the job that lists the IPv4 ranges which the daemon's host routes, in all its tables.
var Routes = &helper.Job{
	Name:  "routes",
	Needs: func(string) helper.Needs { return helper.Needs{Network: "host"} },
	Run:   helper.Func(func(context.Context, struct{}, *helper.Stream) ([]netip.Prefix, error) { return readRoutes() }),
	Idle:  10 * time.Minute,
}

// widestRoute leaves out the default route, and the halves of it that VPNs add.
const widestRoute = 8

func (a *Allocator) hostRoutes(ctx context.Context) (routes []netip.Prefix, err error) {
	stream, err := a.Helpers.Open(ctx, Routes, "", struct{}{})
	if err != nil {
		return nil, err
	}
	defer stream.Close()
	err = stream.Wait(&routes)
	return slices.DeleteFunc(routes, func(route netip.Prefix) bool { return route.Bits() < widestRoute }), err
}
