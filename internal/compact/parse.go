package compact

import (
	"encoding/base64"
	"math"
	"reflect"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"
	"unsafe"
)

// parser decodes JSON that is laid out as encoding/json writes it: with no spaces, and
// with a struct's own names in their order, of which any may be missing. Its methods
// report false for all other text, valid or not.
type parser struct{ reader }

// skip passes over text if that comes next.
func (r *parser) skip(text string) bool {
	found := strings.HasPrefix(r.form[r.at:], text)
	if found {
		r.at += len(text)
	}
	return found
}

func (r *parser) skipByte(b byte) bool {
	found := r.at < len(r.form) && r.form[r.at] == b
	if found {
		r.at++
	}
	return found
}

// parse fills v, which is zero.
func (r *parser) parse(p *plan, v unsafe.Pointer, depth int) (ok bool) {
	if r.skipByte('n') {
		return r.skip("ull")
	}
	if depth > deepest {
		return false
	}
	switch p.kind {
	case kindBool:
		*(*bool)(v) = r.skip("true")
		return *(*bool)(v) || r.skip("false")
	case kindInteger:
		return parseInteger(r.number(), p, v)
	case kindFloat32:
		f, err := strconv.ParseFloat(r.number(), 32)
		*(*uint32)(v) = math.Float32bits(float32(f))
		return err == nil
	case kindFloat64:
		f, err := strconv.ParseFloat(r.number(), 64)
		*(*float64)(v) = f
		return err == nil
	case kindString:
		*(*string)(v), ok = r.text()
	case kindTime:
		literal, isPlain := r.literal()
		return isPlain && (*time.Time)(v).UnmarshalJSON(bytesOf(literal)) == nil
	case kindBytes:
		*(*[]byte)(v), ok = r.base64()
	case kindTextMap:
		*(*map[string]string)(v), ok = r.textMap()
	case kindAny: // see Codec.hasAny
	case kindStruct:
		return r.skipByte('{') && r.fields(p, v, r.at, depth+1) && r.skipByte('}')
	case kindArray:
		return r.array(p, v, depth+1)
	case kindSlice:
		*(*sliceHeader)(v), ok = r.slice(p, depth+1)
	case kindPointer:
		target := reflect.New(p.elem.goType).UnsafePointer()
		*(*unsafe.Pointer)(v) = target
		return r.parse(p.elem, target, depth+1)
	case kindMap:
		*(*unsafe.Pointer)(v), ok = r.entries(p, depth+1)
	}
	return ok
}

// bytesOf returns the bytes of s, which must not be written.
func bytesOf(s string) []byte { return unsafe.Slice(unsafe.StringData(s), len(s)) }

// number returns "" unless one comes next. Package strconv accepts more than JSON does.
func (r *parser) number() string {
	start := r.at
	r.skipByte('-')
	ok := r.skipByte('0') || r.digits()
	if ok && r.skipByte('.') {
		ok = r.digits()
	}
	if ok && r.skipByte('e') {
		ok = (r.skipByte('+') || r.skipByte('-')) && r.digits()
	}
	if !ok {
		return ""
	}
	return r.form[start:r.at]
}

func (r *parser) digits() bool {
	start, end := r.at, r.at
	for end < len(r.form) && '0' <= r.form[end] && r.form[end] <= '9' {
		end++
	}
	r.at = end
	return end > start
}

func parseInteger(digits string, p *plan, v unsafe.Pointer) bool {
	bits := 8 * int(p.size)
	if p.signed {
		n, err := strconv.ParseInt(digits, 10, bits)
		storeInteger(v, p.size, uint64(n))
		return err == nil
	}
	n, err := strconv.ParseUint(digits, 10, bits)
	storeInteger(v, p.size, n)
	return err == nil
}

