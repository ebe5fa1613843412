package images

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/docker/docker/api/types/container"
	lru "github.com/hashicorp/golang-lru/v2"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"dockgate/engine"
	"dockgate/engine/daemon"
	"dockgate/internal/journal"
	"dockgate/internal/keylock"
	"dockgate/proxy/events"
)

// Store is the images of one daemon. Make one with [NewStore].
type Store struct {
	// Lookups reads. Daemon does what an allowed request implies.
	Lookups, Daemon *daemon.Client
	// Events, if set, gets the events that the daemon's own do not tie to a namespace.
	Events *events.Hub

	locks              keylock.Table
	holds              holds
	downloads, uploads slots

	transfers journal.Operation[*hostNames]
	creations journal.Operation[reservedTags]
	removals  journal.Operation[removal]
	scratches journal.Operation[string]
	markers   journal.Operation[string]

	// renaming is set while names are given back after a prune on the host, and is closed at the end.
	renaming atomic.Pointer[chan struct{}]
	// left has the stored tags that their namespaces took off an image, by removing or moving them.
	// Those are not given back.
	left *lru.Cache[tagOn, bool]
}

// NewStore makes a Store that records its work of several daemon calls in work. hub may be nil.
func NewStore(lookups, client *daemon.Client, hub *events.Hub, work *journal.Journal) *Store {
	s := &Store{Lookups: lookups, Daemon: client, Events: hub}
	s.downloads = slots{name: "download", joinsLayers: true}
	s.uploads = slots{name: "upload"}
	s.transfers = journal.Register(work, "image-transfer", s.repairHostNames)
	s.left, _ = lru.New[tagOn, bool](1 << 14) // fails only for a size below 1
	s.creations = journal.Register(work, "image-creation", s.finishCreation)
	s.removals = journal.Register(work, "image-removal", s.finishRemoval)
	s.scratches = journal.Register(work, "scratch-image", s.removeScratch)
	s.markers = journal.Register(work, "image-marker", s.removeMarker)
	return s
}

// lock is for a few calls to the daemon, and never lasts while a client or a registry is waited
// for. what is its key, and completes "another request is changing ...".
func (s *Store) lock(ctx context.Context, what string) (unlock func(), err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, maxWait, waitedTooLong("another request is changing "+what))
	defer cancel()
	lock, err := s.locks.Acquire(ctx, what, keylock.Exclusive)
	if err != nil {
		return nil, context.Cause(ctx)
	}
	return lock.Release, nil
}

// names is an image's ID and everyone's names for it.
type names struct {
	ID                    string
	RepoTags, RepoDigests []string
}

// record is an image as the daemon has it. The zero value is no image.
type record struct {
	names
	Config     container.Config
	Descriptor *ocispec.Descriptor // on the containerd store
	Metadata   struct{ LastTagTime time.Time }

	description json.RawMessage // the whole of the daemon's reply
}

// tags leaves out the digests that the containerd store lists among them.
func (r names) tags() []string {
	return slices.DeleteFunc(slices.Clone(r.RepoTags), isDigest)
}

// tagsIn lists the image's plain tags in one repository.
func (r names) tagsIn(repository string) []string {
	return slices.DeleteFunc(r.tags(), func(tag string) bool { return repositoryOf(tag) != repository })
}

// digestsIn lists the image's plain names with a digest in one repository.
func (r names) digestsIn(repository string) []string {
	found := slices.DeleteFunc(slices.Concat(r.RepoTags, r.RepoDigests), func(name string) bool {
		return isTag(name) || repositoryOf(name) != repository
	})
	slices.Sort(found)
	return slices.Compact(found)
}

// startWith reports whether any of names does.
func startWith(names []string, prefix string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return strings.HasPrefix(name, prefix) })
}

// inspect takes a full ID or a name with its tag or digest, spelled as the daemon lists it.
func (s *Store) inspect(ctx context.Context, name string) (found record, err error) {
	description, err := s.Lookups.Inspect(ctx, engine.Image, name)
	if engine.IsNotFound(err) {
		return found, nil
	} else if err != nil {
		return found, err
	}
	if err := json.Unmarshal(description, &found); err != nil {
		return found, err
	}
	// The daemon falls back to reading a name as an ID, or a digest without its repository.
	if found.ID != name && !slices.Contains(found.RepoTags, name) && !slices.Contains(found.RepoDigests, name) {
		return record{}, nil
	}
	found.description = description
	return found, nil
}

// lockNames is for adding or removing one of an image's names. The classic store's removal is not
// atomic: it would take along a name that came after its check.
func (s *Store) lockNames(ctx context.Context, id string) (unlock func(), err error) {
	return s.lock(ctx, "the names of the image "+id)
}

func (s *Store) tag(ctx context.Context, id, name string) error {
	unlock, err := s.lockNames(ctx, id)
	if err != nil {
		return err
	}
	defer unlock()
	return s.Daemon.Call(ctx, http.MethodPost, "/images/"+id+"/tag", url.Values{"repo": {name}}, nil, nil)
}

// untag removes a name, and with the last one the image. It never forces, as a stopped container
// may be another's, and never takes untagged parents along, as they may be the host's.
func (s *Store) untag(ctx context.Context, name string) error {
	err := s.Daemon.Call(ctx, http.MethodDelete, "/images/"+name, url.Values{"noprune": {"1"}}, nil, nil)
	if engine.IsNotFound(err) {
		return nil
	}
	return err
}

// accepted turns a reply that reports a failure into an error.
func accepted(reply *http.Response, err error) (*http.Response, error) {
	if err == nil && reply.StatusCode != http.StatusOK {
		return nil, engine.ReadError(reply)
	}
	return reply, err
}

// decode reads a JSON reply and closes it.
func decode(reply *http.Response, out any) error {
	data, err := engine.Hold(reply)
	if err == nil {
		err = json.Unmarshal(data, out)
	}
	return errors.Join(err, reply.Body.Close())
}
