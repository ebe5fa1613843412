package buildkit

import (
	"context"
	"math"
	"regexp"
	"slices"
	"strings"

	control "github.com/moby/buildkit/api/services/control"
	"google.golang.org/grpc"

	"dockgate/engine/daemon"
	"dockgate/proxy/build"
)

// CacheMount is the folder of a RUN --mount=type=cache. Unlike the rest of the build cache, it is one tenant's.
type CacheMount struct {
	Tenant build.Tenant
	// Name is the mount's id, or else its target.
	Name string
	// Size is zero while a build uses it.
	Size   int64
	record string
}

const onlyCacheMounts = "type==exec.cachemount"

// cacheMountID matches the end of a record's description, where BuildKit quotes the ID that
// [namespaceScope.confineRun] gave. A user's text can hold the same words only before it, or with escaped quotes.
var cacheMountID = regexp.MustCompile(` with id "dockgate/([a-z0-9.-]+)/((?:[^"\\]|\\.)*)"$`)

// CacheMounts lists those of all namespaces.
func CacheMounts(ctx context.Context, upstream *daemon.Client) (mounts []CacheMount, err error) {
	err = withControl(ctx, upstream, func(builder control.ControlClient) error {
		mounts, err = cacheMounts(ctx, builder)
		return err
	})
	return mounts, err
}

func cacheMounts(ctx context.Context, builder control.ControlClient) (mounts []CacheMount, err error) {
	request := &control.DiskUsageRequest{Filter: []string{onlyCacheMounts}}
	usage, err := builder.DiskUsage(ctx, request, grpc.MaxCallRecvMsgSize(math.MaxInt32))
	for _, record := range usage.GetRecord() {
		if id := cacheMountID.FindStringSubmatch(record.Description); id != nil && record.RecordType == "exec.cachemount" {
			const longest = 200
			name := id[2][:min(len(id[2]), longest)]
			if len(name) > 1 && name[:2] == "//" { // the frontend puts a slash before each
				name = name[1:]
			}
			mounts = append(mounts, CacheMount{Tenant: build.Tenant(id[1]), Name: name, Size: max(record.Size, 0), record: record.ID})
		}
	}
	return mounts, err
}

// PruneCacheMounts removes those of a tenant's that request selects and no build uses, and hands each over.
func PruneCacheMounts(
	ctx context.Context, upstream *daemon.Client, tenant build.Tenant, request *control.PruneRequest, removed func(*control.UsageRecord),
) error {
	return withControl(ctx, upstream, func(builder control.ControlClient) error {
		return pruneCacheMounts(ctx, builder, tenant, request, removed)
	})
}

func pruneCacheMounts(
	ctx context.Context, builder control.ControlClient, tenant build.Tenant, request *control.PruneRequest, removed func(*control.UsageRecord),
) error {
	mounts, err := cacheMounts(ctx, builder)
	mounts = slices.DeleteFunc(mounts, func(mount CacheMount) bool { return mount.Tenant != tenant })
	if err != nil || len(mounts) == 0 {
		return err
	}
	// The user's filters only narrow the list: they never reach a prune, where they could widen it.
	selection := &control.DiskUsageRequest{Filter: request.Filter}
	if strings.Join(request.Filter, "") == "" { // or BuildKit would measure the whole cache
		selection.Filter = []string{onlyCacheMounts}
	}
	selected, err := builder.DiskUsage(ctx, selection, grpc.MaxCallRecvMsgSize(math.MaxInt32))
	if err != nil {
		return err
	}
	own := request.CloneVT()
	own.Filter = nil
	for _, mount := range mounts {
		if slices.ContainsFunc(selected.Record, func(record *control.UsageRecord) bool { return record.ID == mount.record }) {
			own.Filter = append(own.Filter, "id=="+mount.record)
		}
	}
	if len(own.Filter) == 0 { // no filter would stand for every record
		return nil
	}
	records, err := builder.Prune(ctx, own)
	if err != nil {
		return err
	}
	return drain(records, removed)
}

// pruneOwn serves Prune in a namespace.
func (t *Tunnel) pruneOwn(c *call) error {
	request := &control.PruneRequest{}
	release, err := c.receive(request)
	defer release()
	if err != nil {
		return err
	}
	return pruneCacheMounts(c.ctx, t.control, t.Tenant, request, func(record *control.UsageRecord) {
		record.Description = cacheMountID.ReplaceAllString(record.Description, ` with id "$2"`)
		_ = c.SendMsg(record) // a client that left ends the context
	})
}
