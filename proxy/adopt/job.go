package adopt

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"
	fscopy "github.com/tonistiigi/fsutil/copy"
	"golang.org/x/sys/unix"

	"dockgate/authz/host"
	"dockgate/engine"
	"dockgate/proxy/helper"
)

// Where the helper has the two volumes.
const (
	fromFolder = "/from"
	toFolder   = "/to"
)

// unlimited is more memory than any host has. What the helper writes counts as its memory until it is
// on disk, and for good on a tmpfs.
const unlimited = 1 << 50

// Job makes one volume a copy of another, with owners, modes, times, links and extended attributes.
// Its target is "FROM/TO".
var Job = &helper.Job{
	Name: "copy",
	Needs: func(target string) helper.Needs {
		from, to, _ := strings.Cut(target, "/")
		asItIs := &mount.VolumeOptions{NoCopy: true}
		return helper.Needs{
			Mounts: []mount.Mount{
				{Type: mount.TypeVolume, Source: from, Target: fromFolder, VolumeOptions: asItIs, ReadOnly: true},
				{Type: mount.TypeVolume, Source: to, Target: toFolder, VolumeOptions: asItIs},
			},
			User: "0:0", Capabilities: []string{"CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "MKNOD", "SETFCAP"},
			Memory: unlimited,
		}
	},
	Run: helper.Func(func(ctx context.Context, _ struct{}, _ *helper.Stream) (struct{}, error) {
		return struct{}{}, copyFolder(ctx, fromFolder, toFolder)
	}),
}

// copyVolume returns once the helper is gone, as the daemon would not remove a volume that it has.
func (a *Adopter) copyVolume(ctx context.Context, from, to string) error {
	failure := a.helpers.Call(ctx, Job, from+"/"+to, struct{}{}, nil)
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	itsHelper := url.Values{"all": {"1"}, "filters": {fmt.Sprintf(`{"volume": [%q], "name": [%q]}`, to, "^/"+host.HelperPrefix)}}
	var helpers []container.Summary
	err := a.daemon.Get(ctx, "/containers/json", itsHelper, &helpers)
	if err == nil && len(helpers) > 0 {
		err = a.daemon.Call(ctx, http.MethodPost, "/containers/"+helpers[0].ID+"/wait", url.Values{"condition": {"removed"}}, nil, new(container.WaitResponse))
	}
	if failure == nil && !engine.IsNotFound(err) {
		failure = err
	}
	if failure != nil {
		return fmt.Errorf("copying the volume %q: %w", from, failure)
	}
	return nil
}

// copyFolder returns once the copy is on disk, as the original is removed next.
func copyFolder(ctx context.Context, from, to string) error {
	fromImage, err := os.ReadDir(to) // a create fills a new volume
	if err != nil {
		return err
	}
	for _, entry := range fromImage {
		if err := os.RemoveAll(filepath.Join(to, entry.Name())); err != nil {
			return err
		}
	}
	if err := fscopy.Copy(ctx, from, "/", to, "/", fscopy.WithCopyInfo(fscopy.CopyInfo{CopyDirContents: true})); err != nil {
		return err
	}
	var top unix.Stat_t
	if err := unix.Stat(from, &top); err != nil {
		return err
	}
	if err := os.Chown(to, int(top.Uid), int(top.Gid)); err != nil {
		return err
	}
	if err := unix.Chmod(to, uint32(top.Mode)&^unix.S_IFMT); err != nil { //nolint:unconvert // The type differs on macOS.
		return err
	}
	unix.Sync()
	return nil
}
