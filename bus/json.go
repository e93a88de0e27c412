package bus

import (
	"bytes"
	"cmp"
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"unicode"
)

// JSON is the default [Codec], by [encoding/json].
//
// It refuses a type that would lose data on the way: one with an unexported
// field, two fields of one name, a channel, a function or an interface with
// methods, or with only one of a pair of methods to marshal and unmarshal it. A
// field tagged `json:"-"` may be anything, and so may a type that has both. What
// is in an any arrives as JSON's own maps, slices and float64s.
type JSON struct{}

// ContentType implements [Codec].
func (JSON) ContentType() string { return "application/json" }

// Marshal implements [Codec].
func (JSON) Marshal(value any) ([]byte, error) { return json.Marshal(value) }

// Unmarshal implements [Codec].
func (JSON) Unmarshal(body []byte, value any) error { return json.Unmarshal(body, value) }

// Check implements [Codec].
func (JSON) Check(t reflect.Type) error { return jsonCheck{}.value(jsonPlace{t, true, true}) }

// jsonPlace is a type with where it stands, which decides the methods that
// encoding/json can find.
type jsonPlace struct {
	reflect.Type
	addressable bool // when it is written, which the value of a map is not
	pointedTo   bool
}

// jsonCheck holds the places that have been seen, since types may be recursive.
type jsonCheck map[jsonPlace]bool

// jsonForm is the suffix of the methods that write or read a type, or "".
type jsonForm string

func formOf[AsJSON, AsText any](t reflect.Type) jsonForm {
	switch {
	case t.Implements(reflect.TypeFor[AsJSON]()):
		return "JSON"
	case t.Implements(reflect.TypeFor[AsText]()):
		return "Text"
	}
	return ""
}

var (
	writtenAs = formOf[json.Marshaler, encoding.TextMarshaler]
	readAs    = formOf[json.Unmarshaler, encoding.TextUnmarshaler]
)

// ownForm reports whether the type's own methods both write and read it.
func (p jsonPlace) ownForm() (bool, error) {
	pointer := reflect.PointerTo(p.Type)
	written, read := writtenAs(pointer), readAs(pointer)
	switch {
	case written == "" && read == "":
		return false, nil
	case written != read && (written == "JSON" || read == ""):
		return false, fmt.Errorf("%s has Marshal%s and no Unmarshal%[2]s, so it would not come back", p.Type, written)
	case written != read:
		return false, fmt.Errorf("%s has Unmarshal%s and no Marshal%[2]s, so it may not come back", p.Type, read)
	case !p.addressable && writtenAs(p.Type) != written:
		return false, fmt.Errorf("in a map, JSON would not use the Marshal%s of *%s: make the map's values pointers", written, p.Type)
	case !p.pointedTo && p.Name() == "":
		return false, fmt.Errorf("JSON would not use the Unmarshal%s of %s: give that type a name", read, p.Type)
	}
	return true, checkNotPromoted(p.Type)
}

func (seen jsonCheck) value(p jsonPlace) error {
	if seen[p] {
		return nil
	}
	seen[p] = true
	if own, err := p.ownForm(); own || err != nil {
		return err
	}
	switch t := p.Type; t.Kind() {
	case reflect.Struct:
		return seen.fields(p, map[string]string{}, map[reflect.Type]bool{})
	case reflect.Map:
		return cmp.Or(checkMapKey(t.Key()), seen.value(jsonPlace{Type: t.Elem()}))
	case reflect.Pointer:
		if t.Name() != "" && readAs(reflect.PointerTo(t.Elem())) != "" {
			return fmt.Errorf("JSON would not use the methods of %s through the named pointer %s", t.Elem(), t)
		}
		return seen.value(jsonPlace{t.Elem(), true, true})
	case reflect.Slice, reflect.Array:
		return seen.value(jsonPlace{Type: t.Elem(), addressable: p.addressable || t.Kind() == reflect.Slice})
	case reflect.Interface:
		if t.NumMethod() > 0 {
			return fmt.Errorf("JSON cannot tell which %s to decode into", t)
		}
	case reflect.Chan, reflect.Func, reflect.Complex64, reflect.Complex128, reflect.UnsafePointer:
		return fmt.Errorf("JSON cannot carry a %s", t)
	}
	return nil
}

