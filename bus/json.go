package bus

import (
	"bytes"
	"cmp"
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
)

// JSON is the default [Codec], by [encoding/json].
//
// It refuses a type that would lose data on the way: one with an unexported
// field, two fields of one name, a channel, a function or an interface with
// methods. A field tagged `json:"-"` may be anything, and so may a type that
// marshals and unmarshals itself. What is in an any arrives as JSON's own maps,
// slices and float64s.
type JSON struct{}

// ContentType implements [Codec].
func (JSON) ContentType() string { return "application/json" }

// Marshal implements [Codec].
func (JSON) Marshal(value any) ([]byte, error) { return json.Marshal(value) }

// Unmarshal implements [Codec].
func (JSON) Unmarshal(body []byte, value any) error { return json.Unmarshal(body, value) }

// Check implements [Codec].
func (JSON) Check(t reflect.Type) error { return jsonCheck{}.value(t) }

// jsonCheck holds the types that have been seen, since they may be recursive.
type jsonCheck map[reflect.Type]bool

func implements[Marshaler, Unmarshaler any](t reflect.Type) bool {
	p := reflect.PointerTo(t)
	return p.Implements(reflect.TypeFor[Marshaler]()) && p.Implements(reflect.TypeFor[Unmarshaler]())
}

func isText(t reflect.Type) bool {
	return implements[encoding.TextMarshaler, encoding.TextUnmarshaler](t)
}

func marshalsItself(t reflect.Type) bool {
	return implements[json.Marshaler, json.Unmarshaler](t) || isText(t)
}

func (seen jsonCheck) value(t reflect.Type) error {
	if seen[t] {
		return nil
	}
	if seen[t] = true; marshalsItself(t) {
		return checkNotPromoted(t)
	}
	switch t.Kind() {
	case reflect.Struct:
		return seen.fields(t, map[string]string{}, map[reflect.Type]bool{})
	case reflect.Map:
		key := reflect.Zero(t.Key())
		if key.Kind() != reflect.String && !key.CanInt() && !key.CanUint() && !isText(t.Key()) {
			return fmt.Errorf("JSON has no keys of type %s", t.Key())
		}
		return seen.value(t.Elem())
	case reflect.Pointer, reflect.Slice, reflect.Array:
		return seen.value(t.Elem())
	case reflect.Interface:
		if t.NumMethod() > 0 {
			return fmt.Errorf("JSON cannot tell which %s to decode into", t)
		}
	case reflect.Chan, reflect.Func, reflect.Complex64, reflect.Complex128, reflect.UnsafePointer:
		return fmt.Errorf("JSON cannot carry a %s", t)
	}
	return nil
}

// fields checks a struct's own fields and those of the structs that it embeds.
func (seen jsonCheck) fields(t reflect.Type, names map[string]string, embedding map[reflect.Type]bool) error {
	embedding[t] = true
	defer delete(embedding, t)
	for i := range t.NumField() {
		f := t.Field(i)
		tag, place := f.Tag.Get("json"), t.String()+"."+f.Name
		name, _, _ := strings.Cut(tag, ",")
		inner := pointee(f)
		var err error
		switch {
		case tag == "-" || f.Name == "_" || f.Type.Size() == 0:
		case f.Anonymous && name == "" && inner.Kind() == reflect.Struct && !embedding[inner]:
			err = seen.fields(inner, names, embedding)
		case !f.IsExported():
			err = fmt.Errorf("JSON would lose the unexported field %s: export it, or tag it `json:\"-\"`", place)
		case names[cmp.Or(name, f.Name)] != "":
			err = fmt.Errorf("JSON would lose %s or %s, which have the same name", names[cmp.Or(name, f.Name)], place)
		default:
			names[cmp.Or(name, f.Name)] = place
			if err = seen.value(f.Type); err != nil {
				err = fmt.Errorf("in %s: %w", place, err)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// pointee returns a field's type or, if JSON can follow it as a pointer, its target's.
func pointee(f reflect.StructField) reflect.Type {
	if f.Type.Kind() == reflect.Pointer && f.IsExported() {
		return f.Type.Elem()
	}
	return f.Type
}

// checkNotPromoted catches a struct that has got its way of marshalling from an
// embedded type such as time.Time, and so would be written as that field alone.
func checkNotPromoted(t reflect.Type) error {
	if t.Kind() != reflect.Struct || t.NumField() < 2 {
		return nil
	}
	for i := range t.NumField() {
		f, sample := t.Field(i), reflect.New(t)
		inner := pointee(f)
		if inner != f.Type {
			sample.Elem().Field(i).Set(reflect.New(inner))
		}
		if f.Anonymous && marshalsItself(inner) {
			whole, _ := json.Marshal(sample.Interface())
			part, _ := json.Marshal(reflect.New(inner).Interface())
			if bytes.Equal(whole, part) {
				return fmt.Errorf("JSON would write %s as its embedded %s alone: give that field a name", t, f.Type)
			}
		}
	}
	return nil
}
