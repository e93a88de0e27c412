package warren

import (
	"time"

	"github.com/warren/warren/internal/clock"
	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/internal/queuetype"
	"github.com/warren/warren/internal/rabbit"
)

// settings are what a queue's arguments and policies come to. They are
// immutable: a change of policy replaces them.
type settings struct {
	limited             bool  // by either of the next two
	maxLength, maxBytes int64 // or noLimit
	overflow            Overflow
	atLeastOnce         bool          // a dead letter stays until its targets have taken it
	deliveryLimit       int64         // or noLimit
	ttl                 time.Duration // or never, as are the next two
	expires, ackTimeout time.Duration
	maxAge              time.Duration // of a stream's messages, or never
	segmentSize         int64         // of a stream, or 0
	retry               delayedRetry

	deadLetterExchange, deadLetterKey field.Value // strings, or absent
}

// delayedRetry holds a requeued message back for least times its delivery count,
// and for no longer than most. When zero, it holds nothing back.
type delayedRetry struct {
	failed, returned bool // which requeues: those that count as a delivery, and the others
	least, most      time.Duration
}

const (
	noLimit              = -1
	defaultDeliveryLimit = 20
)

var defaultSettings = settings{
	maxLength: noLimit, maxBytes: noLimit, overflow: DropHead, deliveryLimit: noLimit,
	ttl: clock.Never, expires: clock.Never, ackTimeout: clock.Never, maxAge: clock.Never,
}

func newSettings(from queuetype.Sources) *settings {
	r := settingReader{from}
	s := settings{
		maxLength:          r.limit(queuetype.MaxLength, noLimit),
		maxBytes:           r.limit(queuetype.MaxLengthBytes, noLimit),
		overflow:           Overflow(r.text(queuetype.Overflow)),
		deliveryLimit:      noLimit,
		ttl:                r.period(queuetype.MessageTTL),
		expires:            r.period(queuetype.Expires),
		ackTimeout:         r.period(queuetype.ConsumerTimeout),
		maxAge:             clock.Never,
		segmentSize:        r.limit(queuetype.SegmentSize, 0),
		retry:              r.delayedRetry(),
		deadLetterExchange: r.Value(queuetype.DeadLetterExchange),
		deadLetterKey:      r.Value(queuetype.DeadLetterRoutingKey),
	}
	s.limited = s.maxLength != noLimit || s.maxBytes != noLimit
	if s.overflow == "" || s.overflow == RejectPublishDLX && from.Type.NoRejectPublishDLX {
		s.overflow = DropHead
	}
	if from.Type.CountsDeliveries {
		s.deliveryLimit = r.limit(queuetype.DeliveryLimit, defaultDeliveryLimit)
	}
	if age, ok := rabbit.ParseAge(r.text(queuetype.MaxAge)); ok {
		s.maxAge = age
	}
	// RabbitMQ falls back on at-most-once unless all three hold.
	s.atLeastOnce = r.text(queuetype.DeadLetterStrategy) == string(AtLeastOnce) &&
		s.overflow == RejectPublish && s.deadLetterExchange != ""
	if s == defaultSettings {
		return &defaultSettings
	}
	own := s // so that s stays off the heap
	return &own
}

// settingReader gives the values in force their Go types.
type settingReader struct{ queuetype.Sources }

func (r settingReader) text(a *queuetype.Argument) string {
	text, _ := r.Value(a).Text()
	return text
}

func (r settingReader) limit(a *queuetype.Argument, otherwise int64) int64 {
	if n, ok := r.Value(a).Int(); ok {
		return max(n, noLimit)
	}
	return otherwise
}

func (r settingReader) period(a *queuetype.Argument) time.Duration {
	if n := r.limit(a, noLimit); n != noLimit {
		return clock.Duration(n)
	}
	return clock.Never
}

func (r settingReader) delayedRetry() delayedRetry {
	kind, least := r.text(queuetype.DelayedRetryType), r.limit(queuetype.DelayedRetryMin, 0)
	if kind == "" || kind == "disabled" || least <= 0 || !r.Type.CountsDeliveries {
		return delayedRetry{}
	}
	return delayedRetry{
		failed: kind != "returned", returned: kind != "failed",
		least: clock.Duration(least), most: clock.Duration(r.limit(queuetype.DelayedRetryMax, least)),
	}
}
