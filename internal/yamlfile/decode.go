package yamlfile

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/unicode/norm"

	"dockgate/internal/suggest"
)

// Decode fills the value that target points to, by its yaml tags, and says whether all went
// well. Unlike the YAML library it goes on after a mistake, and reports each unknown key and
// misshapen value with a suggestion. Keys named in others are left for another reader.
func (s Section) Decode(target any, others ...string) bool {
	if s.Node == nil {
		return true
	}
	d := decoder{Section: s, others: others}
	d.value(s.Node, reflect.ValueOf(target).Elem())
	return !d.failed
}

type decoder struct {
	Section
	others []string
	trail  []string // keys and indexes from the section down
	failed bool
}

func holdsNames(key string) bool {
	return key == "name" || key == "resourceNames" || key == "user" || key == "group"
}

// misleading says so if a name differs from the one that it looks like. Names compare as bytes.
func misleading(name string) error {
	switch {
	case strings.TrimFunc(name, func(r rune) bool { return unicode.IsSpace(r) || !unicode.IsGraphic(r) }) != name:
		return fmt.Errorf("%.60q starts or ends with a space or an invisible character; remove it", name)
	case strings.ContainsFunc(name, unicode.IsControl):
		return fmt.Errorf("%.60q has a tab, a line break or another control character, which no name has; remove it", name)
	case !norm.NFC.IsNormalString(name):
		return fmt.Errorf("%+.60q has an accent as a character of its own, so it does not match %.60q; type it again", name,
			norm.NFC.String(name))
	}
	return nil
}

func (d *decoder) reject(node *yaml.Node, err error) {
	d.here(node).Fail(err)
	d.failed = true
}

func (d *decoder) here(node *yaml.Node) Section {
	at := d.Section
	for _, step := range d.trail {
		at = at.At(step)
	}
	at.Line = node.Line
	return at
}

func (d *decoder) below(step string, node *yaml.Node, into reflect.Value) {
	d.trail = append(d.trail, step)
	d.value(node, into)
	d.trail = d.trail[:len(d.trail)-1]
}

var (
	nodeType        = reflect.TypeFor[yaml.Node]()
	unmarshalerType = reflect.TypeFor[yaml.Unmarshaler]()
)

func (d *decoder) value(node *yaml.Node, into reflect.Value) {
	switch kind := into.Kind(); {
	case d.Full():
		d.failed = true
	case into.Type() == nodeType:
		into.Set(reflect.ValueOf(node).Elem())
	case IsNull(node):
		switch kind {
		case reflect.Slice: // a list that is there but empty differs from an absent one
			into.Set(reflect.MakeSlice(into.Type(), 0, 0))
		case reflect.Bool: // such as a readonly that must not turn into false
			d.reject(node, Expected("true or false", node))
		}
	case kind == reflect.Pointer:
		into.Set(reflect.New(into.Type().Elem()))
		d.value(node, into.Elem())
	case into.Addr().Type().Implements(unmarshalerType):
		d.scalar(node, into)
	case kind == reflect.Struct || kind == reflect.Map:
		d.mapping(node, into)
	case kind == reflect.Slice:
		d.list(node, into)
	case kind == reflect.String && node.Kind == yaml.ScalarNode:
		into.SetString(node.Value)
		if err := misleading(node.Value); err != nil && slices.ContainsFunc(d.trail, holdsNames) {
			d.here(node).Warn(err)
		}
	default:
		d.scalar(node, into)
	}
}

func (d *decoder) scalar(node *yaml.Node, into reflect.Value) {
	err := node.Decode(into.Addr().Interface())
	if _, misshapen := errors.AsType[*yaml.TypeError](err); misshapen {
		switch {
		case into.Type() == reflect.TypeFor[time.Duration]():
			err = Expected("a duration such as 30s", node)
		case into.CanInt() || into.CanUint():
			err = Expected("a whole number", node)
		case into.Kind() == reflect.Bool:
			err = Expected("true or false", node)
		case into.Kind() == reflect.String:
			err = Expected("one value", node)
		}
	}
	if err != nil {
		d.reject(node, err)
	}
}

// Expected says that found is not what belongs there.
func Expected(what string, found *yaml.Node) error {
	shapes := map[yaml.Kind]string{yaml.MappingNode: "keys and values", yaml.SequenceNode: "a list"}
	return fmt.Errorf("expected %s, found %s", what, cmp.Or(shapes[found.Kind], fmt.Sprintf("%.60q", found.Value)))
}

func (d *decoder) list(node *yaml.Node, into reflect.Value) {
	if node.Kind != yaml.SequenceNode {
		d.reject(node, fmt.Errorf(`%w; put it in [ ], or start each item with "- "`, Expected("a list", node)))
		node = &yaml.Node{Content: []*yaml.Node{node}} // so that it is not also reported as missing
	}
	into.Set(reflect.MakeSlice(into.Type(), len(node.Content), len(node.Content)))
	for i, child := range node.Content {
		d.below("["+strconv.Itoa(i)+"]", child, into.Index(i))
	}
}

func (d *decoder) mapping(node *yaml.Node, into reflect.Value) {
	if node.Kind != yaml.MappingNode {
		d.reject(node, fmt.Errorf(`%w; write each as "key: value"`, Expected("keys and values", node)))
		return
	}
	if into.Kind() == reflect.Map {
		into.Set(reflect.MakeMap(into.Type()))
		for i := 0; i < len(node.Content); i += 2 {
			key := reflect.New(into.Type().Key()).Elem()
			value := reflect.New(into.Type().Elem()).Elem()
			d.value(node.Content[i], key)
			d.below(node.Content[i].Value, node.Content[i+1], value)
			into.SetMapIndex(key, value)
		}
		return
	}
	fields := fieldsOf(into.Type())
	var others []string
	if len(d.trail) == 0 {
		others = d.others
	}
	for i := 0; i < len(node.Content) && !d.Full(); i += 2 {
		key := node.Content[i]
		if index, ok := fields[key.Value]; ok {
			d.below(key.Value, node.Content[i+1], into.FieldByIndex(index))
		} else if !slices.Contains(others, key.Value) {
			d.reject(key, suggest.Unknown("key", key.Value, append(slices.Collect(maps.Keys(fields)), others...)))
		}
	}
}

var fieldCache sync.Map

// fieldsOf maps a struct's YAML keys to the indexes of its fields.
func fieldsOf(t reflect.Type) map[string][]int {
	cached, _ := fieldCache.Load(t)
	if fields, ok := cached.(map[string][]int); ok {
		return fields
	}
	fields := map[string][]int{}
	for field := range t.Fields() {
		name, flags, _ := strings.Cut(field.Tag.Get("yaml"), ",")
		if strings.Contains(flags, "inline") {
			for name, index := range fieldsOf(field.Type) {
				fields[name] = slices.Concat(field.Index, index)
			}
		} else if field.IsExported() && name != "-" {
			fields[cmp.Or(name, strings.ToLower(field.Name))] = field.Index
		}
	}
	fieldCache.Store(t, fields)
	return fields
}
