package warren

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warren/warren/internal/backlog"
	"github.com/warren/warren/internal/clock"
	"github.com/warren/warren/internal/memory"
	"github.com/warren/warren/internal/rabbit"
)

// With a store, messages that have been written may leave memory, and a backlog then
// has runs in their place. Whatever meets a run at the front asks for a read and stops.
// The read happens under no lock, and ends by taking up all that may have stopped.

// pager decides when the queues and the delaying exchanges page out.
type pager struct {
	mu     sync.Mutex // taken before any queue's
	lowest int64      // the least memory in use since they last did
}

// pageOut runs after each write, and when publishers begin to wait for memory.
func (b *Broker) pageOut() {
	const mostInMemory = 32 << 20 // before paging begins
	if b.journal == nil {
		return
	}
	p := &b.pager
	p.mu.Lock()
	defer p.mu.Unlock()
	used, threshold, keep := b.memory.Used(), min(b.memory.Limit()/2, mostInMemory), b.pageSize()
	p.lowest = min(p.lowest, used)
	if b.memory.IsShort() {
		keep = 0
	} else if used < threshold || used-p.lowest < threshold/4 {
		return
	}
	for q := range b.queues {
		if q.paging != nil {
			q.lockBothEnds()
			q.pageOutLocked(keep)
			q.mu.Unlock()
		}
	}
	for v := range b.vhosts.All() {
		for x := range v.exchanges.All() {
			if x.delayer != nil {
				x.delayer.pageOut(b.journal.Written())
			}
		}
	}
	p.lowest = b.memory.Used()
}

// pageOutSoon is for when memory is short, and no write may be coming. It may be called
// under a queue's lock.
func (b *Broker) pageOutSoon() { b.journal.Reclaim() }

// pageSize is how much a queue reads at a time, and keeps ahead of its consumers.
func (b *Broker) pageSize() int64 { return min(max(b.memory.Share(), smallestPage), 1<<20) }

const (
	smallestPage   = 4 << 10
	readRetryPause = time.Second
)

// queuePaging is what a queue has if it is stored. The queue's lock guards it.
type queuePaging struct {
	lastStored atomic.Uint64 // the id of its newest record; the tail sets it too

	reads      int           // under way, with those of a stream's readers
	reading    bool          // one is for the front
	postponed  *backlog.Run  // while too many messages are out
	afterFlood bool          // resumeReading will be called then
	resumed    chan struct{} // closed by that, for gets that wait
	retry      clock.Alarm   // after a read has failed
	failing    bool

	holdsBack       bool // some consumer; see queue_paging_unacked.go
	postponedExpiry bool // until dead letters have moved
}

func (p *queuePaging) isReading() bool { return p != nil && p.reads > 0 }

func (q *Queue) pageOutLocked(keep int64) {
	q.ready.PageOut(min(q.vhost.broker.journal.Written(), q.paging.lastStored.Load()), keep)
	if keep == 0 && q.stream != nil {
		for u := range q.consumers.unackedSets.all {
			u.consumer.reader.DropPage()
		}
	}
}

// readAheadLocked is for a dispatch, while some messages are on the disk. It reports
// whether the next one is in memory.
func (q *Queue) readAheadLocked() bool {
	b, all, front := q.vhost.broker, &q.consumers, q.ready.FrontRun()
	c := all.rotation.first()
	switch {
	case q.paging.reading:
	case q.paging.postponed != nil:
		q.readLocked(q.paging.postponed)
	case front != nil && (!all.waiters.empty() || c != nil && (c.count < c.prefetch || all.count > 1)):
		q.readLocked(front)
	case all.count > 0 && b.memory.Used() < b.memory.Limit()/2:
		q.readLocked(q.ready.NearRun(b.pageSize()))
	}
	return front == nil
}

// frontIsOnDiskLocked starts to read it if it is.
func (q *Queue) frontIsOnDiskLocked() bool {
	run := q.ready.FrontRun()
	q.readLocked(run)
	return run != nil
}

