package host_test

import (
	"encoding/json"
	"fmt"
	"path"
	"reflect"
	"slices"
	"strings"
	"testing"

	"dockgate/authz/host"
	"dockgate/engine"
)

// classes reads testdata/fields.txt into a map from "package.Type.Field" to its mark.
func classes(t *testing.T) map[string]string {
	marks := map[string]string{}
	for line := range strings.Lines(read(t, "testdata/fields.txt")) {
		typeName, fields, ok := strings.Cut(line, ":")
		if !ok || strings.HasPrefix(line, "#") {
			continue
		}
		for field := range strings.FieldsSeq(fields) {
			name := strings.TrimLeft(field, "!>")
			marks[typeName+"."+name] = strings.TrimSuffix(field, name)
		}
	}
	return marks
}

// wrap puts JSON where a value of some type goes in a whole body.
type wrap func(string) string

// eachField visits the fields of typ, and goes into those for which visit returns true.
func eachField(typ reflect.Type, in wrap, visit func(id, key string, field reflect.Type, in wrap) bool) {
	switch typ.Kind() {
	case reflect.Pointer:
		eachField(typ.Elem(), in, visit)
	case reflect.Slice:
		eachField(typ.Elem(), func(v string) string { return in("[" + v + "]") }, visit)
	case reflect.Map:
		eachField(typ.Elem(), func(v string) string { return in(`{"x":` + v + "}") }, visit)
	case reflect.Struct:
		for _, f := range reflect.VisibleFields(typ) {
			if f.Anonymous || !f.IsExported() {
				continue
			}
			owner := typ
			if len(f.Index) > 1 {
				owner = typ.FieldByIndex(f.Index[:len(f.Index)-1]).Type
			}
			key, _, _ := strings.Cut(f.Tag.Get("json"), ",")
			if key == "" {
				key = f.Name
			}
			member := func(v string) string { return in(fmt.Sprintf("{%q:%s}", key, v)) }
			if visit(path.Base(owner.PkgPath())+"."+owner.Name()+"."+key, key, f.Type, member) {
				eachField(f.Type, member, visit)
			}
		}
	}
}

// filled is a value of typ in which nothing is zero.
func filled(typ reflect.Type) reflect.Value {
	v := reflect.New(typ).Elem()
	switch typ.Kind() {
	case reflect.Pointer:
		v.Set(filled(typ.Elem()).Addr())
	case reflect.Slice:
		v.Set(reflect.Append(v, filled(typ.Elem())))
	case reflect.Map:
		v.Set(reflect.MakeMap(typ))
		v.SetMapIndex(filled(typ.Key()), filled(typ.Elem()))
	case reflect.Struct:
		for i := range typ.NumField() {
			if typ.Field(i).IsExported() {
				v.Field(i).Set(filled(typ.Field(i).Type))
			}
		}
	case reflect.String:
		v.SetString("x")
	case reflect.Bool:
		v.SetBool(true)
	default:
		if one := reflect.ValueOf(1); one.CanConvert(typ) {
			v.Set(one.Convert(typ))
		}
	}
	return v
}

func TestEveryFieldOfEveryBodyIsClassified(t *testing.T) {
	marks, used := classes(t), map[string]bool{}
	cases := fmt.Sprint(settings, requests, shellPrivilege)
	for _, route := range engine.Routes {
		if route.Body == nil {
			continue
		}
		request := strings.NewReplacer("{*}", "x", "{}", "x").Replace(route.Endpoint) + "?remote=x "
		eachField(route.Body, func(v string) string { return v }, func(id, key string, field reflect.Type, in wrap) bool {
			mark, known := marks[id]
			used[id] = true
			switch {
			case !known:
				t.Errorf("%s (%s) is not in testdata/fields.txt: decide whether it reaches the host", id, route.Endpoint)
			case mark == "!" && !strings.Contains(cases, `"`+key+`":`):
				t.Errorf("%s is marked as judged, but no case sets it", id)
			case mark == "":
				value, err := json.Marshal(filled(field).Interface())
				if err != nil {
					t.Fatal(err)
				}
				set, unset := check(t, request+in(string(value)), granted{}, &fakeDaemon{}), check(t, request+in("null"), granted{}, &fakeDaemon{})
				if !slices.Equal(set.refused(), unset.refused()) {
					t.Errorf("%s is marked as free, but needs %q", id, set.refused())
				}
			}
			return mark != "!"
		})
	}
	for id := range marks {
		if !used[id] {
			t.Errorf("%s is in testdata/fields.txt but in no body", id)
		}
	}
}

func TestEveryPrivilegeHasACase(t *testing.T) {
	cases := fmt.Sprint(settings, requests, shellPrivilege)
	for _, p := range host.Privileges {
		if !strings.Contains(cases, "privileges "+p.Name) && p != host.CacheImport { // only a tunnel asks for that
			t.Errorf("no case needs %s", p.Name)
		}
	}
}
