package warren

import (
	"cmp"
	"math"

	"github.com/warren/warren/internal/backlog"
	"github.com/warren/warren/internal/clock"
	"github.com/warren/warren/internal/fifo"
)

// retention is how a stream forgets. As in RabbitMQ it drops whole segments, and never
// the newest. A stream whose limits were given as Go options keeps to them exactly.
type retention struct {
	closed fifo.Queue[streamSegment]
	newest streamSegment
	bytes  int64 // of all its segments
	// The store keeps the last record when all have gone, as it has the offset.
	removeLastRecord func()
	due              int // messages of dropped segments that have yet to go, as they must be read first
	dueReason        Reason

	unretained     int64 // its part of Broker.unretained
	warned, toWarn bool
}

// streamSegment counts a run of messages.
type streamSegment struct {
	messages    int
	bytes       int64
	lastArrival clock.Instant
}

func (r *retention) grow(messages int, size int64, arrival clock.Instant, segmentSize int64) {
	const chunkHeader = 48 // RabbitMQ's
	size += int64(messages) * chunkHeader
	if r.newest.bytes >= segmentSize && r.newest.messages > 0 {
		r.closed.Push(r.newest)
		r.newest = streamSegment{}
	}
	r.newest = streamSegment{r.newest.messages + messages, r.newest.bytes + size, arrival}
	r.bytes += size
}

// segmentSizeLocked is less than RabbitMQ's default where that would not fit the memory.
func (q *Queue) segmentSizeLocked() int64 {
	if q.exactRetention {
		return math.MaxInt64
	}
	size := cmp.Or(q.settings.segmentSize, 500_000_000)
	if q.paging != nil {
		return size
	}
	return min(size, q.vhost.broker.memory.Limit()/16)
}

// retainLocked drops what the stream's retention does not cover.
func (q *Queue) retainLocked() {
	r, s := &q.stream.retention, q.settings
	if q.exactRetention {
		q.dropExactlyLocked()
	} else {
		q.dropSegmentsLocked()
	}
	if q.paging != nil {
		return // the disk alarm bounds it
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

// dropReasonLocked returns why the oldest messages must go, or 0: the stream's size is
// over its limit, or the last of them arrived too long ago.
func (q *Queue) dropReasonLocked(size int64, arrival clock.Instant) Reason {
	s := q.settings
	switch {
	case s.maxBytes != noLimit && size > s.maxBytes:
		return ReasonMaxLength
	case s.maxAge == clock.Never:
		return 0
	case arrival.Add(s.maxAge).Passed(q.vhost.broker.now()):
		return ReasonExpired
	}
	q.watchLocked(arrival.Add(s.maxAge))
	return 0
}

func (q *Queue) dropExactlyLocked() {
	for q.ready.Len() > 0 {
		reason, count := q.dropReasonLocked(q.ready.BodyBytes(), q.ready.FrontDeadline()), 1
		if run := q.ready.FrontRun(); reason != 0 && run != nil && q.dropReasonLocked(q.ready.BodyBytes()-run.BodyBytes, run.LastDeadline) != 0 {
			count = run.Count
		}
		if reason == 0 || q.dropOldestLocked(count, reason) > 0 {
			return
		}
	}
}

func (q *Queue) dropSegmentsLocked() {
	r := &q.stream.retention
	for r.closed.Len() > 0 {
		reason := q.dropReasonLocked(r.bytes, r.closed.Front().lastArrival)
		if reason == 0 {
			break
		}
		segment := r.closed.Pop()
		r.bytes, r.due, r.dueReason = r.bytes-segment.bytes, r.due+segment.messages, reason
	}
	r.due = q.dropOldestLocked(r.due, r.dueReason)
}

// dropOldestLocked returns how many of that count wait for a read.
func (q *Queue) dropOldestLocked(count int, reason Reason) (left int) {
	var unread backlog.Run
	for blocked := false; count > 0 && !blocked; {
		switch run := q.ready.FrontRun(); {
		case run == nil:
			q.dropFrontLocked(reason)
			count--
		case run.Count <= count && run.Count < q.ready.Len():
			q.ready.DropRun(run)
			unread.Join(run)
			count -= run.Count
		default:
			q.readLocked(run)
			blocked = true
		}
	}
	if unread.Count > 0 {
		q.discardRunLocked(unread, reason)
	}
	return count
}

func (q *Queue) dropFrontLocked(reason Reason) {
	e := q.ready.Pop()
	if q.ready.Len() > 0 || q.storedAs == 0 {
		q.discardLocked(e, reason)
		return
	}
	q.stream.removeLastRecord = q.vhost.broker.journal.Removal(q.storedAs, e)
	q.ready.Release(e)
	q.countDiscardLocked(e, reason)
}

func (q *Queue) forgetLastRecordLocked() {
	if r := &q.stream.retention; r.removeLastRecord != nil {
		r.removeLastRecord()
		r.removeLastRecord = nil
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
