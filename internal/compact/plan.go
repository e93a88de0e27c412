package compact

import (
	"encoding"
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"time"
)

// plan says how to walk the memory of one type.
type plan struct {
	goType reflect.Type
	kind   kind
	size   uintptr
	length int     // of an array
	key    *plan   // of a map
	elem   *plan   // of a pointer, slice, array or map
	fields []field // of a struct
	// punctuation is the most that JSON writes for a struct's names and braces.
	punctuation int64
}

type field struct {
	*plan
	offset    uintptr
	omitEmpty bool
	omitZero  bool
}

type kind uint8

const (
	kindBool kind = iota
	kindInteger
	kindFloat32
	kindFloat64
	kindString
	kindTime
	kindBytes
	kindTextMap // map[string]string, which needs no reflection
	kindAny     // only nil has a form
	kindPointer
	kindSlice
	kindArray
	kindMap
	kindStruct
)

var (
	timeType    = reflect.TypeFor[time.Time]()
	jsonMethods = []reflect.Type{
		reflect.TypeFor[json.Marshaler](), reflect.TypeFor[json.Unmarshaler](),
		reflect.TypeFor[encoding.TextMarshaler](), reflect.TypeFor[encoding.TextUnmarshaler](),
	}
)

// planner holds the plans that have been started, since types may be recursive.
type planner map[reflect.Type]*plan

// plan returns nil if the type, or any type in it, has no form.
func (started planner) plan(t reflect.Type) *plan {
	if p := started[t]; p != nil {
		return p
	}
	p := &plan{goType: t, size: t.Size()}
	started[t] = p
	switch {
	case t == timeType:
		p.kind = kindTime
	case t == reflect.TypeFor[json.Number](), slices.ContainsFunc(jsonMethods, reflect.PointerTo(t).Implements), !started.fill(p):
		return nil
	}
	return p
}

func (started planner) fill(p *plan) bool {
	t := p.goType
	switch k := t.Kind(); {
	case k == reflect.Bool:
		p.kind = kindBool
	case k >= reflect.Int && k <= reflect.Uintptr:
		p.kind = kindInteger
	case k == reflect.Float32:
		p.kind = kindFloat32
	case k == reflect.Float64:
		p.kind = kindFloat64
	case k == reflect.String:
		p.kind = kindString
	case k == reflect.Interface:
		p.kind = kindAny
		return t.NumMethod() == 0
	case k == reflect.Struct:
		p.kind = kindStruct
		return started.fillFields(p)
	case k == reflect.Pointer:
		p.kind = kindPointer
	case k == reflect.Array:
		p.kind, p.length = kindArray, t.Len()
	case k == reflect.Slice && t.Elem().Kind() == reflect.Uint8:
		p.kind = kindBytes
	case k == reflect.Slice:
		p.kind = kindSlice
	case k == reflect.Map && t.ConvertibleTo(reflect.TypeFor[map[string]string]()):
		p.kind = kindTextMap
	case k == reflect.Map:
		p.kind, p.key = kindMap, started.plan(t.Key())
		if p.key == nil || p.key.kind != kindString && p.key.kind != kindInteger {
			return false
		}
	default:
		return false
	}
	if p.kind == kindBytes || p.kind >= kindPointer {
		p.elem = started.plan(t.Elem())
		return p.elem != nil
	}
	return true
}

func (started planner) fillFields(p *plan) bool {
	p.punctuation = int64(len("{},"))
	for i := range p.goType.NumField() {
		f := p.goType.Field(i)
		tag := f.Tag.Get("json")
		// Whether JSON allocates an embedded pointer depends on what it has omitted.
		if f.Anonymous && tag != "-" && (f.Type.Kind() == reflect.Pointer || f.Type == timeType) {
			return false
		}
		if tag == "-" || !f.IsExported() && (!f.Anonymous || f.Type.Kind() != reflect.Struct) {
			continue
		}
		name, rest, _ := strings.Cut(tag, ",")
		options := strings.Split(rest, ",")
		planned := field{started.plan(f.Type), f.Offset, slices.Contains(options, "omitempty"), slices.Contains(options, "omitzero")}
		if planned.plan == nil || slices.Contains(options, "string") || planned.omitZero && !hasPlainZero(f.Type) {
			return false
		}
		quoted, _ := json.Marshal(name) // a string always encodes
		p.punctuation += int64(len(quoted) + len(f.Name) + len(":"))
		p.fields = append(p.fields, planned)
	}
	return true
}

// hasPlainZero reports whether "omitzero" omits just the values that come back as zero.
// A struct may become zero on the way, and a method may call anything zero.
func hasPlainZero(t reflect.Type) bool {
	hasMethod := reflect.TypeFor[interface{ IsZero() bool }]()
	return t == timeType ||
		t.Kind() != reflect.Struct && t.Kind() != reflect.Array && !t.Implements(hasMethod) && !reflect.PointerTo(t).Implements(hasMethod)
}
