// Package hostpath keeps a bind within its granted folder, and still makes it behave like a plain
// bind. A path below the folder is mounted as the subpath of a volume, for which the daemon neither
// creates a missing folder nor follows an absolute symlink. So the gateway does both.
//
// The gateway may not see the daemon's files, so it works through a probe: a container without an
// image, never started, that mounts only the granted folder. The daemon serves the archive
// endpoints inside that container's root, so no symlink or race can lead the work anywhere else.
// Nothing found here is trusted later: at every start the daemon opens the subpath within the folder.
package hostpath

import (
	"context"
	"net/http"
	"path"
	"slices"
	"strings"

	"dockgate/engine"
	"dockgate/engine/daemon"
	"dockgate/internal/journal"
)

// Preparer readies the subpaths of containers that are about to be created or started.
type Preparer struct {
	daemon *daemon.Client
	// probes records each probe's name, so that a crash leaves none behind.
	probes journal.Operation[string]
}

// NewPreparer returns a Preparer that calls the daemon with client.
func NewPreparer(client *daemon.Client, work *journal.Journal) *Preparer {
	p := &Preparer{daemon: client}
	p.probes = journal.Register(work, "hostpath-probe", p.removeProbe)
	return p
}

// Prepare creates the missing subpaths that may be created, and replaces each that passes through
// an absolute symlink by its target. It refuses one that is missing or leads out of its folder.
func (p *Preparer) Prepare(ctx context.Context, subpaths []Subpath) error {
	byFolder := map[string][]Subpath{}
	for _, subpath := range subpaths {
		byFolder[subpath.folder()] = append(byFolder[subpath.folder()], subpath)
	}
	for folder, below := range byFolder {
		if err := p.prepareFolder(ctx, folder, below); err != nil {
			return err
		}
	}
	return nil
}

// Restore creates the subpaths of an existing container that have gone, as Docker does at each
// start. It leaves any failure to that start, which reports it.
func (p *Preparer) Restore(ctx context.Context, subpaths []Subpath) {
	_ = p.Prepare(ctx, slices.DeleteFunc(subpaths, func(subpath Subpath) bool { return !subpath.creates() }))
}

func (p *Preparer) prepareFolder(ctx context.Context, folder string, subpaths []Subpath) error {
	// The probe sees the folder twice: at its own path, where absolute symlinks point, and beside it.
	// A path that starts at the second and ends at the first has passed a link that the daemon would refuse.
	beside := path.Join(path.Dir(folder), probePrefix+path.Base(folder))
	creates := false
	var sources []string
	for _, subpath := range subpaths {
		creates = creates || subpath.creates()
		sources = append(sources, path.Join(beside, subpath.Subpath))
	}
	probe, err := p.openProbe(ctx, folder, creates, folder, beside)
	if err != nil {
		return err
	}
	defer probe.close(ctx)
	targets, err := probe.resolve(ctx, sources)
	if err != nil {
		return err
	}

	var missing []string
	for i, subpath := range subpaths {
		typed := path.Join(folder, subpath.Subpath)
		relative, stays := below(beside, targets[i])
		if !stays {
			relative, stays = below(folder, targets[i])
			subpath.Subpath = relative
		}
		if !stays {
			return engine.Errorf(http.StatusForbidden, "%q: %s %q", typed, leadsOut, folder)
		}
		exists, err := probe.exists(ctx, path.Join(folder, relative))
		switch {
		case err != nil:
			return err
		case exists:
		case subpath.creates():
			missing = append(missing, relative)
		default:
			return missingSource(typed)
		}
	}
	return probe.makeFolders(ctx, folder, missing)
}

// below returns target relative to folder, where "." is the folder itself.
func below(folder, target string) (relative string, ok bool) {
	if target == folder {
		return ".", true
	}
	return strings.CutPrefix(target, folder+"/")
}
