package bus

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/warren/warren/bus/internal/transport"
	"github.com/warren/warren/internal/compact"
)

// Codec turns values into bodies and back. It gets pointers to them: a *T for a
// Topic[T], and also for a Topic[*T].
type Codec interface {
	ContentType() string
	Marshal(value any) ([]byte, error)
	Unmarshal(body []byte, value any) error
	// Check returns an error if values of the type would not arrive whole. It is
	// called once for each type, before the first is published or subscribed to.
	Check(reflect.Type) error
}

// coder is a codec with what is known of the types that it has met.
type coder struct {
	codec  Codec
	isJSON bool

	adding sync.Mutex
	// types is replaced at each change, and keyed by the address of the reflect.Type. It is
	// read for each event, and a sync.Map would hash an interface each time.
	types atomic.Pointer[map[unsafe.Pointer]*typeInfo]
}

type typeInfo struct {
	refusal error
	compact *compact.Codec // or nil
}

func newCoder(codec Codec) *coder {
	_, isJSON := codec.(JSON)
	return &coder{codec: codec, isJSON: isJSON}
}

func (e *coder) infoFor(t reflect.Type) *typeInfo {
	if known := orZero(e.types.Load())[reflect.ValueOf(t).UnsafePointer()]; known != nil {
		return known
	}
	return e.add(t)
}

func (e *coder) add(t reflect.Type) *typeInfo {
	info := new(typeInfo)
	if err := e.codec.Check(t); err != nil {
		info.refusal = invalid("cannot encode %s: %v", t, err)
	} else if e.isJSON {
		info.compact = compact.For(t)
	}
	e.adding.Lock()
	defer e.adding.Unlock()
	types := map[unsafe.Pointer]*typeInfo{reflect.ValueOf(t).UnsafePointer(): info}
	maps.Copy(types, orZero(e.types.Load()))
	e.types.Store(&types)
	return info
}

func checkType[T any](e *coder) error {
	if _, raw := any((*T)(nil)).(*[]byte); raw {
		return nil
	}
	return e.infoFor(reflect.TypeFor[T]()).refusal
}

// isCodecsPointer reports whether a T is itself what the codec gets. JSON gets a
// pointer to it even so, which lets a nil one arrive as nil.
func isCodecsPointer[T any](e *coder) bool {
	return !e.isJSON && reflect.TypeFor[T]().Kind() == reflect.Pointer
}

// encoded is a value on its way out.
type encoded struct {
	body        []byte
	contentType string
	isCompact   bool    // the body is a form of package compact, which stands for JSON
	buffer      *[]byte // or nil; it starts with such a body
}

var buffers = sync.Pool{New: func() any { return new([]byte) }}

// free is called once the transport has copied the body.
func (e *encoded) free() {
	const largestKept = 64 << 10
	if e.buffer != nil && cap(*e.buffer) <= largestKept {
		*e.buffer = (*e.buffer)[:0]
		buffers.Put(e.buffer)
	}
}

// spareRoom returns an empty slice with at least that capacity, which lasts until free.
func (e *encoded) spareRoom(size int) []byte {
	if e.buffer == nil {
		e.buffer = buffers.Get().(*[]byte)
	}
	used := len(*e.buffer)
	if cap(*e.buffer)-used < size {
		*e.buffer = slices.Grow(*e.buffer, size)
	}
	return (*e.buffer)[used:used]
}

func (e *encoded) fill(m *transport.Message) {
	m.Body, m.ContentType, m.Compact = e.body, e.contentType, e.isCompact
}

// encode fills out, which the caller must free. It uses the compact form if the topic
// allows it, and the value has one.
func encode[T any](out *encoded, topic *topicSettings, value *T) error {
	if raw, ok := any(value).(*[]byte); ok {
		out.body = *raw
		return nil
	}
	e := topic.coder
	info := e.infoFor(reflect.TypeFor[T]())
	if info.refusal != nil {
		return info.refusal
	}
	if info.compact != nil && topic.compactLimit > 0 {
		out.buffer = buffers.Get().(*[]byte)
		*out.buffer, out.isCompact = info.compact.Append(*out.buffer, unsafe.Pointer(value), topic.compactLimit)
		if out.isCompact {
			out.body, out.contentType = *out.buffer, JSON{}.ContentType()
			return nil
		}
	}
	escaping := *value // so that the paths above need not move it to the heap
	var pointer any = &escaping
	if isCodecsPointer[T](e) {
		pointer = escaping
	}
	body, err := e.codec.Marshal(pointer)
	if err != nil {
		return invalid("cannot encode %s: %v", reflect.TypeFor[T](), err)
	}
	out.body, out.contentType = body, e.codec.ContentType()
	if len(out.contentType) > longestName {
		return invalid("a content type may have %d bytes, not %d", longestName, len(out.contentType))
	}
	return nil
}

// payload is a value on its way in: a delivery's, or the body that middleware has passed on.
type payload struct {
	coder    *coder
	delivery transport.Delivery // or nil
	body     []byte
	form     string // the body in the form of package compact, or ""
}

func payloadOf(d transport.Delivery, c *coder) payload {
	p := payload{coder: c, delivery: d}
	if d, ok := d.(transport.Compacted); ok {
		p.form = d.CompactBody()
	}
	return p
}

func (p *payload) bytes() []byte {
	if p.delivery != nil {
		return p.delivery.Body()
	}
	return p.body
}

// decode returns, with an error of the codec, as much as that has decoded.
func decode[T any](p payload) (value T, err error) {
	if raw, ok := any(&value).(*[]byte); ok {
		*raw = p.bytes()
		return value, nil
	}
	info := p.coder.infoFor(reflect.TypeFor[T]())
	if info.refusal != nil { // a pattern has matched a topic with a codec of its own
		return value, Permanent(info.refusal)
	}
	if info.compact.Wrote(p.form) {
		info.compact.Read(p.form, unsafe.Pointer(&value))
		return value, nil
	}
	escaping := new(T)
	var pointer any = escaping
	if isCodecsPointer[T](p.coder) {
		reflect.ValueOf(escaping).Elem().Set(reflect.New(reflect.TypeFor[T]().Elem()))
		pointer = *escaping
	}
	if err := p.coder.codec.Unmarshal(p.bytes(), pointer); err != nil {
		return *escaping, Permanent(fmt.Errorf("cannot decode %s: %w", reflect.TypeFor[T](), err))
	}
	return *escaping, nil
}