// readLocked starts to bring back the start of a run, which may be nil.
func (q *Queue) readLocked(run *backlog.Run) {
	p := q.paging
	if run == nil || p.reading {
		return
	}
	p.postponed = nil
	if q.stream == nil && q.holdsTooMuchLocked(q.unackedLocked(), run) {
		p.postponed = run
		return
	}
	if !q.mayReadLocked() {
		return
	}
	p.reading = true
	bytes := q.vhost.broker.pageSize()
	was := q.ready.Request(run, bytes)
	q.startReadLocked(was, bytes, func(page backlog.Page, err error) error {
		p.reading = false
		return q.pageInLocked(run, was, page, err)
	})
}

// holdsTooMuchLocked keeps a consumer with no prefetch limit, or dead letters that
// cannot move, from drawing a whole backlog into memory. out is how many messages those
// have. Each that they settle leads to another look.
func (q *Queue) holdsTooMuchLocked(out int, run *backlog.Run) bool {
	b := q.vhost.broker
	// The run's messages may be far larger than those that are out.
	estimate, most := int64(out)*(run.Bytes/int64(max(run.Count, 1))+2*memory.Overhead), q.ready.Bytes()+int64(out)*memory.Overhead
	if q.stream != nil {
		most = b.memory.Used()
	}
	if min(estimate, most) > b.memory.Limit()/2 {
		return true
	}
	return q.isFloodingLocked(out)
}

// postponesExpiryLocked reports whether the queue is full of dead letters that no queue
// takes. Those cannot leave memory, so further messages stay ready until they have moved.
func (q *Queue) postponesExpiryLocked() bool {
	d := q.deadLetters
	return q.paging != nil && d != nil && len(d.held) >= mostHeldDeadLetters && q.ready.Bytes() > q.vhost.broker.memory.Limit()/2
}

// resumeExpiryLocked is for when dead letters have been routed.
func (q *Queue) resumeExpiryLocked() {
	if q.paging != nil && q.paging.postponedExpiry && !q.postponesExpiryLocked() && q.usable() == nil {
		q.paging.postponedExpiry = false
		q.watchLocked(q.vhost.broker.now())
	}
}

// frontAwaitsExpiryLocked needs a backlog that is not empty.
func (q *Queue) frontAwaitsExpiryLocked() bool {
	return q.postponesExpiryLocked() && q.ready.FrontDeadline().Passed(q.vhost.broker.now())
}

// isFloodingLocked reports whether the broker is well over its limit while the queue
// has messages out. If so, resumeReading will be called once it no longer is.
func (q *Queue) isFloodingLocked(out int) bool {
	b, p := q.vhost.broker, q.paging
	flooded := out > 0 && b.memory.Flooded()
	if flooded && !p.afterFlood {
		p.afterFlood = true
		b.afterFlood(q.resumeReading)
		b.pageOutSoon()
	}
	return flooded
}

func (q *Queue) mayReadLocked() bool { return !q.paging.retry.IsSet() && q.usable() == nil }

// startReadLocked calls done under the queue's lock.
func (q *Queue) startReadLocked(request backlog.Request, bytes int64, done func(backlog.Page, error) error) {
	b, p := q.vhost.broker, q.paging
	p.reads++
	b.workers.Go(func() {
		page, err := b.journal.ReadRequest(q.storedAs, request, bytes)
		q.lockBothEnds()
		p.reads--
		err = done(page, err)
		isNews := err != nil && !p.failing && q.usable() == nil
		p.failing = err != nil
		if err != nil && q.usable() == nil {
			p.retry.Set(&b.clock, b.now().Add(readRetryPause), q.resumeReading)
		}
		q.carryOnLocked()
		if q.consumers.count == 0 && b.memory.Used() > b.memory.Limit() {
			q.pageOutLocked(0) // every queue may be reading its front, only to learn when that expires
		}
		q.unlock()
		if isNews {
			b.logger().Error("warren: the store cannot be read; the queue waits, and tries again", "queue", q.name, "error", err)
		}
	})
}

func (q *Queue) resumeReading() {
	q.lockBothEnds()
	defer q.unlock()
	q.paging.retry.Clear()
	q.paging.afterFlood = false
	wake(&q.paging.resumed)
	if q.stream != nil {
		q.stream.wakeReadersLocked()
	}
	q.carryOnLocked()
}

// carryOnLocked takes up whatever has stopped at a run.
func (q *Queue) carryOnLocked() {
	if q.usable() == nil {
		q.rebalanceLocked()
		q.expireLocked()
	}
}

