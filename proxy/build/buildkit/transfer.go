package buildkit

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"net/http"

	"github.com/containerd/platforms"
	"github.com/distribution/reference"
	"github.com/docker/docker/api/types/registry"
	control "github.com/moby/buildkit/api/services/control"
	"github.com/moby/buildkit/solver/pb"
	"github.com/opencontainers/go-digest"
	"google.golang.org/protobuf/types/known/timestamppb"

	"dockgate/engine"
	"dockgate/proxy/build"
	"dockgate/proxy/images"
)

// pull has the daemon fetch a namespace's base image, and returns it. BuildKit would
// file the layers under the hashes that the image declares, unchecked, and give them to everyone
// who builds on or runs an image with those hashes. The daemon checks them.
func (j *job) pull(ctx context.Context, named reference.Named, wanted *pb.Platform) (*build.Image, error) {
	platform, err := j.platform(ctx, wanted)
	if err != nil {
		return nil, err
	}
	base := build.Base{Name: named.String(), Platform: &platform}
	if pinned, ok := named.(reference.Canonical); ok { // without its tag, so the next build asks the registry again
		base.Name = pinned.Name() + "@" + pinned.Digest().String()
	}
	var image *build.Image
	err = j.transfer(ctx, "[internal] pull "+base.Name, named, "pull", func(t images.Transfer) (err error) {
		image, err = j.PullBase(ctx, base, t)
		return err
	})
	if err != nil {
		return nil, err
	}
	containerd, err := j.containerdStore(ctx)
	// The containerd store's pull has picked the platform, and before Engine 28.1 its inspect cannot.
	if err == nil && !containerd && !image.RunsOn(&platform) {
		err = build.Invalid("%s is not for %s: name its platform with FROM --platform", base.Name, platforms.Format(platform))
	}
	return image, err
}

// transfer runs a pull or push with the session's login for those actions, and shows it as a step of the build.
func (j *job) transfer(ctx context.Context, title string, named reference.Named, actions string, run func(images.Transfer) error) error {
	login, err := registry.EncodeAuthConfig(j.login(ctx, named, actions))
	if err != nil {
		return err
	}
	step := &control.Vertex{Digest: digest.FromString(rand.Text()).String(), Name: title, Started: timestamppb.Now()}
	j.show(&control.StatusResponse{Vertexes: []*control.Vertex{step}})
	err = run(images.Transfer{User: j.User, Header: http.Header{registry.AuthHeader: {login}}, Progress: func(line []byte) error {
		j.showLayer(step, line)
		return nil
	}})
	ended := &control.Vertex{Digest: step.Digest, Name: title, Started: step.Started, Completed: timestamppb.Now()}
	if err != nil {
		ended.Error = engine.AsError(err).Message
	}
	j.show(&control.StatusResponse{Vertexes: []*control.Vertex{ended}})
	return err
}

// show adds to the build's progress, if a client follows it.
func (j *job) show(progress *control.StatusResponse) {
	if send, found := j.watchers.Load(j.ref); found {
		send.(func(*control.StatusResponse))(progress)
	}
}

// showLayer takes one line of the daemon's progress.
func (j *job) showLayer(step *control.Vertex, line []byte) {
	var layer struct {
		ID, Status     string
		ProgressDetail struct{ Current, Total int64 }
	}
	_ = json.Unmarshal(line, &layer) // what cannot be read is not shown
	task := &control.VertexStatus{
		ID: layer.ID, Vertex: step.Digest, Started: step.Started, Timestamp: timestamppb.Now(),
		Current: layer.ProgressDetail.Current, Total: layer.ProgressDetail.Total,
	}
	switch layer.Status {
	case "Pull complete", "Pushed":
		task.Completed = task.Timestamp
	case "Downloading", "Pushing":
	default:
		return
	}
	j.show(&control.StatusResponse{Statuses: []*control.VertexStatus{task}})
}
