package bus

import (
	"cmp"
	"context"
	"math"
	"math/rand/v2"
	"slices"
	"time"
)

// SubscribeOptions configure a subscription. The zero value gives the defaults.
type SubscribeOptions struct {
	// Workers is how many events are handled at once. The default is 1, and then
	// they are handled in order.
	Workers int
	// MaxWorkers lets the number grow to that while events wait. It shrinks back to
	// Workers as they are no longer needed.
	MaxWorkers int
	// Prefetch is how many events are fetched ahead for each worker. The default is
	// 32, or two batches. With 1, this member fetches only what it can start at once,
	// which shares slow work evenly between processes.
	Prefetch int
	// Exclusive keeps the group's order between its members: one of them gets the
	// events, and the others, in any process, stand by. All must set it.
	Exclusive bool

	// From, if it is set, starts a new group in the past: it first gets the events of
	// [Options].History that were published in that second or later, or with [Beginning]
	// all of them. A group that exists goes on from where it is.
	From time.Time
	// Rate, if it is set, is the most attempts that this subscription starts in a
	// second, evenly spaced. Each event of a batch counts.
	Rate float64

	// Codec, if it is set, decodes this subscription's events in place of the topic's.
	Codec Codec
	// Middleware runs inside the HandleMiddleware of the bus and of the topic.
	Middleware []Middleware

	// Timeout is when the context of one attempt ends. The default is 10 minutes.
	Timeout time.Duration
	// Attempts is how often an event is tried before it is parked. The default is
	// 16, which with the default back-off takes more than five minutes.
	Attempts int
	// Backoff is the wait before the first retry, and doubles for each further one,
	// up to MaxBackoff. Each wait is cut by up to a fifth, at random. The defaults are
	// 100 milliseconds, and 1 minute or Backoff, whichever is longer.
	Backoff, MaxBackoff time.Duration
	// LetPass gives up the order for an event that fails, so that later ones need
	// not wait for its retries.
	LetPass bool
	// HoldKey keeps the order even past the last attempt. The event is parked in its
	// place, and later events of its key (with one worker, all) wait until this bus
	// replays or discards it. If the subscription pauses or ends, or the connection
	// is lost, the event is still first, and gets fresh attempts.
	HoldKey bool

	// MaxBacklog ends a private subscription, with [ErrTooSlow], if more events than
	// that wait for it. By default it is ended only when the backlogs of private
	// subscriptions are filling the broker.
	MaxBacklog int
	// Context, if it is set, closes the subscription when it ends, and cancels the
	// handlers that are running. They do not see its values.
	Context context.Context
}

// largestPrefetch is what AMQP can ask for.
const largestPrefetch = 1<<16 - 1

func (o SubscribeOptions) withDefaults(batchSize int) (SubscribeOptions, error) {
	for name, negative := range map[string]bool{
		"Workers": o.Workers < 0, "MaxWorkers": o.MaxWorkers < 0, "Prefetch": o.Prefetch < 0, "MaxBacklog": o.MaxBacklog < 0,
		"Rate": o.Rate < 0, "Timeout": o.Timeout < 0, "Attempts": o.Attempts < 0, "Backoff": o.Backoff < 0, "MaxBackoff": o.MaxBackoff < 0,
	} {
		if negative {
			return o, invalid("%s is negative", name)
		}
	}
	o.Workers, o.Prefetch, o.Attempts = cmp.Or(o.Workers, 1), cmp.Or(o.Prefetch, max(32, 2*batchSize)), cmp.Or(o.Attempts, 16)
	o.MaxWorkers = cmp.Or(o.MaxWorkers, o.Workers)
	o.Timeout = cmp.Or(o.Timeout, 10*time.Minute)
	o.Backoff = cmp.Or(o.Backoff, 100*time.Millisecond)
	o.MaxBackoff = cmp.Or(o.MaxBackoff, max(time.Minute, o.Backoff))
	o.Middleware = slices.Clone(o.Middleware)
	switch {
	case math.IsNaN(o.Rate):
		return o, invalid("Rate is not a number")
	case o.Prefetch < batchSize:
		return o, invalid("Prefetch is %d, so a batch of %d could never fill", o.Prefetch, batchSize)
	case o.MaxWorkers < o.Workers:
		return o, invalid("MaxWorkers, %d, is less than Workers, %d", o.MaxWorkers, o.Workers)
	case max(o.MaxWorkers, o.Prefetch) > largestPrefetch:
		return o, invalid("the most for Workers, MaxWorkers and Prefetch is %d", largestPrefetch)
	case o.MaxBackoff > MaxDelay:
		return o, invalid("a back-off of %v is over the limit of %v", o.MaxBackoff, MaxDelay)
	case o.Timeout > MaxDelay:
		return o, invalid("a Timeout of %v is over the limit of %v", o.Timeout, MaxDelay)
	case o.HoldKey && o.LetPass:
		return o, invalid("HoldKey keeps the order that LetPass gives up")
	}
	return o, nil
}

// backoff returns the wait after that many attempts.
func (o *SubscribeOptions) backoff(attempts int) time.Duration {
	wait := o.Backoff
	for ; attempts > 1 && wait < o.MaxBackoff; attempts-- {
		wait *= 2
	}
	wait = min(wait, o.MaxBackoff)
	return wait - rand.N(wait/5+1)
}
