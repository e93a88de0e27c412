package warren

import (
	"cmp"
	"time"

	"github.com/warren/warren/internal/clock"
	"github.com/warren/warren/internal/field"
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

	deadLetterExchange, deadLetterKey field.Value // strings, or absent
}

const noLimit = -1

var defaultSettings = settings{
	maxLength: noLimit, maxBytes: noLimit, overflow: DropHead, deliveryLimit: noLimit,
	ttl: clock.Never, expires: clock.Never, ackTimeout: clock.Never,
}

// newSettings applies RabbitMQ's precedence: of two limits the stricter wins,
// and of two names the argument does.
func newSettings(spec queueSpec, policy field.Table) *settings {
	number := func(name string) (int64, bool) {
		return stricter(spec.args.Get("x-"+name), policy.Get(name)).Int()
	}
	limit := func(name string, otherwise int64) int64 {
		if n, ok := number(name); ok {
			return max(n, noLimit)
		}
		return otherwise
	}
	period := func(name string) time.Duration {
		if n, ok := number(name); ok && n >= 0 {
			return clock.Duration(n)
		}
		return clock.Never
	}
	text := func(name string) field.Value { return cmp.Or(spec.args.Get("x-"+name), policy.Get(name)) }

	s := settings{
		maxLength:          limit("max-length", noLimit),
		maxBytes:           limit("max-length-bytes", noLimit),
		deliveryLimit:      noLimit,
		ttl:                period("message-ttl"),
		expires:            period("expires"),
		ackTimeout:         period("consumer-timeout"),
		deadLetterExchange: text("dead-letter-exchange"),
		deadLetterKey:      text("dead-letter-routing-key"),
	}
	s.limited = s.maxLength != noLimit || s.maxBytes != noLimit
	overflow, _ := text("overflow").Text()
	if spec.quorum {
		s.deliveryLimit = limit("delivery-limit", defaultDeliveryLimit)
		// A quorum queue lets the policy win here, and has no reject-publish-dlx.
		if overflow, _ = cmp.Or(policy.Get("overflow"), text("overflow")).Text(); overflow == string(RejectPublishDLX) {
			overflow = ""
		}
		strategy, _ := text("dead-letter-strategy").Text()
		s.atLeastOnce = strategy == "at-least-once" && overflow == string(RejectPublish)
	}
	if s.overflow = cmp.Or(Overflow(overflow), DropHead); s == defaultSettings {
		return &defaultSettings
	}
	own := s
	return &own
}

// stricter returns the lower of two limits. One that is absent or negative is
// no limit.
func stricter(a, b field.Value) field.Value {
	x, hasA := a.Int()
	y, hasB := b.Int()
	if !hasA || hasB && uint64(y) < uint64(x) {
		return b
	}
	return a
}
