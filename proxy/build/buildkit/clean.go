package buildkit

import (
	"context"
	"errors"
	"io"
	"math"
	"slices"
	"strings"

	control "github.com/moby/buildkit/api/services/control"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"dockgate/engine/daemon"
	"dockgate/proxy/build"
)

// Data is what BuildKit keeps of a namespace's builds.
type Data struct {
	// Records are the IDs in the build cache, and Builds the refs in the history.
	Records, Builds []string
}

// FindData lists the cache mounts, the copies of contexts, the files that were copied into steps
// and what was built on those, and the history.
func FindData(ctx context.Context, upstream *daemon.Client, tenants []build.Tenant) (data Data, err error) {
	err = withControl(ctx, upstream, func(builder control.ControlClient) error {
		usage, err := builder.DiskUsage(ctx, &control.DiskUsageRequest{}, grpc.MaxCallRecvMsgSize(math.MaxInt32))
		if err != nil {
			return err
		}
		data.Records = recordsOf(usage.Record, tenants)
		history, err := builder.ListenBuildHistory(ctx, &control.BuildHistoryRequest{EarlyExit: true})
		if err != nil {
			return err
		}
		err = drain(history, func(event *control.BuildHistoryEvent) {
			ref := event.GetRecord().GetRef()
			if slices.ContainsFunc(tenants, func(t build.Tenant) bool { return strings.HasPrefix(ref, string(ownerOf(t, ""))) }) {
				data.Builds = append(data.Builds, ref)
			}
		})
		if status.Code(err) == codes.Unimplemented { // engines before 24 keep no history
			return nil
		}
		return err
	})
	return data, err
}

// recordsOf picks the records with one of the tenants' marks, and those without a mark that were built on them.
func recordsOf(records []*control.UsageRecord, tenants []build.Tenant) (ids []string) {
	children := map[string][]string{}
	for _, record := range records {
		own := func(t build.Tenant) bool {
			if record.RecordType == "exec.cachemount" {
				return strings.Contains(record.Description, ` with id "`+cacheMountPrefix(t))
			}
			return strings.HasSuffix(record.Description, ownerOf(t, "").mark())
		}
		if slices.ContainsFunc(tenants, own) {
			ids = append(ids, record.ID)
		} else if !anyMark.MatchString(record.Description) && record.RecordType != "exec.cachemount" {
			for _, parent := range append(record.Parents, record.Parent) { //nolint:staticcheck // Engine 20.10 sets only Parent.
				children[parent] = append(children[parent], record.ID)
			}
		}
	}
	for i := 0; i < len(ids); i++ {
		id := ids[i]
		ids = append(ids, children[id]...)
		delete(children, id)
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

// Remove deletes the data. BuildKit keeps a record that is in use, or that another's is built on.
func (d Data) Remove(ctx context.Context, upstream *daemon.Client) error {
	return withControl(ctx, upstream, func(builder control.ControlClient) error {
		for _, ref := range d.Builds {
			if _, err := builder.UpdateBuildHistory(ctx, &control.UpdateBuildHistoryRequest{Ref: ref, Delete: true}); err != nil {
				return err
			}
		}
		if len(d.Records) == 0 { // no filter would stand for every record
			return nil
		}
		request := &control.PruneRequest{All: true}
		for _, id := range d.Records {
			request.Filter = append(request.Filter, "id=="+id)
		}
		return prune(ctx, builder, request)
	})
}

// Trim deletes records that no build and no image uses, the least used first, until it has freed that many bytes or none is left.
func Trim(ctx context.Context, upstream *daemon.Client, bytes int64) error {
	return withControl(ctx, upstream, func(builder control.ControlClient) error {
		usage, err := builder.DiskUsage(ctx, &control.DiskUsageRequest{}, grpc.MaxCallRecvMsgSize(math.MaxInt32))
		if err != nil {
			return err
		}
		kept := -bytes
		for _, record := range usage.Record {
			if !record.Shared {
				kept += record.Size
			}
		}
		return prune(ctx, builder, &control.PruneRequest{ReservedSpace: max(kept, 0)})
	})
}

// PruneAll deletes every record that no build uses. With the containerd store that can free more
// than [Trim], as a step that was never exported passes for a part of its base image.
func PruneAll(ctx context.Context, upstream *daemon.Client) error {
	return withControl(ctx, upstream, func(builder control.ControlClient) error {
		return prune(ctx, builder, &control.PruneRequest{All: true})
	})
}

func prune(ctx context.Context, builder control.ControlClient, request *control.PruneRequest) error {
	removed, err := builder.Prune(ctx, request)
	if err != nil {
		return err
	}
	return drain(removed, func(*control.UsageRecord) {})
}

func withControl(ctx context.Context, upstream *daemon.Client, use func(control.ControlClient) error) error {
	upgraded, err := upgrade(ctx, upstream)
	if err != nil {
		return err
	}
	conn, err := connect(upgraded, unmetered())
	if err != nil {
		return errors.Join(err, upgraded.Close())
	}
	defer conn.Close()
	return use(control.NewControlClient(conn))
}

// drain reads a stream to its end.
func drain[Message any](stream grpc.ServerStreamingClient[Message], each func(*Message)) error {
	for {
		message, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		each(message)
	}
}
