package warren

import (
	"slices"
	"strings"

	"github.com/warren/warren/internal/backlog"
	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/property"
)

// stream is what a queue of type [Stream] has beside its backlog. Nothing is popped
// from that but by retention, each consumer has a reader in it, and an entry's
// Deadline is the time at which it arrived. The queue's lock guards it.
type stream struct {
	next     int64       // the offset of the next message
	caughtUp []*Consumer // those that have room, and have read all that is in memory
	scratch  [2][]byte
	retention
}

const (
	offsetHeader      = "x-stream-offset"
	filterValueHeader = "x-stream-filter-value"
)

// Offset returns the message's place in a [Stream], counted from 0, and reports
// false if it is not from one. It is also in the header "x-stream-offset".
func (d Delivery) Offset() (offset int64, ok bool) {
	if p := d.content(); p.Has(message.InStream) {
		return offsetOf(p), true
	}
	return 0, false
}

func offsetOf(p *message.Packed) int64 {
	offset, _ := p.Properties().Headers().Get(offsetHeader).Int()
	return offset
}

// appendToStreamLocked is enqueueLocked for a stream.
func (q *Queue) appendToStreamLocked(p *publication) verdict {
	s, b := q.stream, q.vhost.broker
	if q.streamIsFullLocked() {
		q.refuseLocked(p)
		return refusedAsFull
	}
	c := s.stamp(p.Contents, p.overAMQP)
	e := backlog.Entry{Deadline: b.now()}
	if q.storedAs != 0 || !backlog.Embeds(c.Size(), 1) {
		e.Message = c.Pack()
	}
	if q.storedAs != 0 {
		e = q.store(e, c.Flags, q.ready.StoredLane(&c))
		q.forgetLastRecordLocked()
	}
	q.counters.Enqueued++
	q.ready.Append(&c, e)
	s.next++
	s.grow(1, int64(c.Size()), e.Deadline, q.segmentSizeLocked())

	s.wakeReadersLocked()
	q.dispatchStreamLocked()
	q.retainLocked()
	return accepted
}

func (s *stream) wakeReadersLocked() {
	for _, reader := range s.caughtUp {
		reader.caughtUp = false
		reader.joinRotation()
	}
	clear(s.caughtUp)
	s.caughtUp = s.caughtUp[:0]
}

// stamp returns c with its offset, valid until the next call. The offset is stored as
// a header, so that no reader has to add it.
//
// RabbitMQ keeps a stream's messages in the form of AMQP 1.0. So one that comes over
// the wire gets a delivery mode, has strings for its byte arrays, and loses the
// arrays and tables among its headers, unless they are "CC" or start with "x-".
// It also loses the headers whose names RabbitMQ uses for itself in that form.
func (s *stream) stamp(c message.Contents, overAMQP bool) message.Contents {
	headers := field.AppendInt(s.scratch[0][:0], offsetHeader, s.next)
	for name, value := range c.Properties.Headers().All() {
		switch kind := value.Type(); {
		case name == offsetHeader:
		case overAMQP && isReservedInStreams(name):
		case overAMQP && (kind == "array" || kind == "table") && name != "CC" && !strings.HasPrefix(name, "x-"):
		case overAMQP && kind == "binary":
			headers = field.AppendField(headers, name, "S"+value[1:])
		default:
			headers = field.AppendField(headers, name, value)
		}
	}
	if _, set := c.Properties.Get(property.DeliveryMode); overAMQP && !set {
		c.Properties = c.Properties.With(property.DeliveryMode, string(rune(Transient)))
	}
	properties := c.Properties.AppendWith(s.scratch[1][:0], property.Headers, message.View(headers))
	if len(properties) <= 1<<10 {
		s.scratch = [...][]byte{headers, properties}
	}
	c.Properties, c.Flags = property.List(message.View(properties)), c.Flags&^message.Expires|message.InStream
	return c
}

func isReservedInStreams(header string) bool {
	return header == deathHeader || header == "x-exchange" || header == "x-routing-key" || strings.HasPrefix(header, "x-basic-")
}

// dispatchStreamLocked gives each consumer in the rotation all that it has room for.
func (q *Queue) dispatchStreamLocked() {
	rotation := &q.consumers.rotation
	for c := rotation.first(); c != nil; c = rotation.first() {
		for c.count < c.prefetch && !c.isHeldBackLocked() {
			if !c.reader.findNext() {
				q.readForLocked(c)
				if !c.caughtUp {
					c.caughtUp, q.stream.caughtUp = true, append(q.stream.caughtUp, c)
				}
				break
			}
			if !c.acceptLocked() {
				break
			}
		}
		if b := q.vhost.broker; q.ready.OnDisk() > 0 && b.memory.Used() < b.memory.Limit()/2 {
			q.readForLocked(c) // ahead of need
		}
		c.leaveRotation()
	}
}

// removeReaderLocked forgets an ended consumer. Their number is kept in bounds only
// now and then, so that many can leave in little time.
func (s *stream) removeReaderLocked(remaining int) {
	if len(s.caughtUp) > 2*remaining {
		s.caughtUp = slices.DeleteFunc(s.caughtUp, func(c *Consumer) bool { return c.ended })
	}
}

func (q *Queue) notForStreams(method string) error {
	return notImplemented("%s not supported by stream queues %s", method, q.resource())
}
