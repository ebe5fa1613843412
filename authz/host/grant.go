package host

import (
	"context"

	"github.com/docker/docker/api/types/versions"

	"dockgate/authz"
	"dockgate/engine"
)

// SubpathAPI is the API version that brought the subpath of a volume.
const SubpathAPI = "1.45"

// SubpathVolumePrefix starts the name of a volume that binds a granted folder. A path below the
// folder is mounted as a subpath of that volume, as the daemon opens a subpath without leaving the
// volume, which it does not do for a bind. No caller may use such a name, so a volume that already
// has it is the gateway's.
const SubpathVolumePrefix = "dockgate-hostpath-"

// Grant holds the terms on which a request was admitted. The request is safe only once it has been
// changed to keep them. A nil Grant has no terms.
type Grant struct {
	// APIVersion is the daemon's newest. It is set if any bind has a [Folder].
	APIVersion string

	// folders holds the folder that each host path must stay in. A path that is its own folder is
	// there because it was granted read-only.
	folders map[Need]Folder
	// restoresMasks says that the request's masked paths may not replace the daemon's own.
	restoresMasks bool
	cpus          int // the host's, some of whose files are masked
	plainFiles    bool
}

// PlainFilesOnly reports whether the request's archive must be refused if it holds a device node,
// a setuid or setgid file, or file capabilities.
func (g *Grant) PlainFilesOnly() bool { return g != nil && g.plainFiles }

// Folder is a granted host path.
type Folder struct {
	Path     string
	Writable bool
}

// FolderOf returns the granted folder that a bind must be kept in, or kept read-only for. It
// reports false for a bind that may go to the daemon as it is.
func (g *Grant) FolderOf(b engine.Bind) (Folder, bool) {
	if g == nil {
		return Folder{}, false
	}
	folder, ok := g.folders[bindNeed(b)]
	if !ok && b.Relabel { // on a host without SELinux it was judged as if it did not relabel
		b.Relabel = false
		folder, ok = g.folders[bindNeed(b)]
	}
	return folder, ok
}

// MaskedPaths returns the list that the daemon must get in the place of the request's.
func (g *Grant) MaskedPaths(given []string) []string {
	if g == nil || !g.restoresMasks {
		return given
	}
	return restoreMasks(given, g.cpus)
}

// Unmasks reports whether the request's own list, without [Grant.MaskedPaths], shows a path that
// newer engines mask and that the caller may not see.
func (g *Grant) Unmasks(given []string) bool {
	return g != nil && g.restoresMasks && leavesOut(given, maskedPaths)
}

// addFolder notes the folder that an allowed host path must stay in, or says why it cannot be kept there.
func (g *Grant) addFolder(ctx context.Context, call *authz.Call, need Need, granted authz.Answer) (obstacle string, err error) {
	folder := Folder{Path: granted.Name, Writable: granted.FullResource() == hostPaths}
	if folder.Path == "/" { // no symlink leads out of it
		folder.Path = need.Name
	}
	below := folder.Path != need.Name
	if below && need.exact != "" {
		return need.exact, nil
	}
	if !need.confine || !below && folder.Writable {
		return "", nil
	}
	if g.folders == nil {
		g.folders = map[Need]Folder{}
		g.APIVersion, err = call.Daemon.APIVersion(ctx)
		if err != nil {
			return "", err
		}
	}
	if below && versions.LessThan(g.APIVersion, SubpathAPI) {
		return "engines before 26 cannot keep a symlink from leaving it: mount the folder itself", nil
	}
	g.folders[Need{Resource: need.Resource, Name: need.Name}] = folder
	return "", nil
}
