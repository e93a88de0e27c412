package compact

import (
	"math"
	"reflect"
	"time"
	"unicode/utf8"
	"unsafe"
)

const (
	// mostGrowth is how many bytes of JSON one byte of a form can stand for, apart from
	// the punctuation of structs and arrays: "false," and "\u0000" have six.
	mostGrowth = 6
	// deepest leaves deeper values, and so those with a cycle, to JSON.
	deepest = 200
)

// writer makes a form. A pointer, slice or map starts with 0 if it is nil, and
// otherwise with one more than its length.
type writer struct {
	data        []byte
	punctuation int64
}

// sliceHeader is the memory of any slice.
type sliceHeader struct {
	first            unsafe.Pointer
	length, capacity int
}

// These append to w.data themselves, since only then does the compiler leave its pointer
// unwritten. Writing a pointer is slow while the garbage collector runs.

func (w *writer) uint(n uint64) {
	for ; n >= 0x80; n >>= 7 {
		w.data = append(w.data, byte(n)|0x80)
	}
	w.data = append(w.data, byte(n))
}

func (w *writer) fixed32(n uint32) {
	w.data = append(w.data, byte(n), byte(n>>8), byte(n>>16), byte(n>>24))
}

func (w *writer) fixed64(n uint64) {
	w.fixed32(uint32(n))
	w.fixed32(uint32(n >> 32))
}

func (w *writer) string(s string) bool {
	w.uint(uint64(len(s)))
	w.data = append(w.data, s...)
	return utf8.ValidString(s)
}

// count starts a slice or a map.
func (w *writer) count(length int, isNil bool) {
	if isNil {
		length = -1
	}
	w.uint(uint64(length + 1))
}

// write reports false if JSON would alter or refuse the value.
func (w *writer) write(p *plan, v unsafe.Pointer, depth int) bool {
	switch p.kind {
	case kindBool:
		w.data = append(w.data, *(*byte)(v))
	case kindInteger:
		w.uint(loadInteger(v, p.size))
	case kindFloat32:
		w.fixed32(*(*uint32)(v))
		return isPlainFloat(float64(*(*float32)(v)))
	case kindFloat64:
		w.fixed64(*(*uint64)(v))
		return isPlainFloat(*(*float64)(v))
	case kindString:
		return w.string(*(*string)(v))
	case kindTime:
		return w.time(*(*time.Time)(v))
	case kindBytes:
		bytes := *(*[]byte)(v)
		w.count(len(bytes), bytes == nil)
		w.data = append(w.data, bytes...)
	case kindTextMap:
		return w.textMap(*(*map[string]string)(v))
	case kindAny:
		w.uint(0)
		return *(*any)(v) == nil
	case kindStruct:
		return w.fields(p, v, depth)
	case kindArray:
		w.punctuation += int64(len("[],"))
		return w.elements(p.elem, v, p.length, depth)
	case kindSlice:
		s := (*sliceHeader)(v)
		w.count(s.length, s.first == nil)
		return w.elements(p.elem, s.first, s.length, depth+1)
	case kindPointer:
		target := *(*unsafe.Pointer)(v)
		w.count(0, target == nil)
		// JSON writes null for a pointer to nil, and that comes back as no pointer.
		return target == nil || !isNull(p.elem, target) && w.elements(p.elem, target, 1, depth+1)
	case kindMap:
		return w.entries(p, loadMap(p, v), depth+1)
	}
	return true
}

// loadMap does not show v to reflection, which would move the caller's value to the heap.
func loadMap(p *plan, v unsafe.Pointer) reflect.Value {
	copied := *(*unsafe.Pointer)(v)
	return reflect.NewAt(p.goType, unsafe.Pointer(&copied)).Elem()
}

func loadInteger(v unsafe.Pointer, size uintptr) uint64 {
	switch size {
	case 1:
		return uint64(*(*uint8)(v))
	case 2:
		return uint64(*(*uint16)(v))
	case 4:
		return uint64(*(*uint32)(v))
	}
	return *(*uint64)(v)
}

// isPlainFloat leaves out negative zero too, which "omitempty" may take for zero.
func isPlainFloat(f float64) bool {
	return math.Abs(f) <= math.MaxFloat64 && (f != 0 || !math.Signbit(f))
}

func isNull(p *plan, v unsafe.Pointer) bool {
	switch p.kind {
	case kindAny:
		return *(*any)(v) == nil
	case kindBytes, kindSlice, kindPointer, kindMap, kindTextMap:
		return *(*unsafe.Pointer)(v) == nil
	default:
		return false
	}
}

func isEmptyList(p *plan, v unsafe.Pointer) bool {
	switch p.kind {
	case kindBytes, kindSlice:
		return (*sliceHeader)(v).length == 0
	case kindTextMap:
		return len(*(*map[string]string)(v)) == 0
	case kindMap:
		return loadMap(p, v).Len() == 0
	default:
		return false
	}
}

func (w *writer) fields(p *plan, v unsafe.Pointer, depth int) bool {
	w.punctuation += p.punctuation
	for i := range p.fields {
		f := &p.fields[i]
		at := unsafe.Add(v, f.offset)
		switch {
		case f.kind == kindString: // the commonest need no call
			if !w.string(*(*string)(at)) {
				return false
			}
		case f.kind == kindInteger:
			w.uint(loadInteger(at, f.size))
		case f.omitEmpty && isEmptyList(f.plan, at):
			w.count(0, true)
		case f.omitZero && f.kind == kindTime && (*time.Time)(at).IsZero():
			w.time(time.Time{})
		case !w.write(f.plan, at, depth):
			return false
		}
	}
	return true
}

func (w *writer) elements(p *plan, first unsafe.Pointer, count, depth int) bool {
	for i := range count {
		if depth > deepest || !w.write(p, unsafe.Add(first, uintptr(i)*p.size), depth) {
			return false
		}
	}
	return true
}

func (w *writer) textMap(m map[string]string) bool {
	w.count(len(m), m == nil)
	for key, value := range m {
		if !w.string(key) || !w.string(value) {
			return false
		}
	}
	return true
}

func (w *writer) entries(p *plan, m reflect.Value, depth int) bool {
	w.count(m.Len(), m.IsNil())
	if m.Len() == 0 {
		return true
	}
	key, value := reflect.New(p.key.goType), reflect.New(p.elem.goType)
	for entries := m.MapRange(); entries.Next(); {
		key.Elem().SetIterKey(entries)
		value.Elem().SetIterValue(entries)
		w.punctuation += int64(len(`"":`))
		if !w.write(p.key, key.UnsafePointer(), depth) || !w.elements(p.elem, value.UnsafePointer(), 1, depth) {
			return false
		}
	}
	return true
}

// time accepts what RFC 3339 can say: the years 0 to 9999, and a zone in whole minutes.
func (w *writer) time(t time.Time) bool {
	const day, firstSecond, lastSecond = 24 * 60 * 60, -62167219200, 253402300799
	_, offset := t.Zone()
	seconds := t.Unix()
	w.fixed64(uint64(seconds))
	w.uint(uint64(t.Nanosecond()))
	w.uint(uint64(uint32(offset)))
	return offset%60 == 0 && -day < offset && offset < day && firstSecond-int64(offset) <= seconds && seconds <= lastSecond-int64(offset)
}
