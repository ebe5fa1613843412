package expression

import (
	"cmp"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/types"

	"dockgate/engine"
)

// TypeFor is [TypeOf] for one type.
func TypeFor[T any]() *cel.Type { return TypeOf(reflect.TypeFor[T]()) }

// TypeOf is the CEL type of a value that has one of the Go types. Several structs make one type
// with the fields of all. Types that disagree make dyn, and none makes null.
func TypeOf(members ...reflect.Type) *cel.Type {
	if len(members) == 0 {
		return cel.NullType
	}
	members = slices.Clone(members)
	for i := range members {
		members[i] = underlying(members[i])
		if kindOf(members[i]) != kindOf(members[0]) {
			return cel.DynType
		}
	}
	switch kind := kindOf(members[0]); kind {
	case types.ListType:
		return cel.ListType(TypeOf(elements(members)...))
	case types.MapType:
		return cel.MapType(cel.StringType, TypeOf(elements(members)...))
	case structKind:
		return structType(members)
	default:
		return kind
	}
}

// underlying strips pointers and laziness.
func underlying(t reflect.Type) reflect.Type {
	switch t.Kind() {
	case reflect.Pointer:
		return underlying(t.Elem())
	case reflect.Func:
		return underlying(t.Out(0))
	}
	return t
}

var (
	structKind = cel.ObjectType("struct")
	timeType   = reflect.TypeFor[time.Time]()
)

// kindOf makes every whole number an int, so that policies need no casts.
func kindOf(t reflect.Type) *cel.Type {
	switch kind := t.Kind(); {
	case kind == reflect.String:
		return cel.StringType
	case kind == reflect.Bool:
		return cel.BoolType
	case kind >= reflect.Int && kind <= reflect.Uint64:
		return cel.IntType
	case kind == reflect.Float32 || kind == reflect.Float64:
		return cel.DoubleType
	case kind == reflect.Slice && t.Elem().Kind() == reflect.Uint8:
		return cel.BytesType
	case kind == reflect.Slice || kind == reflect.Array:
		return types.ListType
	case kind == reflect.Map:
		return types.MapType
	case t == timeType:
		return cel.TimestampType
	case kind == reflect.Struct:
		return structKind
	}
	return cel.DynType
}

func elements(containers []reflect.Type) []reflect.Type {
	elements := make([]reflect.Type, len(containers))
	for i, t := range containers {
		elements[i] = t.Elem()
	}
	return elements
}

// structs maps the name of a CEL type to the Go structs that it stands for.
var structs sync.Map

func structType(members []reflect.Type) *cel.Type {
	byName := map[string]reflect.Type{}
	for _, t := range members {
		// A name with a dot would hide a variable's field, such as "mount.Type".
		byName[strings.ReplaceAll(t.String(), ".", "/")] = t
	}
	name := strings.Join(slices.Sorted(maps.Keys(byName)), "|")
	structs.LoadOrStore(name, slices.Collect(maps.Values(byName)))
	return cel.ObjectType(name)
}

// layout is a struct as expressions see it.
type layout struct {
	celType *cel.Type
	fields  map[string]reflect.StructField
}

var layouts sync.Map

func layoutOf(t reflect.Type) *layout {
	if known, ok := layouts.Load(t); ok {
		return known.(*layout)
	}
	l := &layout{structType([]reflect.Type{t}), map[string]reflect.StructField{}}
	for _, f := range reflect.VisibleFields(t) {
		name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
		if f.IsExported() && (!f.Anonymous || name != "") && name != "-" && f.Type != reflect.TypeFor[engine.Credential]() {
			l.fields[cmp.Or(name, f.Name)] = f
		}
	}
	layouts.Store(t, l)
	return l
}

// provider tells the type checker of the structs.
type provider struct{ types.Provider }

func membersOf(name string) []reflect.Type {
	known, _ := structs.Load(name)
	members, _ := known.([]reflect.Type)
	return members
}

func (p provider) FindStructType(name string) (*types.Type, bool) {
	if membersOf(name) == nil {
		return p.Provider.FindStructType(name)
	}
	return types.NewTypeTypeWithParam(cel.ObjectType(name)), true
}

func (p provider) FindStructFieldNames(name string) (names []string, found bool) {
	for _, t := range membersOf(name) {
		names = slices.AppendSeq(names, maps.Keys(layoutOf(t).fields))
	}
	return names, names != nil
}

func (p provider) FindStructFieldType(name, field string) (*types.FieldType, bool) {
	var candidates []reflect.Type
	for _, t := range membersOf(name) {
		if f, ok := layoutOf(t).fields[field]; ok {
			candidates = append(candidates, f.Type)
		}
	}
	return &types.FieldType{Type: TypeOf(candidates...)}, candidates != nil
}
