package warren

import (
	"cmp"
	"math"

	"github.com/warren/warren/internal/backlog"
	"github.com/warren/warren/internal/clock"
	"github.com/warren/warren/internal/fifo"
	"github.com/warren/warren/internal/message"
)

// retention is how a stream forgets. As in RabbitMQ it drops whole segments, and never
// the newest. A stream whose limits were given as Go options keeps to them exactly.
type retention struct {
	closed     fifo.Queue[streamSegment]
	newest     streamSegment
	bytes      int64    // of all its segments
	lastRecord recordID // kept in the store when all have gone, as it has the offset

	unretained     int64 // its part of Broker.unretained
	warned, toWarn bool
}

// streamSegment counts a run of messages.
type streamSegment struct {
	messages    int
	bytes       int64
	lastArrival clock.Instant
}

func (r *retention) grow(size int, arrival clock.Instant, segmentSize int64) {
	const chunkHeader = 48 // RabbitMQ's
	if r.newest.bytes >= segmentSize && r.newest.messages > 0 {
		r.closed.Push(r.newest)
		r.newest = streamSegment{}
	}
	r.newest = streamSegment{r.newest.messages + 1, r.newest.bytes + int64(size) + chunkHeader, arrival}
	r.bytes += int64(size) + chunkHeader
}

// segmentSizeLocked is less than RabbitMQ's default where that would not fit the memory.
func (q *Queue) segmentSizeLocked() int64 {
	if q.exactRetention {
		return math.MaxInt64
	}
	return min(cmp.Or(q.settings.segmentSize, 500_000_000), q.vhost.broker.memory.Limit()/16)
}

// retainLocked drops what the stream's retention does not cover.
func (q *Queue) retainLocked() {
	r, s := &q.stream.retention, q.settings
	for q.exactRetention && q.ready.Len() > 0 && q.dropIfDueLocked(1, q.ready.BodyBytes(), q.ready.FrontDeadline()) {
	}
	for r.closed.Len() > 0 && q.dropIfDueLocked(r.closed.Front().messages, r.bytes, r.closed.Front().lastArrival) {
		r.bytes -= r.closed.Pop().bytes
	}

	b, unretained := q.vhost.broker, int64(0)
	if s.maxAge == clock.Never && s.maxBytes == noLimit {
		unretained = q.ready.Bytes()
	}
	if unretained != r.unretained {
		b.unretained.Add(unretained - r.unretained)
		r.unretained = unretained
	}
	if !r.warned && (q.ready.Bytes() > b.memory.Limit()/2 || unretained > 0 && b.unretained.Load() > b.memory.Limit()/2) {
		r.warned, r.toWarn, q.hasDeferredWork = true, true, true
	}
}

// dropIfDueLocked drops the oldest messages if the stream's size is over its limit,
// or if the last of them arrived too long ago.
func (q *Queue) dropIfDueLocked(messages int, size int64, arrival clock.Instant) bool {
	s, b, reason := q.settings, q.vhost.broker, ReasonMaxLength
	if s.maxBytes == noLimit || size <= s.maxBytes {
		if s.maxAge == clock.Never {
			return false
		}
		if due := arrival.Add(s.maxAge); !due.Passed(b.now()) {
			q.watchLocked(due)
			return false
		}
		reason = ReasonExpired
	}
	for range messages {
		e := q.ready.Pop()
		if q.ready.Len() == 0 && q.storedAs != 0 {
			q.stream.lastRecord = e.Sequence
			q.ready.Release(e)
			q.countDiscardLocked(e, reason)
		} else {
			q.discardLocked(e, reason)
		}
	}
	return true
}

func (q *Queue) forgetLastRecordLocked() {
	if r := &q.stream.retention; r.lastRecord != 0 {
		q.vhost.broker.journal.Remove(backlog.Entry{Message: message.Empty, Sequence: r.lastRecord}, true)
		r.lastRecord = 0
	}
}

// shutStreamLocked follows the discarding of the messages.
func (q *Queue) shutStreamLocked() {
	q.forgetLastRecordLocked()
	q.vhost.broker.unretained.Add(-q.stream.unretained)
	q.stream.retention = retention{}
}

// streamIsFullLocked keeps streams that a program has declared from filling the broker,
// which would stop all its publishers: those with no retention, and one whose
// retention does not fit the memory.
func (q *Queue) streamIsFullLocked() bool {
	b := q.vhost.broker
	tooLarge := q.stream.unretained > 0 && b.unretained.Load() > b.memory.Limit()/2 || q.ready.Bytes() > b.memory.Limit()/4*3
	full := tooLarge && q.declaredInGo && q.storedAs == 0
	if r := &q.stream.retention; full && !r.warned {
		r.warned, r.toWarn, q.hasDeferredWork = true, true, true
	}
	return full
}

func (q *Queue) warnOfGrowth() {
	q.vhost.broker.logger().Warn("warren: streams hold half of the memory limit, and publishes will be refused or blocked; give the stream a MaxAge or MaxLengthBytes that fits",
		"stream", q.name, "limit", q.vhost.broker.memory.Limit())
}
