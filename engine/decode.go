package engine

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"

	"github.com/docker/docker/api/types/container"
	"github.com/go-faster/jx"
)

// maxExtras bounds the fields of a body that have a value but are not in its type.
const maxExtras = 64

// extra is such a field. It is kept, so that a changed body loses nothing.
type extra struct {
	path  []string
	value jx.Raw
}

// decode fills r.Body with the daemon's own decoder, which folds the case of keys and merges
// repeats. A second pass refuses those repeats, and notes the fields that the decoder dropped.
func (r *Request) decode(data []byte) error {
	if !utf8.Valid(data) {
		return badRequest("invalid JSON: the body is not UTF-8")
	}
	err := json.Unmarshal(data, r.Body)
	if err == nil {
		err = r.checkKeys(jx.DecodeBytes(data), r.Route.Body, make([]string, 0, 8))
	}
	if refusal, ok := errors.AsType[*Error](err); ok {
		return refusal
	} else if err != nil {
		return badRequest("invalid JSON: %v", err)
	}
	r.data = data
	return nil
}

func (r *Request) checkKeys(d *jx.Decoder, t reflect.Type, path []string) error {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	switch next := d.Next(); {
	case next == jx.Array && t.Kind() == reflect.Slice && t.Elem().Kind() != reflect.String:
		i := -1
		return d.Arr(func(d *jx.Decoder) error {
			i++
			return r.checkKeys(d, t.Elem(), append(path, strconv.Itoa(i)))
		})
	case next == jx.Object && t != body[Credential]() && (t.Kind() == reflect.Map || t.Kind() == reflect.Struct):
		return r.checkObject(d, t, path)
	}
	return d.Skip()
}

func (r *Request) checkObject(d *jx.Decoder, t reflect.Type, path []string) error {
	seen := map[string]bool{}
	return d.Obj(func(d *jx.Decoder, key string) error {
		f, identity := field{name: key}, key // keys of a map, such as labels, are exact
		if t.Kind() == reflect.Map {
			f.Type = t.Elem()
		} else if identity = fold(key); fieldsOf(t)[identity].Type != nil {
			f = fieldsOf(t)[identity]
		}
		at := append(path, f.name) //nolint:gocritic // Siblings reuse the slot on purpose.
		if seen[identity] {
			return badRequest("the body gives %q more than once", strings.Join(at, "."))
		}
		seen[identity] = true
		if f.Type == nil {
			return r.noteExtra(d, t, at)
		}
		return r.checkKeys(d, f.Type, at)
	})
}

func (r *Request) noteExtra(d *jx.Decoder, parent reflect.Type, path []string) error {
	value, err := d.Raw()
	if err != nil {
		return err
	}
	key, empty := path[len(path)-1], isEmpty(jx.DecodeBytes(value))
	is := func(name string) bool { return strings.EqualFold(name, key) }
	// Engines up to 26 take HostConfig's fields at the top level; later ones ignore them.
	if parent == body[ContainerCreate]() && (fieldsOf(body[container.HostConfig]())[fold(key)].Type != nil || is("Cpuset")) {
		if !empty || value.Type() == jx.Array && (is("MaskedPaths") || is("ReadonlyPaths")) {
			return badRequest("%q belongs in HostConfig, not at the top of the body", key)
		}
	}
	if empty {
		return nil
	}
	if len(r.extras) == maxExtras {
		return badRequest("the body has more than %d unknown fields", maxExtras)
	}
	r.extras = append(r.extras, extra{slices.Clone(path), value})
	if !slices.ContainsFunc(harmlessKeys[parent], is) {
		r.Unknown = append(r.Unknown, strings.Join(path, "."))
	}
	return nil
}

// isEmpty reports whether the next value is a zero value, or an object of nothing else.
func isEmpty(d *jx.Decoder) bool {
	errSet := errors.ErrUnsupported // any error stops the walk
	switch d.Next() {
	case jx.Array:
		return d.Arr(func(*jx.Decoder) error { return errSet }) == nil
	case jx.Object:
		members, err := d.ObjIter()
		for err == nil && members.Next() {
			if !isEmpty(d) {
				return false
			}
		}
		return err == nil && members.Err() == nil
	}
	value, _ := d.Raw()
	return slices.Contains([]string{"null", `""`, "0", "false"}, strings.TrimSpace(string(value)))
}

// fold maps keys that encoding/json takes for the same field to the same text.
func fold(key string) string {
	return strings.Map(func(r rune) rune {
		if r < utf8.RuneSelf {
			return unicode.ToUpper(r)
		}
		least := r
		for other := unicode.SimpleFold(r); other != r; other = unicode.SimpleFold(other) {
			least = min(least, other)
		}
		return least
	}, key)
}

type field struct {
	name string
	reflect.Type
}

var fieldCache sync.Map

// fieldsOf lists the JSON fields of a struct by folded name.
func fieldsOf(t reflect.Type) map[string]field {
	if cached, ok := fieldCache.Load(t); ok {
		return cached.(map[string]field)
	}
	fields := map[string]field{}
	for _, f := range reflect.VisibleFields(t) {
		name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
		if name == "" {
			name = f.Name
		}
		if f.IsExported() && !f.Anonymous && name != "-" {
			fields[fold(name)] = field{name, f.Type}
		}
	}
	fieldCache.Store(t, fields)
	return fields
}

// encode returns the JSON for the daemon: the client's own bytes, unless the body was changed.
func (r *Request) encode() (data []byte, err error) {
	if !r.bodyChanged {
		return r.data, nil
	}
	if data, err = json.Marshal(r.Body); err != nil {
		return nil, err
	}
	for _, e := range r.extras {
		if data, err = graft(data, e.path, e.value); err != nil {
			return nil, badRequest("the unknown field %q cannot be passed on in this request", strings.Join(e.path, "."))
		}
	}
	r.data, r.bodyChanged = data, false
	return data, nil
}

// graft sets the member at path, whose parents must exist.
func graft(doc []byte, path []string, value []byte) (_ []byte, err error) {
	if len(path) == 0 {
		return value, nil
	}
	var elements []json.RawMessage
	if i, err := strconv.Atoi(path[0]); err == nil && json.Unmarshal(doc, &elements) == nil && i >= 0 && i < len(elements) {
		if elements[i], err = graft(elements[i], path[1:], value); err != nil {
			return nil, err
		}
		return json.Marshal(elements)
	}
	var members map[string]json.RawMessage
	if json.Unmarshal(doc, &members) != nil || members == nil {
		return nil, fmt.Errorf("no object holds %q", path[0])
	}
	if members[path[0]], err = graft(members[path[0]], path[1:], value); err != nil {
		return nil, err
	}
	return json.Marshal(members)
}