// checkMapKey follows encoding/json, which writes a string key as it is whatever
// its methods, and reads any key that has UnmarshalText with its own methods.
func checkMapKey(t reflect.Type) error {
	pointer, key := reflect.PointerTo(t), reflect.Zero(t)
	written := t.Kind() != reflect.String && t.Implements(reflect.TypeFor[encoding.TextMarshaler]())
	read := pointer.Implements(reflect.TypeFor[encoding.TextUnmarshaler]())
	switch {
	case written != read:
		return fmt.Errorf("JSON would not write and read keys of type %s in the same way", t)
	case !written && t.Kind() != reflect.String && !key.CanInt() && !key.CanUint():
		return fmt.Errorf("JSON has no keys of type %s", t)
	case written:
		return checkNotPromoted(t)
	}
	return nil
}

// fields checks a struct's own fields and those of the structs that it embeds.
func (seen jsonCheck) fields(p jsonPlace, names map[string]string, embedding map[reflect.Type]bool) error {
	embedding[p.Type] = true
	defer delete(embedding, p.Type)
	for i := range p.NumField() {
		f := p.Field(i)
		tag, place := f.Tag.Get("json"), p.String()+"."+f.Name
		name, inner := nameInTag(tag), pointee(f)
		flattened := f.Anonymous && name == "" && inner.Kind() == reflect.Struct
		var err error
		switch {
		case tag == "-" || f.Name == "_" || !f.IsExported() && !flattened && f.Type.Size() == 0:
		case flattened && embedding[inner]:
			err = fmt.Errorf("JSON would lose %s, which embeds its own type: give that field a name", place)
		case flattened:
			err = seen.fields(jsonPlace{Type: inner, addressable: p.addressable || inner != f.Type}, names, embedding)
		case !f.IsExported():
			err = fmt.Errorf("JSON would lose the unexported field %s: export it, or tag it `json:\"-\"`", place)
		case names[cmp.Or(name, f.Name)] != "":
			err = fmt.Errorf("JSON would lose %s or %s, which have the same name", names[cmp.Or(name, f.Name)], place)
		default:
			names[cmp.Or(name, f.Name)] = place
			if err = seen.field(f, p.addressable); err != nil {
				err = fmt.Errorf("in %s: %w", place, err)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (seen jsonCheck) field(f reflect.StructField, addressable bool) error {
	_, options, _ := strings.Cut(f.Tag.Get("json"), ",")
	t := pointee(f)
	isScalar := t.Kind() <= reflect.Float64 || t.Kind() == reflect.String
	// It would be written without the quotes in which it is expected.
	if isScalar && strings.Contains(","+options+",", ",string,") && readAs(reflect.PointerTo(t)) != "" {
		return fmt.Errorf(`JSON cannot use the option "string" with the methods of %s`, t)
	}
	return seen.value(jsonPlace{Type: f.Type, addressable: addressable})
}

// nameInTag returns "" for a name that encoding/json would ignore.
func nameInTag(tag string) string {
	name, _, _ := strings.Cut(tag, ",")
	for _, c := range name {
		if !unicode.IsLetter(c) && !unicode.IsDigit(c) && (c < ' ' || c > '~' || strings.ContainsRune("\"'`\\", c)) {
			return ""
		}
	}
	return name
}

// pointee returns a field's type or, if JSON can follow it as a pointer, its target's.
func pointee(f reflect.StructField) reflect.Type {
	if f.Type.Kind() == reflect.Pointer && f.IsExported() {
		return f.Type.Elem()
	}
	return f.Type
}

// checkNotPromoted catches a struct that has got its methods from an embedded type
// such as time.Time. It would be written as that field alone or, if the field is a
// pointer, read into nil.
func checkNotPromoted(t reflect.Type) error {
	if t.Kind() != reflect.Struct {
		return nil
	}
	for i := range t.NumField() {
		f, sample := t.Field(i), reflect.New(t)
		inner := pointee(f)
		if !f.Anonymous || writtenAs(reflect.PointerTo(inner)) == "" {
			continue
		}
		if inner != f.Type {
			sample.Elem().Field(i).Set(reflect.New(inner))
		}
		part := marshalSample(reflect.New(inner))
		switch {
		case !bytes.Equal(marshalSample(sample), part):
		case t.NumField() > 1:
			return fmt.Errorf("JSON would write %s as its embedded %s alone: give that field a name", t, f.Type)
		case inner != f.Type:
			return fmt.Errorf("JSON would read %s into its embedded %s, which is nil: give that field a name", t, f.Type)
		default:
			return checkNotPromoted(inner)
		}
	}
	return nil
}

// marshalSample returns nil if the type's method fails on a zero value.
func marshalSample(pointer reflect.Value) (body []byte) {
	defer func() { _ = recover() }()
	body, _ = json.Marshal(pointer.Interface())
	return body
}
