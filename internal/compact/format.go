package compact

import (
	"encoding/base64"
	"encoding/json"
	"maps"
	"math"
	"reflect"
	"slices"
	"strconv"
	"time"
	"unicode/utf8"
	"unsafe"
)

// formatter writes the very JSON that encoding/json does. Its methods report false for a
// value that is to be left to that package, and never for one that a writer accepts.
type formatter struct{ data []byte }

func (w *formatter) put(text string) { w.data = append(w.data, text...) }

// separate puts a comma, unless the item is the first in its array or object.
func (w *formatter) separate(index int) {
	if index > 0 {
		w.put(",")
	}
}

// marshal is for a rare spelling, which is not worth knowing here.
func (w *formatter) marshal(value any) bool {
	text, err := json.Marshal(value)
	w.data = append(w.data, text...)
	return err == nil
}

func (w *formatter) format(p *plan, v unsafe.Pointer, depth int) bool {
	if isNull(p, v) {
		w.put("null")
		return true
	}
	switch p.kind {
	case kindBool:
		w.data = strconv.AppendBool(w.data, *(*bool)(v))
	case kindInteger:
		w.data = appendInteger(w.data, p, v)
	case kindFloat32:
		return w.float(float64(*(*float32)(v)), 32)
	case kindFloat64:
		return w.float(*(*float64)(v), 64)
	case kindString:
		return w.string(*(*string)(v))
	case kindTime:
		return w.time(*(*time.Time)(v))
	case kindBytes:
		w.put(`"`)
		w.data = base64.StdEncoding.AppendEncode(w.data, *(*[]byte)(v))
		w.put(`"`)
	case kindTextMap:
		return w.textMap(*(*map[string]string)(v))
	case kindAny:
		return false
	case kindStruct:
		w.put("{")
		ok := w.fields(p, v, len(w.data), depth)
		w.put("}")
		return ok
	case kindArray:
		return w.elements(p.elem, v, p.length, depth)
	case kindSlice:
		return w.elements(p.elem, (*sliceHeader)(v).first, (*sliceHeader)(v).length, depth+1)
	case kindPointer:
		return depth < deepest && w.format(p.elem, *(*unsafe.Pointer)(v), depth+1)
	case kindMap:
		return w.entries(p, loadMap(p, v), depth+1)
	}
	return true
}

func appendInteger(dst []byte, p *plan, v unsafe.Pointer) []byte {
	n := loadInteger(v, p.size)
	if p.signed {
		unused := 64 - 8*p.size
		return strconv.AppendInt(dst, int64(n)<<unused>>unused, 10)
	}
	return strconv.AppendUint(dst, n, 10)
}

func (w *formatter) float(f float64, bits int) bool {
	switch size := math.Abs(f); {
	case !isPlainFloat(f):
		return false
	case size == 0 || 1e-5 < size && size < 1e20: // well short of where JSON takes an exponent
		w.data = strconv.AppendFloat(w.data, f, 'f', -1, bits)
		return true
	case bits == 32:
		return w.marshal(float32(f))
	}
	return w.marshal(f)
}

// escapes holds what JSON writes for each ASCII character that it does not write as it is.
var escapes = func() (escapes [utf8.RuneSelf]string) {
	for c := range escapes {
		if quoted, _ := json.Marshal(string(rune(c))); len(quoted) > len(`"c"`) { // a string always encodes
			escapes[c] = string(quoted[1 : len(quoted)-1])
		}
	}
	return escapes
}()

// plainPrefix returns the length of the ASCII at the start of s that needs no escape.
func plainPrefix(s string) (n int) {
	for n < len(s) && s[n] < utf8.RuneSelf && escapes[s[n]] == "" {
		n++
	}
	return n
}

func (w *formatter) string(s string) bool {
	start, done := len(w.data), 0
	w.put(`"`)
	for i := plainPrefix(s); i < len(s); i += plainPrefix(s[i:]) {
		c, size := utf8.DecodeRuneInString(s[i:])
		switch {
		case c < utf8.RuneSelf:
			w.put(s[done:i])
			w.put(escapes[c])
			done = i + size
		case c == utf8.RuneError || c == '\u2028' || c == '\u2029':
			w.data = w.data[:start]
			return w.marshal(s)
		}
		i += size
	}
	w.put(s[done:])
	w.put(`"`)
	return true
}

func (w *formatter) time(t time.Time) bool {
	w.put(`"`)
	data, err := t.AppendText(w.data)
	if err == nil {
		w.data = append(data, '"')
	}
	return err == nil
}

// fields takes the place where their object's first name would start.
func (w *formatter) fields(p *plan, v unsafe.Pointer, first, depth int) bool {
	for i := range p.fields {
		f, ok := &p.fields[i], true
		switch at := unsafe.Add(v, f.offset); {
		case f.label == "":
			ok = w.fields(f.plan, at, first, depth)
		case f.omitEmpty && isEmpty(f.plan, at), f.omitZero && isZero(f.plan, at):
		default:
			w.put(f.labelAt(len(w.data) == first))
			ok = w.format(f.plan, at, depth)
		}
		if !ok {
			return false
		}
	}
	return true
}

// isZero is for the types that hasPlainZero accepts. It passes over negative zero, which
// has its whole value left to encoding/json.
func isZero(p *plan, v unsafe.Pointer) bool {
	switch p.kind {
	case kindBool, kindInteger, kindFloat32, kindFloat64:
		return loadInteger(v, p.size) == 0
	case kindString:
		return *(*string)(v) == ""
	case kindTime:
		return (*time.Time)(v).IsZero()
	default:
		return isNull(p, v)
	}
}

func isEmpty(p *plan, v unsafe.Pointer) bool {
	return p.kind != kindTime && isZero(p, v) || isEmptyList(p, v) || p.kind == kindArray && p.length == 0
}

func (w *formatter) elements(p *plan, first unsafe.Pointer, count, depth int) bool {
	w.put("[")
	for i := range count {
		w.separate(i)
		if depth > deepest || !w.format(p, unsafe.Add(first, uintptr(i)*p.size), depth) {
			return false
		}
	}
	w.put("]")
	return true
}

// formatObject writes the entries in the order of their names.
func formatObject[V any](w *formatter, entries map[string]V, format func(V) bool) bool {
	names := slices.AppendSeq(make([]string, 0, 8), maps.Keys(entries))
	slices.Sort(names)
	w.put("{")
	for i, name := range names {
		w.separate(i)
		ok := w.string(name)
		w.put(":")
		if !ok || !format(entries[name]) {
			return false
		}
	}
	w.put("}")
	return true
}

func (w *formatter) textMap(m map[string]string) bool { return formatObject(w, m, w.string) }

func (w *formatter) entries(p *plan, m reflect.Value, depth int) bool {
	byName, key := make(map[string]unsafe.Pointer, m.Len()), reflect.New(p.key.goType)
	values := reflect.MakeSlice(reflect.SliceOf(p.elem.goType), m.Len(), m.Len())
	for entries := m.MapRange(); entries.Next(); {
		value := values.Index(len(byName))
		key.Elem().SetIterKey(entries)
		value.SetIterValue(entries)
		byName[nameOfKey(p.key, key.UnsafePointer())] = value.Addr().UnsafePointer()
	}
	return formatObject(w, byName, func(value unsafe.Pointer) bool { return depth <= deepest && w.format(p.elem, value, depth) })
}

func nameOfKey(p *plan, v unsafe.Pointer) string {
	if p.kind == kindString {
		return *(*string)(v)
	}
	return string(appendInteger(nil, p, v))
}
