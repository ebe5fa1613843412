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
func (b *job) pull(ctx context.Context, name string, wanted *pb.Platform) (*build.Image, error) {
	named, err := b.Parse(name)
	if err != nil {
		return nil, err
	}
	if pinned, ok := named.(reference.Canonical); ok { // without its tag, so the next build asks the registry again
		name = pinned.Name() + "@" + pinned.Digest().String()
	}
	platform, err := b.platform(ctx, wanted)
	if err != nil {
		return nil, err
	}
	var id string
	err = b.transfer(ctx, "[internal] pull "+name, named, "pull", func(t images.Transfer) (err error) {
		t.Platform = platforms.Format(platform)
		id, err = b.Images.Pull(ctx, name, t)
		return err
	})
	if err != nil {
		return nil, err
	}
	image, err := b.FindAny(ctx, id, nil)
	if err != nil {
		return nil, err
	}
	containerd, err := b.containerdStore(ctx)
	if err != nil {
		return nil, err
	}
	// The containerd store's pull has picked the platform, and before Engine 28.1 its inspect cannot.
	if image == nil || !containerd && !image.RunsOn(&platform) {
		return nil, build.Invalid("%s is not for %s: name its platform with FROM --platform", name, platforms.Format(platform))
	}
	return image, nil
}

// push sends one of the namespace's tags to its registry, as docker push would.
func (b *job) push(ctx context.Context, named reference.Named) error {
	return b.transfer(ctx, "pushing "+named.String(), named, "pull,push", func(t images.Transfer) error {
		return b.Images.Push(ctx, named.String(), t)
	})
}

// transfer runs a pull or push with the session's login for those actions, and shows it as a step of the build.
func (b *job) transfer(ctx context.Context, title string, named reference.Named, actions string, run func(images.Transfer) error) error {
	login, err := registry.EncodeAuthConfig(b.login(ctx, named, actions))
	if err != nil {
		return err
	}
	step := &control.Vertex{Digest: digest.FromString(rand.Text()).String(), Name: title, Started: timestamppb.Now()}
	b.show(&control.StatusResponse{Vertexes: []*control.Vertex{step}})
	err = run(images.Transfer{User: b.User, Header: http.Header{registry.AuthHeader: {login}}, Progress: func(line []byte) error {
		b.showLayer(step, line)
		return nil
	}})
	ended := &control.Vertex{Digest: step.Digest, Name: title, Started: step.Started, Completed: timestamppb.Now()}
	if err != nil {
		ended.Error = engine.AsError(err).Message
	}
	b.show(&control.StatusResponse{Vertexes: []*control.Vertex{ended}})
	return err
}

// show adds to the build's progress, if a client follows it.
func (b *job) show(progress *control.StatusResponse) {
	if send, found := b.watchers.Load(b.ref); found {
		send.(func(*control.StatusResponse))(progress)
	}
}

// showLayer takes one line of the daemon's progress.
func (b *job) showLayer(step *control.Vertex, line []byte) {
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
	b.show(&control.StatusResponse{Statuses: []*control.VertexStatus{task}})
}
