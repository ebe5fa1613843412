package engine

import (
	"bytes"
	"encoding/json"
	"errors"
	"math"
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
	case next == jx.Object && t.Kind() == reflect.Map:
		return r.checkMap(d, t, path)
	case next == jx.Object && t.Kind() == reflect.Struct && t != body[Credential]():
		return r.checkStruct(d, t, path)
	}
	return d.Skip()
}

// checkMap takes keys, such as labels, exactly as they are.
func (r *Request) checkMap(d *jx.Decoder, t reflect.Type, path []string) error {
	seen := map[string]bool{}
	return d.Obj(func(d *jx.Decoder, key string) error {
		if seen[key] {
			return repeated(append(path, key))
		}
		seen[key] = true
		return r.checkKeys(d, t.Elem(), append(path, key))
	})
}

func (r *Request) checkStruct(d *jx.Decoder, t reflect.Type, path []string) error {
	var seen [math.MaxUint8 + 1]bool
	fields, seenExtras := fieldsOf(t), map[string]bool{}
	return d.ObjBytes(func(d *jx.Decoder, key []byte) error {
		f, known := fields[string(key)]
		if !known {
			folded := fold(string(key))
			if f, known = fields[folded]; !known {
				if seenExtras[folded] {
					return repeated(append(path, string(key)))
				}
				seenExtras[folded] = true
				return r.noteExtra(d, t, append(path, string(key)))
			}
		}
		if seen[f.slot] {
			return repeated(append(path, f.name))
		}
		seen[f.slot] = true
		return r.checkKeys(d, f.Type, append(path, f.name))
	})
}

func repeated(path []string) error {
	return badRequest("the body gives %q more than once", strings.Join(path, "."))
}

func (r *Request) noteExtra(d *jx.Decoder, parent reflect.Type, path []string) error {
	value, err := d.Raw()
	if err != nil {
		return err
	}
	key, empty := path[len(path)-1], isEmpty(jx.DecodeBytes(value))
	is := func(name string) bool { return strings.EqualFold(name, key) }
	// Engines up to 26 take HostConfig's fields at the top level; later ones ignore them.
	if f, known := fieldsOf(body[container.HostConfig]())[fold(key)]; parent == body[ContainerCreate]() && (known || is("Cpuset")) {
		// A key of a map asks for something even with an empty value, as does an empty list of paths.
		hasKeys := known && f.Kind() == reflect.Map && bytes.ContainsRune(value, ':')
		if !empty || hasKeys || value.Type() == jx.Array && (is("MaskedPaths") || is("ReadonlyPaths")) {
			return badRequest("%q belongs in HostConfig, not at the top of the body", key)
		}
	}
	harmless := slices.ContainsFunc(harmlessKeys[parent], is)
	if empty && !harmless { // a zero can be a choice, as in Umask
		return nil
	}
	if len(r.extras) == maxExtras {
		return badRequest("the body has more than %d unknown fields", maxExtras)
	}
	r.extras = append(r.extras, extra{slices.Clone(path), value})
	if !harmless {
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

type jsonField struct {
	name string
	slot uint8 // its place in the struct; the largest has under a hundred fields
	reflect.Type
}

var fieldCache sync.Map

// fieldsOf lists the JSON fields of a struct by name, and again by folded name.
func fieldsOf(t reflect.Type) map[string]jsonField {
	if cached, ok := fieldCache.Load(t); ok {
		return cached.(map[string]jsonField)
	}
	fields := map[string]jsonField{}
	for i, f := range reflect.VisibleFields(t) {
		name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
		if name == "" {
			name = f.Name
		}
		if f.IsExported() && !f.Anonymous && name != "-" {
			entry := jsonField{name, uint8(i), f.Type}
			fields[name], fields[fold(name)] = entry, entry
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
	if data, err = graft(data, r.extras, 0); err != nil {
		return nil, err
	}
	r.data, r.bodyChanged = data, false
	return data, nil
}

// graft sets the extras in doc, which is depth steps down each one's path. Their parents must exist.
func graft(doc []byte, extras []extra, depth int) (_ []byte, err error) {
	if len(extras) == 0 {
		return doc, nil
	}
	if depth == len(extras[0].path) {
		return extras[0].value, nil
	}
	below := map[string][]extra{}
	for _, e := range extras {
		below[e.path[depth]] = append(below[e.path[depth]], e)
	}
	var members map[string]json.RawMessage
	if json.Unmarshal(doc, &members) == nil && members != nil {
		for key, own := range below {
			if members[key], err = graft(members[key], own, depth+1); err != nil {
				return nil, err
			}
		}
		return json.Marshal(members)
	}
	var elements []json.RawMessage
	_ = json.Unmarshal(doc, &elements) // anything else has no elements
	for key, own := range below {
		i, err := strconv.Atoi(key)
		if err != nil || i < 0 || i >= len(elements) {
			return nil, badRequest("the unknown field %q cannot be passed on in this request", strings.Join(own[0].path, "."))
		}
		if elements[i], err = graft(elements[i], own, depth+1); err != nil {
			return nil, err
		}
	}
	return json.Marshal(elements)
}
