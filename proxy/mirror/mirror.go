// Package mirror serves POST /mirror, which the daemon does not have. It carries the file
// synchronization of "dockgate connect" to a helper that has the caller's mirror mounted. Package
// connectwire has the protocol.
package mirror

import (
	"context"
	"net/http"
	"time"

	"github.com/docker/docker/api/types/mount"

	"dockgate/engine"
	"dockgate/filesync"
	"dockgate/proxy/api"
	"dockgate/proxy/connectwire"
	"dockgate/proxy/helper"
	"dockgate/proxy/portforward"
)

// folder is where the helper has the whole volume.
const folder = "/mirror"

// Job is the mirror's end of the synchronization. Its target is the volume. The helper reads and
// changes files of any owner, and on a daemon that remaps users it is remapped as their containers are.
var Job = &helper.Job{
	Name: "mirror",
	Needs: func(volume string) helper.Needs {
		return helper.Needs{
			Mounts: []mount.Mount{{Type: mount.TypeVolume, Source: volume, Target: folder, VolumeOptions: &mount.VolumeOptions{NoCopy: true}}},
			User:   "0:0", Capabilities: []string{"CHOWN", "DAC_OVERRIDE", "FOWNER"},
		}
	},
	Run: helper.Func(func(ctx context.Context, _ struct{}, stream *helper.Stream) (struct{}, error) {
		return struct{}{}, filesync.Serve(ctx, folder, stream)
	}),
	Idle: time.Minute, // a client whose link broke is often back by then
}

// Prepare is the route's handler in every scope.
func Prepare(ctx context.Context, call *api.Call, scope api.Scope, helpers *helper.Runner) (*api.Plan, error) {
	if call.Connect == nil {
		return nil, engine.Errorf(http.StatusBadRequest, "this call is for `dockgate connect`: it needs %s", connectwire.MachineHeader)
	}
	mirror, err := scope.Mirror(ctx)
	if err != nil {
		return nil, err
	}
	plan, err := call.NewPlan()
	if err != nil {
		return nil, err
	}
	mirror.AddTo(plan)
	portforward.Carry(plan, "the stream of a mirror", func(ctx context.Context, _ func()) (portforward.Stream, error) {
		return helpers.Open(ctx, Job, mirror.Volume, struct{}{})
	})
	return plan, nil
}