// literal returns a string with its quotes, or "" unless one comes next that means the same
// in Go as in JSON. It is plain if it stands for just the bytes between the quotes.
func (r *parser) literal() (literal string, isPlain bool) {
	rest := r.form[r.at:]
	if !strings.HasPrefix(rest, `"`) {
		return "", false
	}
	isPlain, isASCII := true, true
	for i := 1; i < len(rest); i++ {
		switch b := rest[i]; {
		case b == '"':
			return r.take(i + 1), isPlain && (isASCII || utf8.ValidString(rest[:i]))
		case b == '\\':
			i++
			if i == len(rest) || strings.IndexByte(`"\bfnrtu`, rest[i]) < 0 {
				return "", false
			}
			isPlain = false
		case b < ' ':
			return "", false
		case b >= utf8.RuneSelf:
			isASCII = false
		}
	}
	return "", false
}

func (r *parser) text() (string, bool) {
	literal, isPlain := r.literal()
	if isPlain {
		r.at -= len(literal) - 1 // to just after the opening quote
		text := r.takeCopy(len(literal) - 2)
		return text, r.skipByte('"')
	}
	text, err := strconv.Unquote(literal)
	return text, err == nil
}

func (r *parser) base64() ([]byte, bool) {
	literal, isPlain := r.literal()
	if !isPlain {
		return nil, false
	}
	decoded, err := base64.StdEncoding.DecodeString(literal[1 : len(literal)-1])
	return decoded, err == nil
}

// fields takes the place where their object's first name would start.
func (r *parser) fields(p *plan, v unsafe.Pointer, first, depth int) bool {
	for i := range p.fields {
		f, ok := &p.fields[i], true
		switch at := unsafe.Add(v, f.offset); {
		case f.label == "":
			ok = r.fields(f.plan, at, first, depth)
		case r.skip(f.labelAt(r.at == first)):
			ok = r.parse(f.plan, at, depth)
		}
		if !ok {
			return false
		}
	}
	return true
}

// list calls item for each part of an array or an object.
func (r *parser) list(opening, closing byte, item func() bool) bool {
	if !r.skipByte(opening) {
		return false
	}
	if r.skipByte(closing) {
		return true
	}
	for item() {
		if !r.skipByte(',') {
			return r.skipByte(closing)
		}
	}
	return false
}

func (r *parser) array(p *plan, first unsafe.Pointer, depth int) bool {
	count := 0
	return r.list('[', ']', func() bool {
		count++
		return count <= p.length && r.parse(p.elem, unsafe.Add(first, uintptr(count-1)*p.elem.size), depth)
	})
}

func (r *parser) slice(p *plan, depth int) (sliceHeader, bool) {
	s := reflect.New(p.goType).Elem()
	ok := r.list('[', ']', func() bool {
		s.Grow(1)
		s.SetLen(s.Len() + 1)
		return r.parse(p.elem, s.Index(s.Len()-1).Addr().UnsafePointer(), depth)
	})
	if s.IsNil() {
		s = reflect.MakeSlice(p.goType, 0, 0)
	}
	return sliceHeader{s.UnsafePointer(), s.Len(), s.Cap()}, ok
}

func (r *parser) textMap() (map[string]string, bool) {
	m := map[string]string{}
	return m, r.list('{', '}', func() bool {
		key, ok := r.text()
		if !ok || !r.skipByte(':') {
			return false
		}
		m[key], ok = r.text()
		return ok
	})
}

// entries returns a map as it stands in memory.
func (r *parser) entries(p *plan, depth int) (unsafe.Pointer, bool) {
	m, key, value := reflect.MakeMap(p.goType), reflect.New(p.key.goType), reflect.New(p.elem.goType)
	return m.UnsafePointer(), r.list('{', '}', func() bool {
		value.Elem().SetZero()
		ok := r.key(p.key, key.UnsafePointer()) && r.skipByte(':') && r.parse(p.elem, value.UnsafePointer(), depth)
		m.SetMapIndex(key.Elem(), value.Elem())
		return ok
	})
}

func (r *parser) key(p *plan, v unsafe.Pointer) (ok bool) {
	if p.kind == kindInteger {
		return r.skipByte('"') && parseInteger(r.number(), p, v) && r.skipByte('"')
	}
	*(*string)(v), ok = r.text()
	return ok
}
