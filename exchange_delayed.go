package warren

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"strconv"
	"sync"
	"time"

	"github.com/google/btree"

	"github.com/warren/warren/internal/backlog"
	"github.com/warren/warren/internal/clock"
	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/property"
	"github.com/warren/warren/internal/rabbit"
	"github.com/warren/warren/internal/store"
)

const (
	delayedMessage      ExchangeType = "x-delayed-message"
	delayedTypeArgument              = "x-delayed-type"
	delayHeader                      = "x-delay"
	maxDelay                         = math.MaxUint32 * time.Millisecond // the plugin's, about 49 days
)

// routingType returns the type whose bindings the exchange has.
func (s exchangeSpec) routingType() ExchangeType {
	if s.kind != delayedMessage {
		return s.kind
	}
	name, _ := s.args.Get(delayedTypeArgument).Text()
	return ExchangeType(name)
}

func (b *Broker) checkDelayedType(s exchangeSpec) error {
	kind := s.routingType()
	if kind == "" || kind == delayedMessage {
		return invalid("Invalid argument, 'x-delayed-type' must be an existing exchange type")
	}
	return b.checkExchangeType(kind)
}

// delay reports whether x, a delaying exchange, is to hold the message.
func (w *walk) delay(x *Exchange) bool {
	header := w.contents.Properties.Headers().Get(delayHeader)
	delay, readable := parseDelay(header)
	if w.overAMQP && !readable {
		w.err = refusal(rabbit.InternalError, ErrInvalid, "the header x-delay is not an integer: %s", rabbit.Term(header))
	}
	if delay == 0 && w.fromPublisher && !w.overAMQP && !asksNoDelay(header) {
		w.err = invalid("the header x-delay must be a number of milliseconds up to %d, not %s", maxDelay.Milliseconds(), rabbit.Term(header))
	}
	if delay == 0 || w.overAMQP && header.Type() == "byte" { // the plugin ignores that type
		return false
	}
	w.result.delayers = append(w.result.delayers, x.delayer)
	// The plugin says that it routed the message nowhere, so an alternate exchange gets a copy.
	w.matched, w.result.delayedOverAMQP = !w.overAMQP, w.overAMQP
	return true
}

// parseDelay returns 0 unless the header is a number in the plugin's range. It is
// not readable if it is text, but no integer.
func parseDelay(header field.Value) (_ time.Duration, readable bool) {
	milliseconds, err := delayMilliseconds(header)
	if milliseconds >= 1 && milliseconds < 1<<32 {
		return clock.Duration(int64(milliseconds)), true
	}
	return 0, !errors.Is(err, strconv.ErrSyntax)
}

// asksNoDelay reports whether a header is absent, or less than a millisecond. It is
// negative in a message that has served its delay.
func asksNoDelay(header field.Value) bool {
	milliseconds, err := delayMilliseconds(header)
	return err == nil && milliseconds < 1
}

// delayMilliseconds is exact within the plugin's range.
func delayMilliseconds(header field.Value) (float64, error) {
	if n, isInteger := header.Int(); isInteger {
		return float64(n), nil
	}
	switch value := header.Decode().(type) {
	case nil:
		return 0, nil
	case string, []byte:
		n, err := strconv.ParseInt(fmt.Sprintf("%s", value), 10, 64)
		return float64(n), err
	case float32:
		return float64(value), nil
	case float64:
		return value, nil
	}
	return 0, errors.ErrUnsupported
}

// delayOf returns the delay of a message that an exchange has chosen to hold.
func delayOf(properties property.List) time.Duration {
	delay, _ := parseDelay(properties.Headers().Get(delayHeader))
	return delay
}

func withDelay(headers Table, delay time.Duration) (Table, error) {
	if delay < 0 || delay > maxDelay {
		return nil, invalid("the message's Delay must be between 0 and %v, not %v", maxDelay, delay)
	}
	headers = maps.Clone(headers)
	insert(&headers, delayHeader, any(clock.Milliseconds(delay)))
	return headers, nil
}

// markDelayServed negates the header, as the plugin does.
func markDelayServed(c *message.Contents) {
	if delay := delayOf(c.Properties); delay > 0 {
		c.Properties = withHeaders(c.Properties, Table{delayHeader: -delay.Milliseconds()})
	}
}

// delayer holds a delaying exchange's messages until they are due.
type delayer struct {
	exchange *Exchange

	mu        sync.Mutex
	waiting   *btree.BTreeG[backlog.Entry] // by deadline
	onDisk    *btree.BTreeG[pagedDelay]    // the same for those that have left memory
	sequence  uint64
	count     int // of both, and of one on its way out
	bytes     int64
	alarm     clock.Alarm
	left      chan struct{} // closed when the one on its way out has left
	releasing bool          // one goroutine does that at a time, which keeps the messages in order
	failing   bool          // the last read from the store failed
}

