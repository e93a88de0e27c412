// Package compact stands in for JSON inside one process. A value is written in a
// binary form that is several times faster, and that gives back either what
// encoding/json would have decoded, or the very JSON that it would have written.
//
// The form starts with a number that means a type in this process only, so it must
// never be stored or sent. What cannot be shown to come out as it would from JSON has
// no form: a type with methods of its own for JSON, or a value that JSON would alter
// or refuse.
package compact

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"reflect"
	"sync"
	"unsafe"
)

// Codec writes and reads the values of one type. It is safe for concurrent use.
type Codec struct {
	root   *plan
	prefix string // its number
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
	if root := (planner{}).plan(t); root != nil {
		c = &Codec{root, string(binary.AppendUvarint(nil, uint64(len(codecs.byNumber))))}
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

// JSON returns what encoding/json would have written for the value in a form.
func JSON(form string) []byte {
	r := reader{form: form}
	number := r.uint()
	codecs.RLock()
	c := codecs.byNumber[number]
	codecs.RUnlock()
	value := reflect.New(c.root.goType)
	c.Read(form, value.UnsafePointer())
	body, err := json.Marshal(value.Interface())
	if err != nil {
		panic(fmt.Sprintf("compact: Append accepted a %s that JSON refuses: %v", c.root.goType, err))
	}
	return body
}
