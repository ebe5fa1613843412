package expression

import (
	"encoding/json"
	"fmt"
	"math"
	"reflect"
	"time"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
)

// Lazy is a field that is worked out only if an expression reads it. Its error becomes the
// expression's, unless the result does not depend on it. A nil Lazy is the zero T.
type Lazy[T any] func() (T, error)

func (l Lazy[T]) load() (value any, err error) {
	if l == nil {
		return *new(T), nil
	}
	return l()
}

// MarshalJSON encodes the value.
func (l Lazy[T]) MarshalJSON() ([]byte, error) {
	value, err := l.load()
	if err != nil {
		return nil, err
	}
	return json.Marshal(value)
}

// Value shows a Go value to CEL, as a value of its [TypeOf]. A nil pointer reads as the zero value.
func Value(value any) ref.Val {
	switch value := value.(type) {
	case ref.Val:
		return value
	case string:
		return types.String(value)
	case nil:
		return types.NullValue
	}
	return valueOf(reflect.ValueOf(value))
}

type adapter struct{}

func (adapter) NativeToValue(value any) ref.Val { return Value(value) }

func force(lazy reflect.Value) (any, error) {
	return lazy.Interface().(interface{ load() (any, error) }).load()
}

func valueOf(v reflect.Value) ref.Val {
	switch v.Kind() {
	case reflect.Pointer:
		if v.IsNil() {
			return valueOf(reflect.Zero(v.Type().Elem()))
		}
		return valueOf(v.Elem())
	case reflect.Interface:
		return Value(v.Interface())
	case reflect.Func:
		value, err := force(v)
		if err != nil {
			return types.WrapErr(err)
		}
		return Value(value)
	}
	switch kindOf(v.Type()) {
	case cel.StringType:
		return types.String(v.String())
	case cel.BoolType:
		return types.Bool(v.Bool())
	case cel.IntType:
		if v.CanUint() {
			return types.Int(min(v.Uint(), math.MaxInt64))
		}
		return types.Int(v.Int())
	case cel.DoubleType:
		return types.Double(v.Float())
	case cel.BytesType:
		return types.Bytes(v.Bytes())
	case cel.TimestampType:
		return types.Timestamp{Time: v.Interface().(time.Time)}
	case types.ListType:
		return types.NewDynamicList(adapter{}, v.Interface())
	case types.MapType:
		if labels, ok := v.Interface().(map[string]string); ok {
			return types.NewStringStringMap(adapter{}, labels)
		}
		return types.NewDynamicMap(adapter{}, v.Interface())
	case structKind:
		return &record{layoutOf(v.Type()), v}
	}
	return types.NewErr("a value of type %s cannot be read", v.Type())
}

// record is a struct.
type record struct {
	*layout
	value reflect.Value
}

func (r *record) field(key ref.Val) (value reflect.Value, exists bool) {
	name, _ := key.(types.String)
	f, exists := r.fields[string(name)]
	if !exists {
		return value, false
	}
	value, err := r.value.FieldByIndexErr(f.Index)
	if err != nil { // below an embedded pointer that is nil
		return reflect.Zero(f.Type), true
	}
	return value, true
}

// Get fails for a field that only another member of the checked type has. A zero value in its
// place would let a policy that was written for one body pass every other.
func (r *record) Get(key ref.Val) ref.Val {
	value, exists := r.field(key)
	if !exists {
		return types.NewErr("no field %v in this request", key)
	}
	return valueOf(value)
}

// IsSet is has(): true for an object that is there, and for any other value that is not empty.
func (r *record) IsSet(key ref.Val) ref.Val {
	value, exists := r.field(key)
	if exists && value.Kind() == reflect.Func {
		loaded, err := force(value)
		if err != nil {
			return types.WrapErr(err)
		}
		value = reflect.ValueOf(loaded)
	}
	switch value.Kind() {
	case reflect.Invalid:
		return types.False
	case reflect.Struct:
		return types.True
	case reflect.Slice, reflect.Map:
		return types.Bool(value.Len() > 0)
	}
	return types.Bool(!value.IsZero())
}

func (r *record) Equal(other ref.Val) ref.Val {
	return types.Bool(reflect.DeepEqual(r.Value(), other.Value()))
}

func (r *record) ConvertToType(to ref.Type) ref.Val {
	if to == types.TypeType {
		return r.celType
	}
	return types.NewErr("an object cannot become a %s", to.TypeName())
}

func (r *record) ConvertToNative(to reflect.Type) (any, error) {
	if !r.value.Type().AssignableTo(to) {
		return nil, fmt.Errorf("an object cannot become a %s", to)
	}
	return r.Value(), nil
}

func (r *record) Type() ref.Type { return r.celType }
func (r *record) Value() any     { return r.value.Interface() }
