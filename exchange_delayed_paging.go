package warren

import (
	"time"

	"github.com/warren/warren/internal/backlog"
	"github.com/warren/warren/internal/clock"
	"github.com/warren/warren/internal/store"
)

// Delayed messages do not leave in the order in which they were stored, so they cannot
// form runs as those of a queue do. Each leaves memory on its own.

// pagedDelay is what stays in memory of a delayed message that is on the disk.
type pagedDelay struct {
	id       recordID
	deadline clock.Instant
	bytes    int64 // that the message will take again
}

const (
	pagedDelayBytes = 64 // with its part of the tree
	// dueSoon is how long before its time a message is wanted in memory.
	dueSoon = time.Second
)

func (p pagedDelay) entry() backlog.Entry {
	return backlog.Entry{Sequence: p.id, Deadline: p.deadline, Marks: backlog.Marks{StoredIn: store.Unsorted}}
}

func (d *delayer) addOnDiskLocked(e backlog.Entry) {
	d.onDisk.ReplaceOrInsert(pagedDelay{e.Sequence, e.Deadline, e.Bytes()})
	d.tallyOnDiskLocked(1)
}

func (d *delayer) tallyOnDiskLocked(messages int) {
	bytes := int64(messages) * pagedDelayBytes
	d.tallyLocked(messages, bytes)
	if budget := d.exchange.vhost.broker.memory; messages > 0 {
		budget.Take(bytes)
	} else {
		budget.Give(-bytes)
	}
}

// pageOut lets go of the messages up to an id, all of which must be written.
func (d *delayer) pageOut(through recordID) {
	b := d.exchange.vhost.broker
	d.mu.Lock()
	defer d.mu.Unlock()
	var leaving []backlog.Entry
	d.waiting.AscendGreaterOrEqual(backlog.Entry{Deadline: b.now().Add(dueSoon) + 1}, func(e backlog.Entry) bool {
		if e.Sequence <= through {
			leaving = append(leaving, e)
		}
		return true
	})
	for _, e := range leaving {
		d.waiting.Delete(e)
		d.addOnDiskLocked(e)
		d.tallyLocked(-1, -e.Bytes())
		b.memory.Release(e.Message)
	}
}

// pageIn reads the next messages for a release that has stopped at them, and takes that up again.
func (d *delayer) pageIn() {
	x, b := d.exchange, d.exchange.vhost.broker
	entries, bytes := d.nextPage()
	err := b.journal.Fill(x.storedAs, entries, bytes)
	d.mu.Lock()
	if x.gone.err() != nil || b.closed.Load() {
		d.mu.Unlock()
		return
	}
	isNews := err != nil && !d.failing
	d.failing, d.releasing = err != nil, false
	if d.failing {
		d.alarm.Set(&b.clock, b.now().Add(readRetryPause), d.release)
	} else {
		for _, e := range entries {
			d.onDisk.Delete(pagedDelay{id: e.Sequence, deadline: e.Deadline})
			d.addLocked(e) // which sets the alarm, as the first is due
		}
		d.tallyOnDiskLocked(-len(entries))
	}
	d.mu.Unlock()
	if isNews {
		b.logger().Error("warren: the store cannot be read; the delayed messages wait, and it is tried again", "exchange", x.name, "error", err)
	}
}

// nextPage returns entries with no messages yet, and the bytes that those will take.
func (d *delayer) nextPage() (entries []backlog.Entry, bytes int64) {
	b := d.exchange.vhost.broker
	d.mu.Lock()
	defer d.mu.Unlock()
	soon, most := b.now().Add(dueSoon), b.pageSize()
	d.onDisk.Ascend(func(p pagedDelay) bool {
		if !p.deadline.Passed(soon) {
			return false
		}
		entries, bytes = append(entries, p.entry()), bytes+p.bytes
		return bytes < most
	})
	return entries, bytes
}

// discardOnDiskLocked is for an exchange that has gone.
func (d *delayer) discardOnDiskLocked(reason Reason) {
	v, count := d.exchange.vhost, d.onDisk.Len()
	if count == 0 {
		return
	}
	j := v.broker.journal
	j.RemoveRun(d.exchange.storedAs, backlog.Run{StoredIn: store.Unsorted, First: 1, Last: j.NextID()}, true)
	v.discardUnread(count, reason)
	d.onDisk.Clear(false)
	d.tallyOnDiskLocked(-count)
}
