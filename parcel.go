package warren

import (
	"strconv"
	"strings"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/internal/property"
)

// parcel is a published message. It is immutable once routed, so all the
// queues that it reaches share it.
type parcel struct {
	body       string
	properties property.List
	key        string
	*envelope
	copies     atomic.Int32 // of a large parcel, in queues: see memory.go
	priority   uint8
	persistent bool
}

// envelope is what few parcels have of their own. The rest share their exchange's.
type envelope struct {
	exchange  string
	otherKeys []string      // CC, then BCC
	ttl       time.Duration // or never
	died      bool          // the x-death header is the broker's own
}

// never is the TTL of what does not expire.
const never time.Duration = -1

// compose checks a message for this exchange and makes its parcel.
func (x *Exchange) compose(key string, m *Message) (*parcel, error) {
	if m.Delay > 0 && x.delayer == nil {
		return nil, invalid("the message has a Delay, but %s does not delay: declare it with ExchangeOptions.Delayed", x.resource())
	}
	var scratch [256]byte
	properties, err := m.appendProperties(scratch[:0])
	if err != nil {
		return nil, err
	}
	return x.composeEncoded(key, properties, m.Body)
}

func (x *Exchange) composeEncoded(key string, properties, body []byte) (*parcel, error) {
	switch limit := x.vhost.broker.options.MaxBodySize; {
	case len(key) > maxName:
		return nil, nameTooLong("routing key", key)
	case len(body) > limit:
		return nil, invalid("message size %d is larger than configured max size %d", len(body), limit)
	case len(properties) > field.MaxSize:
		return nil, invalid("the message's properties and headers have %d bytes, over the limit of %d", len(properties), field.MaxSize)
	}
	p := newParcel(properties, body)
	p.key, p.envelope = key, &x.envelope
	if p.properties == "" {
		return p, nil
	}
	if err := p.properties.Check(); err != nil {
		return nil, refusal(codeFrameError, ErrInvalid, "invalid message properties: %v", err)
	}
	return p, p.readProperties()
}

// newParcel copies properties and body. A small message's bytes go in the same
// allocation as its parcel.
func newParcel(properties, body []byte) *parcel {
	size := len(properties) + len(body)
	var p *parcel
	var content string
	if size <= largestInline {
		var room []byte
		p, room = allocateInline(size)
		copy(room[copy(room, properties):], body)
		content = unsafe.String(unsafe.SliceData(room), size) // room is not written again
	} else {
		var b strings.Builder
		b.Grow(size)
		b.Write(properties)
		b.Write(body)
		p, content = new(parcel), b.String()
	}
	p.properties, p.body = property.List(content[:len(properties)]), content[len(properties):]
	return p
}

const largestInline = 256

type inline[Room any] struct {
	parcel
	room Room
}

func allocateInline(size int) (*parcel, []byte) {
	switch {
	case size <= 32:
		p := new(inline[[32]byte])
		return &p.parcel, p.room[:]
	case size <= 64:
		p := new(inline[[64]byte])
		return &p.parcel, p.room[:]
	case size <= 96:
		p := new(inline[[96]byte])
		return &p.parcel, p.room[:]
	case size <= 128:
		p := new(inline[[128]byte])
		return &p.parcel, p.room[:]
	case size <= 160:
		p := new(inline[[160]byte])
		return &p.parcel, p.room[:]
	case size <= 192:
		p := new(inline[[192]byte])
		return &p.parcel, p.room[:]
	case size <= 224:
		p := new(inline[[224]byte])
		return &p.parcel, p.room[:]
	default:
		p := new(inline[[largestInline]byte])
		return &p.parcel, p.room[:]
	}
}

// readProperties notes the properties that the broker acts on.
func (p *parcel) readProperties() error {
	own := *p.envelope
	for id, value := range p.properties.All() {
		var err error
		switch id {
		case property.DeliveryMode:
			p.persistent = value[0] == Persistent
		case property.Priority:
			p.priority = value[0]
		case property.Expiration:
			own.ttl, err = parseExpiration(value)
		case property.Headers:
			own.otherKeys, err = p.takeOtherKeys(field.Table(value))
		}
		if err != nil {
			return err
		}
	}
	if own.ttl != never || own.otherKeys != nil {
		p.envelope = new(envelope)
		*p.envelope = own
	}
	return nil
}

// takeOtherKeys returns the keys in the CC and BCC headers, and removes BCC.
func (p *parcel) takeOtherKeys(headers field.Table) (keys []string, err error) {
	if !strings.Contains(string(headers), "CC") {
		return nil, nil
	}
	for _, name := range []string{"CC", "BCC"} {
		list := headers.Get(name)
		if list != "" && list.Type() != "array" {
			return nil, invalid("invalid message: {unacceptable_type_in_header,%q,%s}", name, list.Type())
		}
		keys = appendTexts(keys, list)
	}
	if headers.Get("BCC") != "" {
		p.properties = p.properties.With(property.Headers, string(headers.Without("BCC")))
	}
	return keys, nil
}

func appendTexts(texts []string, list field.Value) []string {
	for item := range list.Items() {
		if text, ok := item.Text(); ok {
			texts = append(texts, text)
		}
	}
	return texts
}

func parseExpiration(text string) (time.Duration, error) {
	n, err := strconv.ParseInt(text, 10, 64)
	problem := ttlProblem(n)
	if err != nil {
		problem = "no_integer"
	}
	if problem != "" {
		return 0, invalid("invalid expiration '%s': %s", text, problem)
	}
	return duration(n), nil
}

// withHeaders returns properties with the given headers added or replaced. The
// broker's own headers always encode, unless they alone pass the size limit;
// then the message goes on without them.
func withHeaders(properties property.List, headers Table) property.List {
	merged, err := properties.Headers().With(headers)
	if err != nil {
		return properties
	}
	return properties.With(property.Headers, string(merged))
}

// derive returns a parcel with the same body and other properties.
func (p *parcel) derive(properties property.List) *parcel {
	return &parcel{
		body: p.body, properties: properties, key: p.key, envelope: p.envelope,
		priority: p.priority, persistent: p.persistent,
	}
}
