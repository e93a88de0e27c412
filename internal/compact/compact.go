// Package compact stands in for JSON inside one process. A value is written in a
// binary form that is several times faster, and that gives back either what
// encoding/json would have decoded, or the very JSON that it would have written.
//
// The form starts with a number that means a type in this process only, so it must
// never be stored or sent. What cannot be shown to come out as it would from JSON has
// no form: a type with methods of its own for JSON, or a value that JSON would alter
// or refuse.
//
// Where JSON is needed, a [Codec] also writes and parses that, by the same plan of the
// type, and leaves all that is unusual to encoding/json.
package compact

import (
	"encoding/binary"
	"fmt"
	"reflect"
	"sync"
	"unsafe"
)

// Codec writes and reads the values of one type. It is safe for concurrent use.
type Codec struct {
	root   *plan
	prefix string // its number
	// hasAny leaves the type's JSON to encoding/json from the start, as most of its values
	// would get there after a wasted try.
	hasAny bool
}

// codecs only grows, by one entry for each type, as encoding/json's own cache does.
var codecs struct {
	sync.RWMutex
	byType   map[reflect.Type]*Codec
	byNumber []*Codec
}

// For returns the codec for a type, or nil if it must go as JSON. No two fields of a
// struct may have one name in JSON, which is for the caller to check.
func For(t reflect.Type) *Codec {
	codecs.Lock()
	defer codecs.Unlock()
	c, known := codecs.byType[t]
	if known {
		return c
	}
	plans := planner{}
	if root := plans.plan(t); root != nil {
		c = &Codec{root, string(binary.AppendUvarint(nil, uint64(len(codecs.byNumber)))), plans.hasAny()}
		codecs.byNumber = append(codecs.byNumber, c)
	}
	if codecs.byType == nil {
		codecs.byType = map[reflect.Type]*Codec{}
	}
	codecs.byType[t] = c
	return c
}

// Append writes the value, which must be of the codec's type, onto dst. It reports
// false if the value must go as JSON, or if that JSON might have more than limit bytes.
func (c *Codec) Append(dst []byte, value unsafe.Pointer, limit int) ([]byte, bool) {
	w := writer{data: append(dst, c.prefix...)}
	ok := w.write(c.root, value, 0)
	return w.data, ok && mostGrowth*int64(len(w.data)-len(dst))+w.punctuation <= int64(limit)
}

// Wrote reports whether a form is of the codec's type. The codec may be nil.
func (c *Codec) Wrote(form string) bool {
	return c != nil && len(form) >= len(c.prefix) && form[:len(c.prefix)] == c.prefix
}

// Read fills a zero value of the codec's type from a form that it wrote. The value
// shares no memory with the form.
func (c *Codec) Read(form string, value unsafe.Pointer) {
	r := reader{form: form, at: len(c.prefix)}
	r.read(c.root, value)
}

// AppendJSON writes the value onto dst as json.Marshal would, without moving it to the heap.
// It reports false if the value is to be left to json.Marshal.
func (c *Codec) AppendJSON(dst []byte, value unsafe.Pointer) ([]byte, bool) {
	w := formatter{dst}
	ok := !c.hasAny && w.format(c.root, value, 0)
	return w.data, ok
}

// ParseJSON fills a zero value of the codec's type as json.Unmarshal would, several times
// faster. The value shares no memory with the body. It reports false, and may leave the value
// partly filled, if the body is not laid out as encoding/json writes that type. The codec may be nil.
func (c *Codec) ParseJSON(body []byte, value unsafe.Pointer) bool {
	r := parser{reader{form: unsafe.String(unsafe.SliceData(body), len(body))}}
	return c != nil && !c.hasAny && r.parse(c.root, value, 0) && r.at == len(body)
}

// JSON returns what encoding/json would have written for the value in a form.
func JSON(form string) []byte {
	r := reader{form: form}
	number := r.uint()
	codecs.RLock()
	c := codecs.byNumber[number]
	codecs.RUnlock()
	value := reflect.New(c.root.goType)
	c.Read(form, value.UnsafePointer())
	w := formatter{make([]byte, 0, len(form)+len(form)/2+int(c.root.punctuation))}
	if !w.format(c.root, value.UnsafePointer(), 0) {
		panic(fmt.Sprintf("compact: Append accepted a %s that has no JSON", c.root.goType))
	}
	return w.data
}
