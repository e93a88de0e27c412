package warren

import (
	"cmp"
	"sync"

	"github.com/google/btree"

	"github.com/warren/warren/internal/backlog"
	"github.com/warren/warren/internal/clock"
	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/store"
)

// delayer holds a delaying exchange's messages until they are due.
type delayer struct {
	exchange *Exchange

	mu        sync.Mutex
	waiting   *btree.BTreeG[backlog.Entry] // by deadline
	sequence  uint64
	count     int // of those, and of one on its way out
	bytes     int64
	alarm     clock.Alarm
	releasing bool // one goroutine does that at a time, which keeps the messages in order
}

func newDelayer(x *Exchange) *delayer {
	return &delayer{exchange: x, waiting: btree.NewG(btreeDegree, func(a, b backlog.Entry) bool {
		return a.Deadline < b.Deadline || a.Deadline == b.Deadline && a.Sequence < b.Sequence
	})}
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
	d.tallyLocked(e, 1)
	b.memory.Retain(e.Message)
	if !d.alarm.Covers(e.Deadline) {
		d.alarm.Set(&b.clock, e.Deadline, d.release)
	}
}

func (d *delayer) tallyLocked(e backlog.Entry, change int) {
	bytes := int64(change) * e.Bytes()
	d.count += change
	d.bytes += bytes
	d.exchange.vhost.broker.memory.AddInTransit(bytes)
}

func (d *delayer) forgetLocked(e backlog.Entry) {
	b := d.exchange.vhost.broker
	d.tallyLocked(e, -1)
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
	for e, _ := d.waiting.Min(); e.Deadline.Passed(b.now()); e, _ = d.waiting.Min() {
		// A message may go to many queues, so a flood of them pauses as dead letters do.
		if b.memory.Flooded() {
			b.afterFlood(d.resume)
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
		b.moving.leave()
	}
	d.releasing = false
	next, _ := d.waiting.Min()
	d.alarm.Clear()
	d.alarm.Set(&b.clock, next.Deadline, d.release)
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
