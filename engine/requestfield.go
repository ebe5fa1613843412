package engine

import (
	"maps"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/mount"

	"github.com/docker/docker/api/types/filters"
)

// Kind is a kind of object, spelled as its resource.
type Kind string

// The kinds. An Exec belongs to its container and goes by that container's name.
const (
	Container Kind = "containers"
	Exec      Kind = "exec"
	Image     Kind = "images"
	Volume    Kind = "volumes"
	Network   Kind = "networks"
	Service   Kind = "services"
	Task      Kind = "tasks"
	Node      Kind = "nodes"
	Secret    Kind = "secrets"
	Config    Kind = "configs"
	Plugin    Kind = "plugins"
)

// Intent is what a request does with a name.
type Intent int

// The roles.
const (
	// Existing names an object that must be there.
	Existing Intent = iota
	// Implicit names a volume that the daemon creates if it is missing.
	Implicit
	// New is a name that the request gives to an object.
	New
	// Filter narrows a list.
	Filter
	// Remote names something in a registry.
	Remote
)

// FieldName says where a [RequestField] is: "path", "?parameter", "filters.key" or a field of the body.
type FieldName string

// The fields that handlers treat in a way of their own.
const (
	ImageField       FieldName = "Image"
	LinksField       FieldName = "HostConfig.Links"
	VolumesFromField FieldName = "HostConfig.VolumesFrom"
	NetworkModeField FieldName = "HostConfig.NetworkMode"
	ContainerField   FieldName = "Container"
	AncestorFilter   FieldName = "filters.ancestor"
)

// RequestField is one place where a request names objects.
type RequestField struct {
	Where  FieldName
	Kind   Kind
	Intent Intent
	// Main says that the route's own right is asked for under this name.
	Main bool
	// Rights are further rights that the caller must hold on the object.
	Rights []Right
	// Touches says that the caller must also hold the privileges that the object holds.
	Touches bool
	// AllTags says that an image name without a tag stands for every tag, not for "latest".
	AllTags bool
	// TakesID says that the daemon expects an ID here, and never a name.
	TakesID bool

	// each calls rename on every name in the field, in a fixed order, and stores the results.
	each func(r *Request, rename Rename)
}

// Rename maps a name to the one that should take its place.
type Rename func(name string) string

func fields(list ...RequestField) []RequestField { return list }

func (c RequestField) as(role Intent) RequestField         { c.Intent = role; return c }
func (c RequestField) takingID() RequestField              { c.TakesID = true; return c }
func (c RequestField) main() RequestField                  { c.Main = true; return c }
func (c RequestField) secondary() RequestField             { c.Main = false; return c }
func (c RequestField) needing(needs ...Right) RequestField { c.Rights = needs; return c }
func (c RequestField) touching() RequestField              { c.Touches = true; return c }
func (c RequestField) untaggedMeansAll() RequestField      { c.AllTags = true; return c }

// tagged joins the "tag" parameter to the field's image name, as the daemon does.
func (c RequestField) tagged() RequestField {
	each := c.each
	c.each = func(r *Request, rename Rename) {
		each(r, func(name string) string {
			whole := withTag(name, r.Query.Get("tag"))
			if renamed := rename(whole); renamed != whole {
				r.SetQuery("tag")
				return renamed
			}
			return name
		})
	}
	return c
}

func inPath(kind Kind) RequestField {
	return RequestField{Where: "path", Kind: kind, Main: true, each: func(r *Request, rename Rename) { r.name = rename(r.name) }}
}

func inQuery(key string, kind Kind) RequestField {
	return RequestField{Where: FieldName("?" + key), Kind: kind, each: func(r *Request, rename Rename) {
		names := slices.Clone(r.Query[key])
		renameAll(names, rename)
		r.SetQuery(key, names...)
	}}
}

func inFilter(key string, kind Kind) RequestField {
	return RequestField{Where: FieldName("filters." + key), Kind: kind, Intent: Filter, each: func(r *Request, rename Rename) {
		if !r.Query.Has("filters") {
			return
		}
		args, err := r.Filters()
		if err != nil || !args.Contains(key) {
			return // the daemon reports a broken filter
		}
		names := slices.Sorted(slices.Values(args.Get(key)))
		renamed := slices.Clone(names)
		if renameAll(renamed, rename); !slices.Equal(names, renamed) {
			SetFilter(args, key, renamed...)
			r.SetFilters(args)
		}
	}}
}

// SetFilter replaces the values of one filter.
func SetFilter(args filters.Args, key string, values ...string) {
	for _, old := range args.Get(key) {
		args.Del(key, old)
	}
	for _, value := range values {
		args.Add(key, value)
	}
}

func inBody[T any](field FieldName, kind Kind, each func(body *T, rename Rename)) RequestField {
	return RequestField{Where: field, Kind: kind, each: func(r *Request, rename Rename) {
		each(r.Body.(*T), func(name string) string {
			renamed := rename(name)
			if renamed != name {
				r.BodyChanged()
			}
			return renamed
		})
	}}
}

func renameAll(names []string, rename Rename) {
	for i, name := range names {
		names[i] = rename(name)
	}
}

func renameKeys[V any](values map[string]V, rename Rename) {
	old := maps.Clone(values)
	clear(values)
	for _, key := range slices.Sorted(maps.Keys(old)) {
		values[rename(key)] = old[key]
	}
}

// beforeColon renames the NAME of "NAME[:rest]".
func beforeColon(rename Rename) Rename {
	return func(text string) string {
		name, _, _ := strings.Cut(text, ":")
		return rename(name) + text[len(name):]
	}
}

// volumeOfBind renames the volume of "VOLUME:TARGET[:mode]", and skips host paths and lone targets.
func volumeOfBind(rename Rename) Rename {
	return func(bind string) string {
		if parsed := ParseBind(bind); parsed.Type != mount.TypeVolume || parsed.Source == "" {
			return bind
		}
		return beforeColon(rename)(bind)
	}
}

// containerOfLink renames the container of "NAME[:alias]". The alias defaults to the name as typed.
func containerOfLink(rename Rename) Rename {
	return func(link string) string {
		renamed := beforeColon(rename)(link)
		if renamed != link && !strings.Contains(link, ":") {
			return renamed + ":" + link
		}
		return renamed
	}
}

const containerMode = "container:"

// containerOfMode renames the container of "container:NAME", and skips other modes.
func containerOfMode[T ~string](mode T, rename Rename) T {
	if name, ok := strings.CutPrefix(string(mode), containerMode); ok {
		return T(containerMode + rename(name))
	}
	return mode
}

// networkOfMode renames a network mode that names a network.
func networkOfMode[T ~string](mode T, rename Rename) T {
	if strings.HasPrefix(string(mode), containerMode) {
		return mode
	}
	return T(rename(string(mode)))
}
