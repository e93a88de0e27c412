package warren

import (
	"strings"

	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/property"
)

const deliveryCountHeader = "x-delivery-count"

// Delivery is a message that a queue has handed out, to be settled once with
// Ack, Nack or Reject. It is a small value, safe to copy and for concurrent
// use. Changing what its methods return affects no other consumer, and no redelivery.
//
// The zero Delivery reads as an empty message, and cannot be settled.
type Delivery struct {
	message    *message.Packed
	set        *unackedSet // nil if there is nothing to settle
	generation uint64      // the set's or, once a channel hands it out, the delivery tag; with no set, the entry's sequence
	place
}

// place is apart because the compiler keeps a struct of up to four fields in
// registers. With five, every hand-over stalls on a copy through memory.
type place struct {
	slot     int32
	requeues uint32
}

func (d Delivery) content() *message.Packed {
	if d.message == nil {
		return message.Empty
	}
	return d.message
}

// Body returns a copy of the body.
func (d Delivery) Body() []byte { return []byte(d.BodyString()) }

// BodyString returns the body without copying it. A small message shares up to
// 16 KiB with its neighbours in the queue, and the result keeps all of that alive.
// So clone one that is to be kept for long. The same goes for the Delivery itself,
// and for the strings from Header, Exchange and RoutingKey.
func (d Delivery) BodyString() string { return visibleBody(d.content().Body(), d.content().Flags) }

// Headers returns a copy of the headers, or nil if there are none.
func (d Delivery) Headers() Table {
	return field.Table(strings.Clone(string(d.properties().Headers()))).Decode()
}

// Header returns one header, without copying the others.
func (d Delivery) Header(name string) (value any, ok bool) {
	v := d.properties().Headers().Get(name)
	return v.Decode(), v != ""
}

// Message returns a copy of the body with all the properties.
func (d Delivery) Message() Message {
	return decodeMessage(property.List(strings.Clone(string(d.properties()))), d.BodyString())
}

// encodedProperties returns the properties as they stand in AMQP's content header.
func (d Delivery) encodedProperties() string {
	if properties := d.properties(); properties != "" {
		return string(properties)
	}
	return "\x00\x00"
}

func (d Delivery) properties() property.List {
	if d.requeues > 0 && d.set != nil && d.set.queue.traits.CountsDeliveries {
		return withHeaders(d.message.Properties(), requeueCount(d.requeues).headers(d.set.queue.vhost.broker.release.CountsAcquisitions))
	}
	return d.content().Properties()
}

// Exchange returns the name of the exchange that the message was published, or
// dead-lettered, to.
func (d Delivery) Exchange() string { return d.content().Exchange() }

// RoutingKey returns the key that it was published, or dead-lettered, with.
func (d Delivery) RoutingKey() string { return d.content().Key() }

// Redelivered reports whether this queue has delivered the message before, or
// may have: all that is loaded from a [Store] is marked so.
func (d Delivery) Redelivered() bool {
	return d.requeues > 0 || d.content().Flags&(message.Recovered|message.InStream) == message.Recovered
}

// Tag returns the delivery tag if the delivery came through a [Channel], or else 0.
func (d Delivery) Tag() uint64 {
	if d.set == nil || d.set.channel == nil {
		return 0
	}
	return d.generation
}
