package warren

import (
	"sync"

	"github.com/google/btree"

	"github.com/warren/warren/internal/backlog"
	"github.com/warren/warren/internal/clock"
	"github.com/warren/warren/internal/message"
)

// delayer holds a delaying exchange's messages until they are due.
type delayer struct {
	exchange  *Exchange
	releasing sync.Mutex // keeps due messages in order on their way out

	mu       sync.Mutex
	waiting  *btree.BTreeG[backlog.Entry] // by deadline
	sequence uint64
	count    int // of those, and of one on its way out
	bytes    int64
	alarm    clock.Alarm
}

func newDelayer(x *Exchange) *delayer {
	return &delayer{exchange: x, waiting: btree.NewG(btreeDegree, func(a, b backlog.Entry) bool {
		return a.Deadline < b.Deadline || a.Deadline == b.Deadline && a.Sequence < b.Sequence
	})}
}

// hold takes p in, unless the exchange is gone.
func (d *delayer) hold(p *message.Packed, shared bool) bool {
	b := d.exchange.vhost.broker
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.exchange.gone.err() != nil {
		return false
	}
	d.sequence++
	e := backlog.Entry{Message: p, Sequence: d.sequence, Deadline: b.now().Add(delayOf(p.Properties()))}
	if b.journal != nil {
		e.Sequence = b.journal.Add(d.exchange.storedAs, e, shared)
	}
	d.addLocked(e)
	return true
}

func (d *delayer) addLocked(e backlog.Entry) {
	b := d.exchange.vhost.broker
	d.waiting.ReplaceOrInsert(e)
	d.count++
	d.bytes += sizeOf(e.Message)
	b.memory.take(sizeOf(e.Message))
	if !d.alarm.Covers(e.Deadline) {
		d.alarm.Set(&b.clock, e.Deadline, d.release)
	}
}

func (d *delayer) forgetLocked(e backlog.Entry) {
	b := d.exchange.vhost.broker
	d.count--
	d.bytes -= sizeOf(e.Message)
	b.memory.give(sizeOf(e.Message))
	if b.journal != nil {
		b.journal.Remove(e, true)
	}
}

// release routes the messages that are due.
func (d *delayer) release() {
	d.releasing.Lock()
	defer d.releasing.Unlock()
	x := d.exchange
	now := x.vhost.broker.now()
	for e, ok := d.takeDue(now); ok; e, ok = d.takeDue(now) {
		c := e.Message.Unpack()
		markDelayServed(&c)
		p := c.Pack()
		w := x.walk(p)
		t := x.vhost.distribute(p, w.route(), nil)
		w.free()
		if t.unroutable() {
			x.vhost.discard(p, "", ReasonUnroutable)
		}
		d.mu.Lock()
		d.forgetLocked(e)
		d.mu.Unlock()
	}
}

// takeDue removes the first message if it is due, and else waits for it.
func (d *delayer) takeDue(now clock.Instant) (backlog.Entry, bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	first, _ := d.waiting.Min()
	if first.Deadline.Passed(now) {
		return d.waiting.DeleteMin()
	}
	d.alarm.Clear()
	d.alarm.Set(&d.exchange.vhost.broker.clock, first.Deadline, d.release)
	return backlog.Entry{}, false
}

func (d *delayer) discardAll(reason Reason) {
	v := d.exchange.vhost
	d.mu.Lock()
	defer d.mu.Unlock()
	d.waiting.Ascend(func(e backlog.Entry) bool {
		if d.forgetLocked(e); reason != ReasonBrokerClosed || v.broker.journal == nil {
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
