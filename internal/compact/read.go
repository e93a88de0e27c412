package compact

import (
	"encoding/binary"
	"reflect"
	"strings"
	"time"
	"unsafe"
)

// reader takes a form apart. It checks nothing, since only a writer makes one. It keeps
// its place as a number, because each write of a pointer is slow while the garbage collector runs.
type reader struct {
	form string
	at   int
	// Strings that are near each other share one allocation. This is a copy of the
	// part of the form that starts at copiedFrom.
	copied     string
	copiedFrom int
}

// sharedBytes is the most that a short string keeps alive.
const sharedBytes = 256

func (r *reader) take(n int) string {
	r.at += n
	return r.form[r.at-n : r.at]
}

func (r *reader) uint() (n uint64) {
	for shift := 0; ; shift += 7 {
		b := r.form[r.at]
		r.at++
		n |= uint64(b&0x7f) << (shift & 63)
		if b < 0x80 {
			return n
		}
	}
}

func (r *reader) fixed32() uint32 { return binary.LittleEndian.Uint32([]byte(r.take(4))) }
func (r *reader) fixed64() uint64 { return binary.LittleEndian.Uint64([]byte(r.take(8))) }

// count returns the length of a slice or map, or -1 for nil.
func (r *reader) count() int { return int(r.uint()) - 1 }

func (r *reader) string() string {
	length := int(r.uint())
	if length == 0 {
		return ""
	}
	start := r.at
	r.at += length
	if r.at > r.copiedFrom+len(r.copied) {
		r.copied, r.copiedFrom = strings.Clone(r.form[start:min(len(r.form), start+max(length, sharedBytes))]), start
	}
	return r.copied[start-r.copiedFrom : r.at-r.copiedFrom]
}

// read fills v, which is zero.
func (r *reader) read(p *plan, v unsafe.Pointer) {
	switch p.kind {
	case kindBool:
		*(*bool)(v) = r.uint() != 0
	case kindInteger:
		storeInteger(v, p.size, r.uint())
	case kindFloat32:
		*(*uint32)(v) = r.fixed32()
	case kindFloat64:
		*(*uint64)(v) = r.fixed64()
	case kindString:
		*(*string)(v) = r.string()
	case kindTime:
		*(*time.Time)(v) = r.time()
	case kindBytes:
		if n := r.count(); n >= 0 {
			*(*[]byte)(v) = append([]byte{}, r.take(n)...)
		}
	case kindTextMap:
		*(*map[string]string)(v) = r.textMap()
	case kindAny:
		r.uint()
	case kindStruct:
		for i := range p.fields {
			f := &p.fields[i]
			switch at := unsafe.Add(v, f.offset); f.kind { // the commonest need no call
			case kindString:
				*(*string)(at) = r.string()
			case kindInteger:
				storeInteger(at, f.size, r.uint())
			default:
				r.read(f.plan, at)
			}
		}
	case kindArray:
		r.elements(p.elem, v, p.length)
	case kindSlice:
		r.slice(p, v)
	case kindPointer:
		if r.count() >= 0 {
			target := reflect.New(p.elem.goType).UnsafePointer()
			*(*unsafe.Pointer)(v) = target
			r.read(p.elem, target)
		}
	case kindMap:
		*(*unsafe.Pointer)(v) = r.entries(p)
	}
}

func storeInteger(v unsafe.Pointer, size uintptr, n uint64) {
	switch size {
	case 1:
		*(*uint8)(v) = uint8(n)
	case 2:
		*(*uint16)(v) = uint16(n)
	case 4:
		*(*uint32)(v) = uint32(n)
	default:
		*(*uint64)(v) = n
	}
}

func (r *reader) elements(p *plan, first unsafe.Pointer, count int) {
	for i := range count {
		r.read(p, unsafe.Add(first, uintptr(i)*p.size))
	}
}

func (r *reader) slice(p *plan, v unsafe.Pointer) {
	n := r.count()
	if n < 0 {
		return
	}
	var first unsafe.Pointer
	if p.elem.kind == kindString { // which saves reflection's allocation
		first = unsafe.Pointer(unsafe.SliceData(make([]string, n)))
	} else {
		first = reflect.MakeSlice(p.goType, n, n).UnsafePointer()
	}
	*(*sliceHeader)(v) = sliceHeader{first, n, n}
	r.elements(p.elem, first, n)
}

func (r *reader) textMap() map[string]string {
	n := r.count()
	if n < 0 {
		return nil
	}
	m := make(map[string]string, n)
	for range n {
		key := r.string()
		m[key] = r.string()
	}
	return m
}

// entries returns a map as it stands in memory.
func (r *reader) entries(p *plan) unsafe.Pointer {
	n := r.count()
	if n < 0 {
		return nil
	}
	m := reflect.MakeMapWithSize(p.goType, n)
	key, value := reflect.New(p.key.goType), reflect.New(p.elem.goType)
	for range n {
		value.Elem().SetZero()
		r.read(p.key, key.UnsafePointer())
		r.read(p.elem, value.UnsafePointer())
		m.SetMapIndex(key.Elem(), value.Elem())
	}
	return m.UnsafePointer()
}

// time chooses the location as time.Parse does.
func (r *reader) time() time.Time {
	seconds := int64(r.fixed64())
	t := time.Unix(seconds, int64(r.uint()))
	offset := int(int32(r.uint()))
	if offset == 0 {
		return t.UTC()
	}
	if _, local := t.Zone(); local == offset {
		return t
	}
	return t.In(time.FixedZone("", offset))
}
