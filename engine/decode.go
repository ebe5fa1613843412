package engine

import (
	"bytes"
	"encoding/json"
	"errors"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/docker/docker/api/types/container"
	"github.com/go-faster/jx"
)

// maxExtras bounds the fields of a body that have a value but are not in its type.
const maxExtras = 64

// decode fills r.Body with the daemon's own decoder, from the same bytes that the daemon is sent.
func (r *Request) decode(data []byte) error {
	if !utf8.Valid(data) {
		return badRequest("invalid JSON: the body is not UTF-8")
	}
	if err := checkBounds(data); err != nil {
		return err
	}
	var cleanErr error
	if jx.Valid(data) {
		data, cleanErr = r.clean(data)
	} else {
		cleanErr = badRequest("invalid JSON") // the decoder below says where
	}
	if err := json.Unmarshal(data, r.Body); err != nil {
		return badRequest("invalid JSON: %v", err)
	}
	r.data = data
	return cleanErr
}

// clean returns the JSON that the daemon is sent, which is data itself if nothing had to change.
func (r *Request) clean(data []byte) ([]byte, error) {
	c := cleaner{request: r}
	c.out.Grow(len(data))
	err := c.element(data, r.Route.Body, make([]string, 0, 8))
	if err == nil {
		err = c.checkMisplaced()
	}
	if refusal, ok := errors.AsType[*Error](err); ok {
		return data, refusal // without the words that jx wraps it in
	}
	if err != nil {
		return data, badRequest("invalid JSON: %v", err)
	}
	if !c.changed {
		return data, nil
	}
	return c.out.Bytes(), nil
}

// cleaner copies a body, led by its type. The daemon's decoder folds the case of keys, merges
// repeats, and skips unknown keys; the copy leaves it none of these to do, other than for the
// fields in [Request.Unknown] and newerFields.
type cleaner struct {
	request *Request
	out     jx.Encoder
	changed bool

	hasHostConfig bool   // the body of a create has a HostConfig
	misplaced     string // and this field of HostConfig at its top
}

// element copies the whole body, an element of a list or the value of a map. Where the daemon
// keeps those as pointers, it follows them without a check, at times with a lock held.
func (c *cleaner) element(value jx.Raw, t reflect.Type, path []string) error {
	if value.Type() != jx.Null {
		return c.value(value, t, path)
	}
	switch {
	case nullMeansEmpty[t] || len(path) == 0 && t.Kind() == reflect.Struct:
		c.changed = true
		c.out.ObjEmpty()
	case t.Kind() == reflect.Pointer:
		return badRequest("%s must be an object, not null", strings.Join(path, "."))
	default:
		c.out.Null()
	}
	return nil
}

func (c *cleaner) value(value jx.Raw, t reflect.Type, path []string) error {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	switch kind := value.Type(); {
	case kind == jx.Array && t.Kind() == reflect.Slice && t.Elem().Kind() != reflect.String:
		return c.list(value, t.Elem(), path)
	case kind == jx.Object && (t.Kind() == reflect.Map || t.Kind() == reflect.Struct && t != body[Credential]()):
		return c.object(value, t, path)
	}
	c.out.Raw(value)
	return nil
}

func (c *cleaner) list(list jx.Raw, element reflect.Type, path []string) error {
	c.out.ArrStart()
	defer c.out.ArrEnd()
	index := -1
	return jx.DecodeBytes(list).Arr(func(d *jx.Decoder) error {
		value, err := d.Raw()
		if err != nil {
			return err
		}
		index++
		return c.element(value, element, append(path, strconv.Itoa(index)))
	})
}