// pageInLocked takes the result of reading a run, which was as given when that began.
func (q *Queue) pageInLocked(run *backlog.Run, was backlog.Request, page backlog.Page, err error) error {
	q.pageOutLocked(q.vhost.broker.pageSize()) // first, so that what was read stays until it is used
	switch {
	case !q.ready.Has(run, was):
		return nil
	case err == nil && page.Found != was.Count:
		err = fmt.Errorf("it has %d messages from record %d to %d, not %d", page.Found, was.First, was.Last, was.Count)
	case err == nil:
		q.ready.PageIn(run, was, page)
	}
	return err
}

// awaitRunLocked reads a run for a caller who waits for it. It lets go of the lock
// meanwhile, and takes back both ends.
func (q *Queue) awaitRunLocked(run *backlog.Run) error {
	b := q.vhost.broker
	was := q.ready.Request(run, b.pageSize())
	q.unlock()
	page, err := b.journal.ReadRequest(q.storedAs, was, b.pageSize())
	q.lockBothEnds()
	if err := q.usable(); err != nil {
		return err
	}
	if err := q.pageInLocked(run, was, page, err); err != nil {
		return loadError(err)
	}
	q.carryOnLocked()
	return nil
}

// awaitMemoryForGetLocked is for a get that finds the queue flooding. It lets go of the
// lock meanwhile, and waits no longer than a publish would.
func (q *Queue) awaitMemoryForGetLocked(ctx context.Context) error {
	b, resumed := q.vhost.broker, await(&q.paging.resumed)
	timer := time.NewTimer(b.options.PublishTimeout)
	defer timer.Stop()
	q.unlock()
	var late bool
	select {
	case <-resumed:
	case <-b.done:
	case <-ctx.Done():
	case <-timer.C:
		late = true
	}
	q.mu.Lock()
	if out := q.unackedLocked(); late && q.isFloodingLocked(out) {
		return refusal(rabbit.ResourceError, ErrMemoryLimit,
			"no room under the memory limit of %d bytes to read more of %s, which has %d unsettled messages", b.memory.Limit(), q.resource(), out)
	}
	if err := cmp.Or(q.usable(), ctx.Err()); err != nil {
		return err
	}
	q.dispatchLocked() // the front may have expired meanwhile
	return nil
}

// readWhole is for a [backlog.View].
func (q *Queue) readWhole(run backlog.Run) ([]backlog.Entry, error) {
	entries, err := q.vhost.broker.journal.ReadWhole(q.storedAs, run)
	if err != nil {
		return nil, loadError(err)
	}
	return entries, nil
}

// discardRunLocked forgets messages that have left the backlog unread. They are
// counted, but observers do not see them.
func (q *Queue) discardRunLocked(run backlog.Run, reason Reason) {
	b := q.vhost.broker
	b.journal.RemoveRun(q.storedAs, run, q.replayTurnLocked() != nil)
	q.counters.Discarded += uint64(run.Count)
	q.vhost.discardUnread(run.Count, reason)
}

func (v *VirtualHost) discardUnread(count int, reason Reason) {
	if reason != ReasonBrokerClosed {
		v.totals.discarded[reason].Add(uint64(count))
		v.broker.totals.discarded[reason].Add(uint64(count))
	}
}

// readForLocked starts a read for a consumer of a stream, if it needs one.
func (q *Queue) readForLocked(c *Consumer) {
	r := c.reader
	wanted, ok := r.Wanted()
	if !ok || r.reading || q.holdsTooMuchLocked(c.count, &wanted) || !q.mayReadLocked() {
		return
	}
	r.reading = true
	q.startReadLocked(backlog.Request{Run: wanted}, max(q.vhost.broker.pageSize()/int64(max(q.consumers.count, 1)), smallestPage), func(page backlog.Page, err error) error {
		r.reading = false
		if still, ok := r.Wanted(); err == nil && page.Found == 0 && ok && still == wanted {
			err = errRunMissing
		}
		if err == nil && !c.ended {
			r.Give(wanted, page)
			c.joinRotation()
		}
		return err
	})
}

var errRunMissing = errors.New("it lacks messages that were written")
