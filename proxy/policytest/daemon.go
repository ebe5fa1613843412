package policytest

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/docker/docker/api"
	"go.yaml.in/yaml/v3"

	"dockgate/authz"
	"dockgate/engine"
	"dockgate/engine/daemon"
	"dockgate/internal/suggest"
)

var kinds = []string{"containers", "exec", "images", "volumes", "networks", "services", "tasks", "nodes", "secrets", "configs", "plugins"}

// fileDaemon answers the gateway's look-ups from the objects of a file.
type fileDaemon map[engine.Kind][]object

type object struct {
	name, id string
	// fields is an inspect reply, of which a file gives as much as its cases need.
	fields map[string]any
}

func newDaemon(objects map[string]map[string]yaml.Node, faults *authz.Faults) fileDaemon {
	d := fileDaemon{}
	networks := map[string]yaml.Node{"bridge": {}, "host": {}, "none": {}}
	maps.Copy(networks, objects["networks"])
	all := map[string]map[string]yaml.Node{}
	maps.Copy(all, objects)
	all["networks"] = networks
	for kind, byName := range all {
		if !slices.Contains(kinds, kind) {
			faults.Add("objects."+kind, suggest.Unknown("kind of object", kind, kinds))
			continue
		}
		for _, name := range slices.Sorted(maps.Keys(byName)) {
			o, err := newObject(engine.Kind(kind), name, new(byName[name]))
			faults.Add("objects."+kind+"."+name, err)
			d[engine.Kind(kind)] = append(d[engine.Kind(kind)], o)
		}
	}
	return d
}

// newObject gives an object its name, where the daemon keeps that, and an ID if it has none.
func newObject(kind engine.Kind, name string, node *yaml.Node) (object, error) {
	o := object{name: name, fields: map[string]any{}}
	data, err := toJSON(node)
	if err != nil || data != nil && (json.Unmarshal(data, &o.fields) != nil || o.fields == nil) {
		return o, cmp.Or(err, errors.New("must be keys and values, as docker inspect prints them for one object"))
	}
	below := func(key string) map[string]any {
		if _, there := o.fields[key].(map[string]any); !there {
			o.fields[key] = map[string]any{}
		}
		return o.fields[key].(map[string]any)
	}
	idKey := "ID"
	id := fmt.Sprintf("%x", sha256.Sum256([]byte(string(kind)+"/"+name)))
	switch kind {
	case engine.Container:
		idKey, o.fields["Name"] = "Id", "/"+name
		below("Config")
		below("HostConfig")
	case engine.Image:
		o.name = engine.ImageName(name, false)
		idKey, id, o.fields["RepoTags"] = "Id", "sha256:"+id, []string{o.name}
	case engine.Volume, engine.Network, engine.Plugin:
		idKey, o.fields["Name"] = "Id", name
	case engine.Node:
		below("Description")["Hostname"] = name
	case engine.Service, engine.Secret, engine.Config:
		below("Spec")["Name"] = name
	default:
		id = name
	}
	given, _ := o.fields[idKey].(string)
	o.id = cmp.Or(given, id)
	o.fields[idKey] = o.id
	return o, nil
}

func (d fileDaemon) find(kind engine.Kind, name string) (object, bool) {
	if kind == engine.Image && !engine.MayBeID(strings.TrimPrefix(name, "sha256:")) {
		name = engine.ImageName(name, false)
	}
	i := slices.IndexFunc(d[kind], func(o object) bool { return o.name == name })
	if i < 0 {
		i = slices.IndexFunc(d[kind], func(o object) bool {
			return strings.HasPrefix(strings.TrimPrefix(o.id, "sha256:"), strings.TrimPrefix(name, "sha256:"))
		})
	}
	if i < 0 {
		return object{}, false
	}
	return d[kind][i], true
}

// list ignores filters, as the gateway checks for itself what it finds.
func (d fileDaemon) list(kind engine.Kind) any {
	list := []map[string]any{}
	for _, o := range d[kind] {
		if kind == engine.Container {
			labels := o.fields["Config"].(map[string]any)["Labels"]
			list = append(list, map[string]any{"Id": o.id, "Names": []string{"/" + o.name}, "Labels": labels})
		} else {
			list = append(list, o.fields)
		}
	}
	if kind == engine.Volume {
		return map[string]any{"Volumes": list}
	}
	return list
}

func (d fileDaemon) RoundTrip(r *http.Request) (*http.Response, error) {
	route, name := engine.Match(r.Method, r.URL.Path, nil)
	switch {
	case route == nil:
	case !route.OnResource():
		reply, err := engine.NewReply(http.StatusOK, daemon.Defaults{DefaultRuntime: "runc", LoggingDriver: "json-file"})
		if err == nil {
			reply.Header.Set("Api-Version", api.DefaultVersion)
		}
		return reply, err
	case route.Lists():
		return engine.NewReply(http.StatusOK, d.list(engine.Kind(route.Resource)))
	case name != "":
		kind := route.Fields[0].Kind
		if o, found := d.find(kind, name); found {
			return engine.NewReply(http.StatusOK, o.fields)
		}
		return nil, engine.Errorf(http.StatusNotFound, "the test file has no %q under objects.%s", name, kind)
	}
	return nil, fmt.Errorf("a test has no daemon to answer %s %s", r.Method, r.URL.Path)
}
