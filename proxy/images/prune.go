package images

import (
	"context"
	"slices"
	"strconv"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/events"
	"github.com/docker/docker/api/types/image"
	"github.com/docker/docker/api/types/mount"

	"dockgate/engine"
)

// Prune removes each of the namespace's own images that takes accepts and that none of its containers uses.
func (s *Scope) Prune(ctx context.Context, takes func(*Image) bool) (report image.PruneReport, err error) {
	own, err := s.own.List(ctx)
	if err != nil {
		return report, err
	}
	users, err := s.findUsers(ctx, own...)
	if err != nil {
		return report, err
	}
	for _, i := range own {
		if len(users[i.ID]) > 0 || !takes(i) {
			continue
		}
		removed, err := s.own.remove(ctx, Match{Image: i}, nil, true)
		if err == nil { // as in the daemon, an image that cannot be removed is passed over
			report.ImagesDeleted = append(report.ImagesDeleted, removed...)
			report.SpaceReclaimed += uint64(max(i.Size, 0))
		}
	}
	actor := events.Actor{Attributes: map[string]string{"reclaimed": strconv.FormatUint(report.SpaceReclaimed, 10)}}
	s.own.Events.Publish(string(s.own.Namespace), events.ImageEventType, events.ActionPrune, actor)
	return report, nil
}

// findUsers lists the namespace's containers under the ID of each image that they run, and of each of
// among that they mount.
func (s *Scope) findUsers(ctx context.Context, among ...*Image) (map[string][]User, error) {
	containers, err := s.containers.Containers(ctx)
	ids := map[string]string{} // by whatever a mount may call the image
	for _, i := range among {
		ids[i.ID] = i.ID
		for _, address := range i.Addresses {
			ids[address] = i.ID
		}
	}
	running := []container.ContainerState{container.StateRunning, container.StatePaused, container.StateRestarting}
	users := map[string][]User{}
	for _, c := range containers {
		used := []string{c.ImageID}
		for _, m := range c.Mounts {
			if m.Type == mount.TypeImage {
				used = append(used, ids[engine.ImageName(m.Name, false)])
			}
		}
		for _, id := range slices.Compact(used) {
			users[id] = append(users[id], User{ID: c.ID, Running: slices.Contains(running, c.State)})
		}
	}
	return users, err
}
