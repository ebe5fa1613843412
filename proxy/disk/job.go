package disk

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"path"
	"sync/atomic"
	"time"

	"github.com/docker/docker/api/types/mount"
	"golang.org/x/sys/unix"

	"dockgate/engine/daemon"
	"dockgate/proxy/helper"
)

// The folders of the daemon's data that the helper reads, which it has under the same names in its root.
const (
	volumesFolder    = "volumes"
	containersFolder = "containers"
)

// Job measures what the daemon's API cannot: logs, free space, and some volumes without all the others.
// Its target is the daemon's data folder. It reads names and sizes, and opens no file.
var Job = &helper.Job{
	Name: "disk",
	Needs: func(root string) helper.Needs {
		needs := helper.Needs{User: "0:0", Capabilities: []string{"DAC_OVERRIDE"}, HostUsers: true, Unlabelled: true}
		for _, folder := range []string{volumesFolder, containersFolder} {
			needs.Mounts = append(needs.Mounts, mount.Mount{
				Type: mount.TypeBind, Source: path.Join(root, folder), Target: "/" + folder, ReadOnly: true,
				BindOptions: &mount.BindOptions{NonRecursive: true}, // or it would keep others' mounts busy
			})
		}
		return needs
	},
	Run: helper.Func(func(ctx context.Context, folders []string, _ *helper.Stream) (found sizes, err error) {
		found.Space, err = spaceAt("/" + volumesFolder)
		found.Bytes = map[string]int64{}
		for _, folder := range folders {
			size, failure := sizeOf(ctx, unix.AT_FDCWD, path.Join("/", folder), 0)
			if errors.Is(failure, errTooDeep) { // it may hide any amount
				size, failure = found.Space.Total-found.Space.Free, nil
			}
			found.Bytes[folder] = size
			err = cmp.Or(err, failure)
		}
		return found, err
	}),
	Idle: 2 * period,
}

// sizes is the job's answer.
type sizes struct {
	Space Space
	Bytes map[string]int64 // by folder
}

// VolumeFolder is where a local volume's files are, for [Files.Sizes].
func VolumeFolder(name string) string { return path.Join(volumesFolder, name) }

// ContainerFolder is where a container's logs are, for [Files.Sizes].
func ContainerFolder(id string) string { return path.Join(containersFolder, id) }

// Files reads the daemon's data folder.
type Files struct {
	Lookups *daemon.Client
	Helpers *helper.Runner

	location atomic.Pointer[location]
}

// location is where the daemon keeps its data.
type location struct {
	Host    string `json:"Name"`
	Root    string `json:"DockerRootDir"`
	expires time.Time
}

func (f *Files) locate(ctx context.Context) (*location, error) {
	if known := f.location.Load(); known != nil && time.Now().Before(known.expires) {
		return known, nil
	}
	found := &location{expires: time.Now().Add(5 * time.Minute)}
	if err := f.Lookups.Info(ctx, found); err != nil {
		return nil, err
	}
	f.location.Store(found)
	return found, nil
}

// Space needs no helper where the gateway is on the daemon's host, and can see its data folder.
func (f *Files) Space(ctx context.Context) (Space, error) {
	at, err := f.locate(ctx)
	if err != nil || at.Root == "" {
		return Space{}, err
	}
	if own, _ := os.Hostname(); own == at.Host { // without a name of its own, it asks the helper
		if space, err := spaceAt(at.Root); err == nil {
			return space, nil
		}
	}
	found, err := f.ask(ctx, nil)
	return found.Space, err
}

// Sizes returns the bytes that each folder takes. One that is gone takes none.
func (f *Files) Sizes(ctx context.Context, folders []string) (map[string]int64, error) {
	if len(folders) == 0 {
		return nil, nil
	}
	found, err := f.ask(ctx, folders)
	return found.Bytes, err
}

func (f *Files) ask(ctx context.Context, folders []string) (found sizes, err error) {
	at, err := f.locate(ctx)
	if err != nil {
		return found, err
	}
	stream, err := f.Helpers.Open(ctx, Job, at.Root, folders)
	if err != nil {
		return found, err
	}
	defer stream.Close()
	err = stream.Wait(&found)
	return found, err
}

func spaceAt(folder string) (Space, error) {
	var disk unix.Statfs_t
	err := unix.Statfs(folder, &disk)
	block := int64(disk.Bsize) //nolint:unconvert // The type differs between platforms.
	return Space{Total: int64(disk.Blocks) * block, Free: int64(disk.Bavail) * block}, err
}

// maxDepth bounds the open folders and the memory of a walk. No path that a program can name is deeper.
const maxDepth = 2048

var errTooDeep = errors.New("the folders are nested too deeply")

// sizeOf adds up the blocks below name, which users may be changing meanwhile. It follows no symlink.
func sizeOf(ctx context.Context, parent int, name string, depth int) (total int64, err error) {
	var stat unix.Stat_t
	if err := unix.Fstatat(parent, name, &stat, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return 0, unlessMoved(err)
	}
	total = stat.Blocks * 512
	if stat.Mode&unix.S_IFMT != unix.S_IFDIR {
		return total / max(int64(stat.Nlink), 1), nil // each of its names has a part
	}
	if depth == maxDepth {
		return 0, errTooDeep
	}
	fd, err := unix.Openat(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0, unlessMoved(err)
	}
	folder := os.NewFile(uintptr(fd), "a folder")
	defer folder.Close()
	for ctx.Err() == nil {
		names, err := folder.Readdirnames(128)
		if err != nil {
			return total, unlessMoved(err)
		}
		for _, child := range names {
			if depth == 0 && child == "mounts" { // a container's shared memory; a volume's files are in _data
				continue
			}
			size, err := sizeOf(ctx, fd, child, depth+1)
			if err != nil {
				return 0, err
			}
			total += size
		}
	}
	return 0, ctx.Err()
}

// unlessMoved drops the errors that only say that there is nothing more under a name.
func unlessMoved(err error) error {
	for _, harmless := range []error{io.EOF, unix.ENOENT, unix.ENOTDIR, unix.ELOOP} {
		if errors.Is(err, harmless) {
			return nil
		}
	}
	return err
}
