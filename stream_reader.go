package warren

import (
	"slices"
	"time"

	"github.com/warren/warren/internal/backlog"
	"github.com/warren/warren/internal/clock"
	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/rabbit"
)

// StreamStart is where a consumer of a [Stream] starts. The zero value is the next
// message that is published.
type StreamStart struct {
	kind   startKind
	offset int64
	time   time.Time
}

type startKind uint8

const (
	startAtNext startKind = iota
	startAtLast
	startAtOffset
	startAtTime
)

// FromFirst starts with the oldest message that the stream still has.
func FromFirst() StreamStart { return FromOffset(0) }

// FromLast starts with the newest message.
func FromLast() StreamStart { return StreamStart{kind: startAtLast} }

// FromOffset starts with the message that has that [Delivery.Offset]. It waits for
// one that is yet to come, and starts with the oldest if that one has gone.
func FromOffset(offset int64) StreamStart { return StreamStart{kind: startAtOffset, offset: offset} }

// FromTime starts with the first message that arrived at that time or later. For a
// time in the future, that is the next message.
func FromTime(t time.Time) StreamStart { return StreamStart{kind: startAtTime, time: t} }

// parseStreamStart reads the argument "x-stream-offset".
func parseStreamStart(r resource, given field.Value) (StreamStart, error) {
	if offset, ok := given.Int(); ok {
		return FromOffset(offset), nil
	}
	var text string
	switch v := given.Decode().(type) {
	case time.Time:
		return FromTime(v), nil
	case string:
		text = v
	case []byte:
		text = string(v)
	}
	if start, ok := map[string]StreamStart{"first": FromFirst(), "last": FromLast(), "next": {}}[text]; ok {
		return start, nil
	}
	code := rabbit.InternalError // RabbitMQ's channel crashes, unless this looks like an age
	if given.Type() == "longstr" && text != "" && '0' <= text[0] && text[0] <= '9' {
		if age, ok := rabbit.ParseAge(text); ok {
			return FromTime(time.Now().Add(-age)), nil
		}
		code = rabbit.PreconditionFailed
	}
	return StreamStart{}, refusal(code, ErrInvalid, "invalid arg 'x-stream-offset' for %s: {invalid_stream_offset_arg,{%s,<<%q>>}}", r, given.Type(), text)
}

// checkStreamStartText refuses a bad "x-stream-offset" that is a string. RabbitMQ does
// that before its other checks of a consumer, and finds one of a wrong type last.
func (q *Queue) checkStreamStartText(args field.Table) error {
	given := args.Get(offsetHeader)
	if q.stream == nil || given.Type() != "longstr" {
		return nil
	}
	_, err := parseStreamStart(q.resource(), given)
	return err
}

// streamReader is a consumer's place in a stream.
type streamReader struct {
	*backlog.Reader // nil until the consumer starts
	start           StreamStart
	reading         bool     // from the store
	awaitsOffset    bool     // the start's is yet to come
	filter          []string // or nil, for all messages
	unfiltered      bool     // it also wants those with no filter value
}

// newStreamReader checks a consumer of a stream, as RabbitMQ does.
func (q *Queue) newStreamReader(o ConsumeOptions, args field.Table) (r *streamReader, err error) {
	r = &streamReader{start: o.Start}
	if given := args.Get(offsetHeader); given != "" {
		if o.Start != (StreamStart{}) {
			return nil, invalid("option Start for %s is set, and so is Args[%q]", q.resource(), offsetHeader)
		}
		r.start, err = parseStreamStart(q.resource(), given)
	}
	filter := args.Get("x-stream-filter")
	r.filter, r.unfiltered = texts(filter), args.Get("x-stream-match-unfiltered").Decode() == true
	if value, ok := filter.Text(); ok {
		r.filter = []string{value}
	}
	switch {
	case o.Prefetch == Unlimited:
		return nil, invalid("consumer prefetch count is not set for stream %s", q.resource())
	case o.AutoAck:
		return nil, notImplemented("automatic acknowledgement not supported by stream %s", q.resource())
	case filter.Type() == "array" && r.filter == nil:
		return nil, refusal(rabbit.InternalError, ErrInvalid, "invalid arg 'x-stream-filter' for %s: it has no string", q.resource())
	}
	slices.Sort(r.filter)
	return r, err
}

func (r *streamReader) seekLocked(q *Queue) {
	start, next := r.start, q.stream.next
	if start.kind == startAtLast {
		start = FromOffset(next - 1)
	}
	switch {
	case start.kind == startAtTime:
		from := q.vhost.broker.now() + clock.Instant(min(time.Until(start.time), time.Hour))
		r.Reader = q.ready.Seek(func(e backlog.Entry) bool { return e.Deadline < from }, func(run *backlog.Run, _ int) bool { return run.LastDeadline < from })
	case start.kind == startAtOffset && start.offset < next:
		r.Reader = q.ready.Seek(
			func(e backlog.Entry) bool { return offsetOf(e.Message) < start.offset },
			func(_ *backlog.Run, end int) bool { return q.firstOffsetLocked()+int64(end) <= start.offset },
		)
	default:
		r.Reader, r.awaitsOffset = q.ready.End(), start.offset > next
	}
}

func (q *Queue) firstOffsetLocked() int64 { return q.stream.next - int64(q.ready.Len()) }

// findNext moves on to the next message that is wanted, and reports false if there is none.
func (r *streamReader) findNext() bool {
	for e, ok := r.Peek(); ok; e, ok = r.Peek() {
		r.awaitsOffset = r.awaitsOffset && offsetOf(e.Message) < r.start.offset
		if !r.awaitsOffset && (r.filter == nil || r.matches(e.Message)) {
			return true
		}
		r.Skip()
	}
	return false
}

func (r *streamReader) matches(p *message.Packed) bool {
	value, has := p.Properties().Headers().Get(filterValueHeader).Text()
	if !has {
		return r.unfiltered
	}
	_, found := slices.BinarySearch(r.filter, value)
	return found
}

// placeLocked returns the offset of the oldest message that c has not settled, or
// else of the next that it will look at. While that is being read, it may be too low.
func (c *Consumer) placeLocked() int64 {
	place := c.queue.stream.next
	if e, ok := c.reader.Peek(); ok {
		place = offsetOf(e.Message)
	} else if _, onDisk := c.reader.Wanted(); onDisk && c.count == 0 {
		place = c.queue.firstOffsetLocked() + int64(c.reader.Passed())
	}
	for _, s := range c.inUse {
		place = min(place, offsetOf(s.Message))
	}
	return place
}
