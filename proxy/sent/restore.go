package sent

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"path"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"
	lru "github.com/hashicorp/golang-lru/v2"

	"dockgate/engine"
)

// Viewer is who inspects a container.
type Viewer struct{ User, Namespace string }

var (
	recordFields   = schemaOf("HostConfig.ContainerIDFile", "HostConfig.Binds", "HostConfig.Mounts")
	restoredFields = schemaOf(restoredPaths()...)
	// restoredWithMounts is slower. Only an object whose every member is visited can lose one.
	restoredWithMounts = schemaOf(append(restoredPaths(), hostConfigPath+"*")...)
)

func restoredPaths() []string {
	paths := []string{"Name", "Mounts", "Config.Image", "Config.Env.[]", "NetworkSettings.Networks.bridge.Links"}
	for _, member := range slices.Concat(mountMembers, otherMembers, rewordedMembers, []string{"ContainerIDFile"}) {
		paths = append(paths, hostConfigPath+member)
	}
	return paths
}

const hostConfigPath = "HostConfig."

// errFound ends the search for a record early.
var errFound = errors.New("found")

func schemaOf(paths ...string) *engine.ReplySchema {
	var fields []engine.ReplyField
	for _, path := range paths {
		fields = append(fields, engine.ReplyField{Path: path})
	}
	return engine.NewReplySchema(fields...)
}

// Find returns as much of the record in a container's stored description as applies to the viewer, or nil.
// It must not be changed.
func Find(description []byte, viewer Viewer) (*Record, error) {
	if !mayHoldRecord(description) {
		return nil, nil
	}
	var r *Record
	var binds, mounts []byte
	err := recordFields.Read(description, func(field *engine.ReplyField, value []byte) ([]byte, error) {
		switch field.Path {
		case "HostConfig.Binds":
			binds = value
		case "HostConfig.Mounts":
			mounts = value
		default:
			r = parseJSON(value)
			if r == nil || r.Mounts == nil {
				return nil, errFound
			}
		}
		return value, nil
	})
	if errors.Is(err, errFound) {
		err = nil
	}
	if err != nil || r == nil || r.Namespace != viewer.Namespace {
		return nil, err
	}
	if r.Mounts == nil {
		return r, nil
	}
	var stored container.HostConfig
	if err := cmp.Or(decodeIfPresent(binds, &stored.Binds), decodeIfPresent(mounts, &stored.Mounts)); err != nil {
		return nil, err
	}
	if r.Mounts.Digest != Digest(&stored) || r.Mounts.Sender != "" && r.Mounts.Sender != viewer.User {
		withoutMounts := *r
		withoutMounts.Mounts = nil
		return &withoutMounts, nil
	}
	return r, nil
}

func decodeIfPresent(value []byte, into any) error {
	if value == nil {
		return nil
	}
	return json.Unmarshal(value, into)
}

// parsed holds short records by their JSON. Most of a namespace's containers have the same one.
var parsed, _ = lru.New[string, *Record](1024) // fails only for a size below 1

// parseJSON is [Parse] for a ContainerIDFile as JSON. The result must not be changed.
func parseJSON(value []byte) *Record {
	const short = 512
	key := string(value)
	if r, known := parsed.Get(key); known {
		return r
	}
	var file string
	_ = json.Unmarshal(value, &file) // anything but a string holds no record
	r := Parse(file)
	if len(key) <= short {
		parsed.Add(key, r)
	}
	return r
}

// Restore appends to out a description, whose names are already mapped, with what was sent in place
// of what was stored.
func (r *Record) Restore(out, description []byte) ([]byte, error) {
	fields := restoredFields
	if r.Mounts != nil {
		fields = restoredWithMounts
	}
	var name []byte // the daemon puts it before HostConfig
	return fields.Edit(out, description, func(field *engine.ReplyField, value []byte) ([]byte, error) {
		if member, ok := strings.CutPrefix(field.Path, hostConfigPath); ok {
			return r.hostConfigMember(member, value, name)
		}
		switch field.Path {
		case "Name":
			name = bytes.Trim(value, `"`) // which has nothing to unescape
		case "Mounts":
			return r.mountPoints(value)
		case "Config.Image":
			if r.Image != "" {
				return json.Marshal(r.Image)
			}
		case "Config.Env.[]":
			variable, _, _ := strings.Cut(strings.TrimPrefix(string(value), `"`), "=")
			if slices.Contains(r.AddedEnv, variable) {
				return nil, engine.ErrOmit
			}
		default:
			if r.Links != nil {
				return []byte("null"), nil
			}
		}
		return value, nil
	})
}

// hostConfigMember returns the value that was sent for one member of HostConfig.
func (r *Record) hostConfigMember(member string, stored, name []byte) ([]byte, error) {
	sent, changed := r.HostConfig[member]
	switch {
	case member == "Links" && r.Links != nil:
		var links []string
		for _, link := range r.Links {
			linked, alias, _ := strings.Cut(link, ":")
			links = append(links, "/"+linked+":"+string(name)+"/"+alias) // as the daemon shows those on its own bridge
		}
		return json.Marshal(links)
	case member == "Binds" && r.Mounts != nil:
		return r.Mounts.binds(), nil
	case member == "Mounts" && r.Mounts != nil:
		return nil, engine.ErrOmit
	case changed:
		return sent, nil
	}
	return stored, nil
}

// binds is the value of Binds, followed by the member Mounts if any were sent. The daemon leaves that
// one out when it is empty, so it may have no place of its own in the description.
func (m *Mounts) binds() []byte {
	binds := []byte("null")
	if sent := m.HostConfig["Binds"]; sent != nil {
		binds = sent
	}
	if mounts := m.HostConfig["Mounts"]; mounts != nil && string(mounts) != "null" {
		return slices.Concat(binds, []byte(`,"Mounts":`), mounts)
	}
	return binds
}

// mountPoints lists the mounts as the daemon would have made them of what was sent.
func (r *Record) mountPoints(stored []byte) ([]byte, error) {
	if r.Mounts == nil {
		return stored, nil
	}
	var sent container.HostConfig
	var points []container.MountPoint
	err := cmp.Or(
		json.Unmarshal(stored, &points),
		json.Unmarshal(r.Mounts.HostConfig["Binds"], &sent.Binds),
		json.Unmarshal(r.Mounts.HostConfig["Mounts"], &sent.Mounts),
	)
	if err != nil {
		return nil, err
	}
	binds := slices.DeleteFunc(engine.MountsOf(&sent), func(b engine.Bind) bool { return b.Type != mount.TypeBind })
	restored := []container.MountPoint{}
	for _, point := range points {
		added := slices.Contains(r.Mounts.Added, point.Destination)
		replaced := slices.ContainsFunc(binds, func(b engine.Bind) bool { return path.Clean(b.Target) == point.Destination })
		if replaced || added && point.Type == mount.TypeBind {
			continue
		}
		if added { // an anonymous volume, which has no mode
			point.Mode = ""
		}
		restored = append(restored, point)
	}
	for _, b := range binds {
		options := cmp.Or(b.BindOptions, &mount.BindOptions{})
		restored = append(restored, container.MountPoint{
			Type: mount.TypeBind, Source: path.Clean(b.Source), Destination: path.Clean(b.Target), Mode: b.Mode, RW: !b.ReadOnly,
			Propagation: cmp.Or(options.Propagation, mount.PropagationRPrivate),
		})
	}
	return json.Marshal(restored)
}
