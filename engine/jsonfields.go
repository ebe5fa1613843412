package engine

import (
	"reflect"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"
)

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
	reflect.Type
}

var fieldCache sync.Map

// fieldsOf lists the JSON fields of a struct by name, and again by folded name.
func fieldsOf(t reflect.Type) map[string]jsonField {
	if cached, ok := fieldCache.Load(t); ok {
		return cached.(map[string]jsonField)
	}
	fields := map[string]jsonField{}
	for _, f := range reflect.VisibleFields(t) {
		name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
		if name == "" {
			name = f.Name
		}
		if f.IsExported() && !f.Anonymous && name != "-" {
			entry := jsonField{name, f.Type}
			fields[name], fields[fold(name)] = entry, entry
		}
	}
	fieldCache.Store(t, fields)
	return fields
}
