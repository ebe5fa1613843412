package namespace

import (
	"context"
	"net/http"
	"slices"
	"strconv"
	"time"

	docker "github.com/docker/docker/api/types/events"
	"github.com/docker/docker/api/types/image"
	"github.com/docker/docker/api/types/mount"

	"dockgate/engine"
	"dockgate/proxy/images"
)

// imageUsers lists the namespace's containers under the ID of each image that they run or mount.
func (s Space) imageUsers(ctx context.Context, among ...*images.Image) (map[string][]images.User, error) {
	containers, err := s.containers(ctx)
	ids := map[string]string{} // by whatever a mount may call the image
	for _, i := range among {
		ids[i.ID] = i.ID
		for _, address := range i.Addresses {
			ids[address] = i.ID
		}
	}
	users := map[string][]images.User{}
	for _, c := range containers {
		used := []string{c.ImageID}
		for _, m := range c.Mounts {
			if m.Type == mount.TypeImage {
				used = append(used, ids[engine.ImageName(m.Name, false)])
			}
		}
		for _, id := range slices.Compact(used) {
			users[id] = append(users[id], images.User{ID: c.ID, Running: isRunning(c)})
		}
	}
	return users, err
}

func (s *Scope) removeImage(ctx context.Context, _ engine.Send) (*http.Response, error) {
	match := s.image.matches[0]
	users, err := s.imageUsers(ctx, match.Image)
	if err != nil {
		return nil, err
	}
	report, err := s.ownImageView().Remove(ctx, match, users[match.ID], s.Bool("force"))
	if err != nil {
		return nil, err
	}
	return engine.NewReply(http.StatusOK, report)
}

func (s *Scope) pruneImages(ctx context.Context, _ engine.Send) (*http.Response, error) {
	p, err := readPruneFilters(s.Request, "until", "dangling")
	if err != nil {
		return nil, err
	}
	onlyDangling, err := p.GetBoolOrDefault("dangling", true)
	if err != nil {
		return nil, engine.Errorf(http.StatusBadRequest, "%v", err)
	}
	view := s.ownImageView()
	own, err := view.List(ctx)
	if err != nil {
		return nil, err
	}
	users, err := s.imageUsers(ctx, own...)
	if err != nil {
		return nil, err
	}
	var report image.PruneReport
	for _, i := range own {
		if onlyDangling && len(i.Tags) > 0 || len(users[i.ID]) > 0 || !p.takes(i.Labels, i.Created) {
			continue
		}
		if removed, err := view.Remove(ctx, images.Match{Image: i}, nil, true); err == nil {
			report.ImagesDeleted = append(report.ImagesDeleted, removed...)
			report.SpaceReclaimed += uint64(max(i.Size, 0))
		}
	}
	s.events.Publish(s.name, docker.ImageEventType, docker.ActionPrune, docker.Actor{Attributes: map[string]string{"reclaimed": strconv.FormatUint(report.SpaceReclaimed, 10)}})
	return engine.NewReply(http.StatusOK, report)
}

// imageItems is [Space.Items] for images. One counts as created when it last got a name, as an
// image that was pulled a minute ago may have been built last year.
func (s Space) imageItems(ctx context.Context) (items []Item, err error) {
	view := s.ownImageView()
	own, err := view.List(ctx)
	for _, i := range own {
		tagged, err := view.LastTagged(ctx, i)
		if err != nil {
			return nil, err
		}
		name := slices.Concat(i.Tags, i.Digests, []string{i.ID})[0]
		created := slices.MaxFunc([]time.Time{i.Created, tagged}, time.Time.Compare)
		items = append(items, Item{Kind: engine.Image, Name: name, Created: created, address: i.ID, stored: i.ID})
	}
	return items, err
}

// removeImageItem takes all of the namespace's names off the image.
func (s Space) removeImageItem(ctx context.Context, item Item) error {
	match, err := s.ownImageView().Find(ctx, item.address)
	if engine.IsNotFound(err) {
		return nil
	} else if err == nil {
		_, err = s.ownImageView().Remove(ctx, match, nil, true)
	}
	return err
}