func newDelayer(x *Exchange) *delayer {
	return &delayer{
		exchange: x,
		waiting:  btree.NewG(btreeDegree, isDueBefore),
		onDisk:   btree.NewG(btreeDegree, func(a, b pagedDelay) bool { return isDueBefore(a.entry(), b.entry()) }),
	}
}

func isDueBefore(a, b backlog.Entry) bool {
	return a.Deadline < b.Deadline || a.Deadline == b.Deadline && a.Sequence < b.Sequence
}

// nextLocked returns the entry that is due first, or the zero one. It has no Message if
// that is only on the disk.
func (d *delayer) nextLocked() backlog.Entry {
	e, inMemory := d.waiting.Min()
	if p, ok := d.onDisk.Min(); ok && (!inMemory || isDueBefore(p.entry(), e)) {
		return p.entry()
	}
	return e
}

// add takes p in, unless the exchange is gone.
func (d *delayer) add(p *message.Packed) bool {
	b := d.exchange.vhost.broker
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.exchange.gone.err() != nil {
		return false
	}
	d.sequence++
	e := backlog.Entry{Message: p, Sequence: d.sequence, Deadline: b.now().Add(delayOf(p.Properties()))}
	if b.journal != nil {
		e.StoredIn = store.Unsorted
		e.Sequence = b.journal.Add(d.exchange.storedAs, e)
	}
	d.addLocked(e)
	return true
}

func (d *delayer) addLocked(e backlog.Entry) {
	b := d.exchange.vhost.broker
	d.waiting.ReplaceOrInsert(e)
	d.tallyLocked(1, e.Bytes())
	b.memory.Retain(e.Message)
	if !d.alarm.Covers(e.Deadline) {
		d.alarm.Set(&b.clock, e.Deadline, d.release)
	}
}

func (d *delayer) tallyLocked(messages int, bytes int64) {
	d.count += messages
	d.bytes += bytes
	d.exchange.vhost.broker.memory.AddInTransit(bytes)
}

func (d *delayer) forgetLocked(e backlog.Entry) {
	b := d.exchange.vhost.broker
	d.tallyLocked(-1, -e.Bytes())
	b.memory.Release(e.Message)
	if b.journal != nil {
		b.journal.Remove(d.exchange.storedAs, e, true)
	}
}

// release routes the messages that are due.
func (d *delayer) release() {
	b := d.exchange.vhost.broker
	d.mu.Lock()
	defer d.mu.Unlock()
	d.alarm.Clear()
	if d.releasing || d.exchange.gone.err() != nil {
		return
	}
	d.releasing = true
	b.workers.Add(1)
	defer b.workers.Done()
	for e := d.nextLocked(); e.Deadline.Passed(b.now()); e = d.nextLocked() {
		// A message may go to many queues, so a flood of them pauses as dead letters do.
		if b.memory.Flooded() {
			b.afterFlood(d.resume)
			return
		}
		if e.Message == nil {
			b.workers.Go(d.pageIn)
			return
		}
		if !b.moving.enter() {
			return
		}
		d.waiting.DeleteMin()
		d.mu.Unlock()
		d.route(e.Message)
		d.mu.Lock()
		d.forgetLocked(e)
		wake(&d.left)
		b.moving.leave()
	}
	d.releasing = false
	d.alarm.Clear()
	d.alarm.Set(&b.clock, d.nextLocked().Deadline, d.release)
}

func (d *delayer) resume() {
	d.mu.Lock()
	d.releasing = false
	d.mu.Unlock()
	d.release()
}

func (d *delayer) route(due *message.Packed) {
	p := new(publication)
	defer p.free()
	p.Contents, p.origin = due.Unpack(), fromDelay
	markDelayServed(&p.Contents)
	if v := d.exchange.vhost; p.findRoute(d.exchange) != nil || p.distribute().unroutable() {
		v.discard(p.pack(), "", cmp.Or(v.endReason(), ReasonUnroutable))
	}
}

func (d *delayer) discardAll(reason Reason) {
	v := d.exchange.vhost
	d.mu.Lock()
	defer d.mu.Unlock()
	d.waiting.Ascend(func(e backlog.Entry) bool {
		d.forgetLocked(e)
		if reason != ReasonBrokerClosed || v.broker.journal == nil {
			v.discard(e.Message, "", reason)
		}
		return true
	})
	d.waiting.Clear(false)
	d.discardOnDiskLocked(reason)
	d.alarm.Clear()
}

// load returns the messages held and their bytes. A nil delayer has none.
func (d *delayer) load() (messages int, bytes int64) {
	if d == nil {
		return 0, 0
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.count, d.bytes
}

// countAfterRelease first waits for a message that is on its way out. That one is
// counted until it is in its last queue, and by then another may have delivered it.
func (d *delayer) countAfterRelease(ctx context.Context) int {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.count > d.waiting.Len()+d.onDisk.Len() {
		left := await(&d.left)
		d.mu.Unlock()
		select {
		case <-left:
		case <-ctx.Done():
		}
		d.mu.Lock()
	}
	return d.count
}