// object copies a struct or a map. A key that is repeated with the same value, as docker-java
// does in two spellings, is copied once.
func (c *cleaner) object(object jx.Raw, t reflect.Type, path []string) error {
	c.out.ObjStart()
	defer c.out.ObjEnd()
	var fields map[string]jsonField
	if t.Kind() == reflect.Struct {
		fields = fieldsOf(t)
	}
	seen := make(map[string]jx.Raw, min(len(fields), len(object)/16))
	return jx.DecodeBytes(object).ObjBytes(func(d *jx.Decoder, rawKey []byte) error {
		value, err := d.Raw()
		if err != nil {
			return err
		}
		f, known := fields[string(rawKey)]
		key := f.name // which saves a copy of nearly every key
		if !known {
			key = string(rawKey)
		}
		// The name is the same for all keys that the daemon takes for one. A map's are exact.
		name := key
		if !known && fields != nil {
			name = fold(key)
			f, known = fields[name]
		}
		if known {
			name = f.name
		} else if fields != nil && c.request.Route.ignoresField(t, key) {
			c.changed = true
			return nil
		}
		if first, repeated := seen[name]; repeated {
			if !bytes.Equal(bytes.TrimSpace(first), bytes.TrimSpace(value)) {
				return badRequest("the body gives %q more than once, with different values", strings.Join(append(path, key), "."))
			}
			c.changed = true
			return nil
		}
		seen[name] = value

		switch {
		case fields == nil:
			c.out.FieldStart(key)
			return c.element(value, t.Elem(), append(path, key))
		case known:
			c.hasHostConfig = c.hasHostConfig || f.Type == body[container.HostConfig]() && value.Type() == jx.Object
			c.out.FieldStart(key)
			return c.value(value, f.Type, append(path, name))
		}
		return c.unknownField(value, t, append(path, key))
	})
}

// unknownField keeps or leaves out a member that the type parent lacks.
func (c *cleaner) unknownField(value jx.Raw, parent reflect.Type, path []string) error {
	r := c.request
	key := path[len(path)-1]
	if parent == body[ContainerCreate]() && hostConfigFields[fold(key)] {
		c.changed = true
		return c.noteMisplaced(key, value)
	}
	newer := newerFields[parent][fold(key)] // whose zero can be a choice, as in Umask
	if !newer && isEmpty(jx.DecodeBytes(value)) {
		c.changed = true
		return nil
	}
	if len(r.extras) == maxExtras {
		return badRequest("the body has more than %d unknown fields", maxExtras)
	}
	r.extras = append(r.extras, extra{slices.Clone(path), value})
	if !newer {
		r.Unknown = append(r.Unknown, strings.Join(path, "."))
	}
	c.out.FieldStart(key)
	c.out.Raw(value)
	return nil
}

// Engines up to 26 take hostConfigFields from the top of a create's body if it has no HostConfig,
// and mergedFields even if it has. Later engines ignore them all.
var (
	hostConfigFields = keySet("Cpuset", body[container.HostConfig]())
	mergedFields     = keySet("Cpuset CpusetCpus CpuShares Memory MemorySwap VolumeDriver")
)

// noteMisplaced takes one of hostConfigFields, which is refused where engines differ over it.
func (c *cleaner) noteMisplaced(key string, value jx.Raw) error {
	// A key of a map asks for something even with an empty value, as does an empty list of paths.
	f := fieldsOf(body[container.HostConfig]())[fold(key)]
	hasKeys := f.Type != nil && f.Kind() == reflect.Map && bytes.ContainsRune(value, ':')
	hasPaths := value.Type() == jx.Array && (f.name == "MaskedPaths" || f.name == "ReadonlyPaths")
	if !hasKeys && !hasPaths && isEmpty(jx.DecodeBytes(value)) {
		return nil
	}
	c.misplaced = key
	if mergedFields[fold(key)] {
		return misplacedField(key)
	}
	return nil
}

func (c *cleaner) checkMisplaced() error {
	if c.misplaced != "" && !c.hasHostConfig {
		return misplacedField(c.misplaced)
	}
	return nil
}

func misplacedField(key string) error {
	return badRequest("%q belongs in HostConfig, not at the top of the body", key)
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
