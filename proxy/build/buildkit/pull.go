package buildkit

import (
	"context"
	"encoding/json"
	"net/http"

	"github.com/containerd/platforms"
	"github.com/distribution/reference"
	"github.com/docker/docker/api/types/registry"
	control "github.com/moby/buildkit/api/services/control"
	"github.com/moby/buildkit/solver/pb"
	"github.com/opencontainers/go-digest"
	"google.golang.org/protobuf/types/known/timestamppb"

	"dockgate/proxy/build"
	"dockgate/proxy/images"
)

// pull has the daemon fetch a namespace's base image, and returns its stored name. BuildKit would
// file the layers under the hashes that the image declares, unchecked, and give them to everyone
// who builds on or runs an image with those hashes. The daemon checks them.
func (b *job) pull(ctx context.Context, name string, wanted *pb.Platform) (stored string, err error) {
	named, err := b.Parse(name)
	if err != nil {
		return "", err
	}
	if pinned, ok := named.(reference.Canonical); ok { // without its tag, so the next build asks the registry again
		name = pinned.Name() + "@" + pinned.Digest().String()
	}
	platform, err := b.platform(ctx, wanted)
	if err != nil {
		return "", err
	}
	login, err := registry.EncodeAuthConfig(b.service.login(ctx, b.session, reference.Domain(named)))
	if err != nil {
		return "", err
	}
	step := &control.Vertex{Digest: digest.FromString(name + platforms.Format(platform)).String(), Name: "[internal] pull " + name, Started: timestamppb.Now()}
	b.show(&control.StatusResponse{Vertexes: []*control.Vertex{step}})
	id, err := b.Images.Pull(ctx, name, images.Transfer{Header: http.Header{registry.AuthHeader: {login}}, Platform: platforms.Format(platform), Progress: func(line []byte) error {
		b.showDownload(step, line)
		return nil
	}})
	b.show(&control.StatusResponse{Vertexes: []*control.Vertex{{Digest: step.Digest, Name: step.Name, Started: step.Started, Completed: timestamppb.Now()}}})
	if err != nil {
		return "", err
	}
	only := &platform
	if many, _ := b.containerdStore(ctx); many { // its pull has picked the platform, and before 28.1 its inspect cannot
		only = nil
	}
	image, err := b.Find(ctx, id, only)
	if err != nil {
		return "", err
	} else if image == nil {
		return "", build.Invalid("%s is not for %s: name its platform with FROM --platform", name, platforms.Format(platform))
	}
	return image.Name, nil
}

// show adds to the build's progress, if a client follows it.
func (b *job) show(progress *control.StatusResponse) {
	if send, found := b.watchers.Load(b.ref); found {
		send.(func(*control.StatusResponse))(progress)
	}
}

// showDownload takes one line of the daemon's progress.
func (b *job) showDownload(step *control.Vertex, line []byte) {
	var layer struct {
		ID, Status     string
		ProgressDetail struct{ Current, Total int64 }
	}
	_ = json.Unmarshal(line, &layer) // what cannot be read is not shown
	task := &control.VertexStatus{
		ID: layer.ID, Vertex: step.Digest, Current: layer.ProgressDetail.Current, Total: layer.ProgressDetail.Total, Started: step.Started, Timestamp: timestamppb.Now(),
	}
	if layer.Status == "Pull complete" {
		task.Completed = task.Timestamp
	} else if layer.Status != "Downloading" {
		return
	}
	b.show(&control.StatusResponse{Statuses: []*control.VertexStatus{task}})
}
