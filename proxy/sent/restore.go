package sent

import (
	"cmp"
	"encoding/json"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"
	"github.com/go-faster/jx"

	"dockgate/engine"
)

// Viewer is who inspects a container.
type Viewer struct{ User, Namespace string }

var (
	recordFields   = schemaOf("HostConfig.ContainerIDFile", "HostConfig.Binds", "HostConfig.Mounts")
	restoredFields = schemaOf("Name", "HostConfig", "Mounts", "Config.Image", "Config.Env.[]", "NetworkSettings.Networks.bridge.Links")
)

func schemaOf(paths ...string) *engine.ReplySchema {
	var fields []engine.ReplyField
	for _, path := range paths {
		fields = append(fields, engine.ReplyField{Path: path})
	}
	return engine.NewReplySchema(fields...)
}

// Find returns as much of the record in a container's stored description as applies to the viewer, or nil.
func Find(description []byte, viewer Viewer) (*Record, error) {
	if !mayHoldRecord(description) {
		return nil, nil
	}
	var stored container.HostConfig
	into := map[string]any{
		"HostConfig.ContainerIDFile": &stored.ContainerIDFile, "HostConfig.Binds": &stored.Binds, "HostConfig.Mounts": &stored.Mounts,
	}
	_, err := recordFields.Edit(make([]byte, 0, len(description)), description, func(field *engine.ReplyField, value []byte) ([]byte, error) {
		return value, json.Unmarshal(value, into[field.Path])
	})
	r := Parse(stored.ContainerIDFile)
	if err != nil || r == nil || r.Namespace != viewer.Namespace {
		return nil, err
	}
	if r.Mounts != nil && (r.Mounts.Digest != Digest(&stored) || r.Mounts.Sender != "" && r.Mounts.Sender != viewer.User) {
		r.Mounts = nil
	}
	return r, nil
}

// Restore appends to out a description, whose names are already mapped, with what was sent in place
// of what was stored.
func (r *Record) Restore(out, description []byte) ([]byte, error) {
	var name string // the daemon puts it before HostConfig
	return restoredFields.Edit(out, description, func(field *engine.ReplyField, value []byte) ([]byte, error) {
		switch field.Path {
		case "Name":
			return value, json.Unmarshal(value, &name)
		case "HostConfig":
			return r.hostConfig(value, name)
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

func (r *Record) hostConfig(stored []byte, name string) ([]byte, error) {
	members := map[string]json.RawMessage{}
	maps.Copy(members, r.HostConfig)
	if r.Mounts != nil {
		maps.Copy(members, r.Mounts.HostConfig)
	}
	if r.Links != nil {
		var links []string
		for _, link := range r.Links {
			linked, alias, _ := strings.Cut(link, ":")
			links = append(links, "/"+linked+":"+name+"/"+alias) // as the daemon shows those on its own bridge
		}
		members["Links"], _ = json.Marshal(links) // strings always encode
	}
	var e jx.Encoder
	put := func(key string, value []byte) {
		if key != "Mounts" || string(value) != "null" { // the daemon leaves that one out
			e.FieldStart(key)
			e.Raw(value)
		}
	}
	e.ObjStart()
	err := jx.DecodeBytes(stored).Obj(func(d *jx.Decoder, key string) error {
		value, err := d.Raw()
		if sent, ok := members[key]; ok {
			value = jx.Raw(sent)
			delete(members, key)
		}
		put(key, value)
		return err
	})
	for key, value := range members {
		put(key, value)
	}
	e.ObjEnd()
	return e.Bytes(), err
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
