package ownfiles

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"path"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"

	"dockgate/authz/host"
	"dockgate/engine"
	"dockgate/proxy/api"
	"dockgate/proxy/hostpath"
)

// maxJobBinds bounds the work of one create, as each bind of a job's takes a probe.
const maxJobBinds = 64

// job is the [origin] of a caller in a container. Its files are in that container's volumes.
type job struct {
	call *api.Call
	// seen is all that the container mounts, sorted by target. Only those that it can pass on have a Source.
	seen []mount.Mount
}

// findJob returns nil if the container is gone.
func findJob(ctx context.Context, call *api.Call) (origin, error) {
	id := call.Identity.Container
	if !engine.MayBeID(id) { // its create has not finished
		return nil, nil
	}
	description, err := call.Daemon.Inspect(ctx, engine.Container, id)
	if engine.IsNotFound(err) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	var inspected struct {
		HostConfig container.HostConfig
		Mounts     []container.MountPoint
	}
	if err := json.Unmarshal(description, &inspected); err != nil {
		return nil, err
	}
	return &job{call: call, seen: mountsSeen(&inspected.HostConfig, inspected.Mounts)}, nil
}

func mountsSeen(config *container.HostConfig, points []container.MountPoint) []mount.Mount {
	subpaths := map[string]string{} // by target, of the mounts that the container asked for itself
	for _, m := range engine.MountsOf(config) {
		subpaths[path.Clean(m.Target)] = ""
		if m.VolumeOptions != nil {
			subpaths[path.Clean(m.Target)] = m.VolumeOptions.Subpath
		}
	}
	seen := map[string]mount.Mount{}
	for _, point := range points {
		subpath, asked := subpaths[point.Destination]
		inherited := !asked && len(config.VolumesFrom) > 0 // the daemon does not tell such a mount's subpath
		target := path.Join("/", point.Destination)
		seen[target] = mount.Mount{Target: target}
		if point.Type == mount.TypeVolume && !inherited && !strings.HasPrefix(point.Name, host.SubpathVolumePrefix) {
			seen[target] = subpathMount(point.Name, subpath, target, !point.RW)
		}
	}
	for target := range config.Tmpfs {
		target = path.Join("/", target)
		seen[target] = mount.Mount{Target: target}
	}
	return slices.SortedFunc(maps.Values(seen), func(a, b mount.Mount) int { return strings.Compare(a.Target, b.Target) })
}

// around returns the innermost mount that holds a cleaned path, and the mounts below that path.
func (j *job) around(source string) (holder mount.Mount, nested []mount.Mount) {
	for _, m := range j.seen {
		if strings.HasPrefix(source+"/", m.Target+"/") {
			holder = m
		} else if strings.HasPrefix(m.Target, source+"/") {
			nested = append(nested, m)
		}
	}
	return holder, nested
}

func (j *job) has(source string) bool {
	holder, _ := j.around(path.Clean(source))
	return holder.Source != ""
}

func (j *job) admit(ctx context.Context, binds []engine.Bind) error {
	count := 0
	partial := false
	for _, b := range binds {
		holder, nested := j.around(path.Clean(b.Source))
		count += 1 + len(nested)
		partial = partial || holder.Target != path.Clean(b.Source)
		for _, m := range nested {
			if m.Source == "" { // the sibling would see what it covers
				return engine.Errorf(http.StatusForbidden, "forbidden: %q holds the mount %q, which is not a volume of this container's own; "+
					"bind the folders beside it", b.Source, m.Target)
			}
		}
	}
	if count > maxJobBinds {
		return engine.Errorf(http.StatusBadRequest, "a container can pass on at most %d of its paths and mounts in one create", maxJobBinds)
	}
	if partial {
		return RequireSubpaths(ctx, j.call, "a bind of a path below a container's volume")
	}
	return nil
}

// mounts brings the mounts below the source along, as a bind does, so that a read-only one stays so.
func (j *job) mounts(plan *api.Plan, b engine.Bind) []mount.Mount {
	source := path.Clean(b.Source)
	holder, nested := j.around(source)
	if holder.ReadOnly && !b.ReadOnly {
		plan.Warnings = append(plan.Warnings, fmt.Sprintf("%.200q is read-only in this container, and so in the new one too", source))
	}
	subpath := path.Join(holder.VolumeOptions.Subpath, strings.TrimPrefix(source[len(holder.Target):], "/"))
	main := subpathMount(holder.Source, subpath, b.Target, b.ReadOnly || holder.ReadOnly)
	if source != holder.Target {
		if _, others := j.around(holder.Target); holder.VolumeOptions.Subpath != "" || len(others) > 0 {
			main.VolumeOptions.Labels = map[string]string{hostpath.PlainLabel: ""}
		}
		creates := !holder.ReadOnly && b.BindOptions != nil && b.BindOptions.CreateMountpoint
		plan.Before = append(plan.Before, func(ctx context.Context) (err error) {
			main.VolumeOptions.Subpath, err = j.locate(ctx, holder, source, creates)
			return err
		})
	}

	mounts := []mount.Mount{main}
	for _, m := range nested {
		target := path.Join(b.Target, m.Target[len(source):])
		if !covers(plan.Request.Body.(*engine.ContainerCreate), b, target) {
			mounts = append(mounts, subpathMount(m.Source, m.VolumeOptions.Subpath, target, b.ReadOnly || m.ReadOnly))
		}
	}
	return mounts
}

// covers reports whether the request mounts something else, within the bind b, at or above target.
func covers(body *engine.ContainerCreate, b engine.Bind, target string) bool {
	others := slices.Collect(maps.Keys(body.HostConfig.Tmpfs))
	for _, m := range engine.MountsOf(&body.HostConfig) {
		others = append(others, m.Target)
	}
	return slices.ContainsFunc(others, func(other string) bool {
		other = path.Clean(other)
		return strings.HasPrefix(other, path.Clean(b.Target)+"/") && strings.HasPrefix(target+"/", other+"/")
	})
}

// locate returns the subpath of a source that lies below holder's target, with no symlink left in it.
// None may lead to where another mount covers the volume.
func (j *job) locate(ctx context.Context, holder mount.Mount, source string, creates bool) (string, error) {
	relative, err := j.call.HostPaths.Locate(ctx, holder, source, creates, func(found string) bool {
		other, nested := j.around(found)
		return found == source || other.Target == holder.Target && len(nested) == 0
	})
	return path.Join(holder.VolumeOptions.Subpath, relative), err
}

func (*job) complete(*api.Plan) {}
