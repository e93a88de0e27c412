package warren

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warren/warren/internal/clock"
	"github.com/warren/warren/internal/rabbit"
)

// reserve returns once it has reserved a message's cost, on behalf of a channel or,
// if that is nil, a plain handle. The caller gives that back as soon as the queues
// have counted the message for themselves.
//
// The topology may change during a wait, so each ends with a call of reroute.
func (b *Broker) reserve(ctx context.Context, ch *Channel, cost func() int64, reroute func() error) (reserved int64, err error) {
	if reserved = cost(); b.memory.TryReserve(reserved) {
		return reserved, nil
	}
	var timeout <-chan time.Time
	if ch == nil || ch.connection.notify == nil {
		timer := time.NewTimer(b.options.PublishTimeout)
		defer timer.Stop()
		timeout = timer.C
	}
	for {
		if err := b.awaitRoom(ctx, ch, reserved, timeout); err != nil {
			return 0, err
		}
		err, wanted := reroute(), cost()
		if err == nil && wanted <= reserved {
			return reserved, nil
		}
		b.memory.Give(reserved)
		if err != nil {
			return 0, err
		}
		reserved = wanted
	}
}

func (b *Broker) awaitRoom(ctx context.Context, ch *Channel, cost int64, timeout <-chan time.Time) (err error) {
	closed, held := b.done, int64(0)
	var overdraft <-chan time.Time
	if ch != nil {
		c := ch.connection
		if b.incoming.overdrawer.Load() == c && c.mayOverdraw(cost) {
			b.memory.Take(cost)
			return nil
		}
		closed, held = ch.done, c.uncommitted.Load()
		if held > 0 {
			held += c.incoming.Load()
		}
		if c.incoming.Load() > 0 {
			overdraft = time.After(overdraftDelay)
		}
	}
	wasBlocked, reason := b.memory.Blocked()
	w := b.memory.Join(cost, held)
	if w == nil {
		return b.transactionsTooLarge()
	}
	if !wasBlocked {
		b.pageOut()
		b.stalledReaders.check()
	}
	if isClosed(w.Granted) {
		return nil
	}
	if ch != nil {
		ch.connection.beginWait(cmp.Or(reason, lowOnMemory))
		defer ch.connection.endWait()
	}
	for err == nil {
		select {
		case <-w.Granted:
			return nil
		case <-overdraft:
			if ch.connection.mayOverdraw(cost) {
				if b.memory.Leave(w) {
					b.memory.Take(cost)
				}
				return nil
			}
			overdraft = time.After(overdraftRetry)
		case <-timeout:
			err = b.memoryError()
		case <-ctx.Done():
			err = b.memoryError().and(ctx.Err())
		case <-closed:
			err = errBrokerClosed
			if ch != nil {
				err = ch.gone.err()
			}
		}
	}
	if !b.memory.Leave(w) {
		return nil // room came at the last moment
	}
	return err
}

func (b *Broker) transactionsTooLarge() error {
	return refusal(rabbit.PreconditionFailed, ErrMemoryLimit,
		"the message and the uncommitted ones before it cannot fit under the memory limit of %d bytes: commit more often", b.memory.Limit())
}

func (b *Broker) memoryError() *Error {
	if _, reason := b.memory.Blocked(); reason != "" {
		return refusal(rabbit.ResourceError, ErrMemoryLimit, "publishers are blocked: %s", reason)
	}
	type load struct {
		owner resource
		bytes int64
	}
	var loads []load
	for v := range b.vhosts.All() {
		for q := range v.queues.All() {
			q.lockBothEnds()
			loads = append(loads, load{q.resource(), q.ready.Bytes()})
			q.mu.Unlock()
		}
		for x := range v.exchanges.All() {
			_, bytes := x.delayer.load()
			loads = append(loads, load{x.resource(), bytes})
		}
	}
	loads = slices.DeleteFunc(loads, func(l load) bool { return l.bytes == 0 })
	slices.SortFunc(loads, func(a, b load) int { return cmp.Compare(b.bytes, a.bytes) })
	var largest strings.Builder
	for _, l := range loads[:min(len(loads), 3)] {
		fmt.Fprintf(&largest, "; %s holds %d", l.owner, l.bytes)
	}
	return refusal(rabbit.ResourceError, ErrMemoryLimit, "no room under the memory limit of %d bytes%s", b.memory.Limit(), &largest)
}

const (
	lowOnMemory = "low on memory"
	// unblockDelay is how long a connection that has waited for memory still counts
	// as blocked, while the broker is nearly full. Without it, a publisher who keeps
	// pace with a consumer would be blocked and unblocked for every message.
	unblockDelay = 500 * time.Millisecond
)

// blockedState is what a connection's OnBlocked has been told, and is to be told.
type blockedState struct {
	mu           sync.Mutex
	waits        int
	reason, told string
	telling      bool
	unblockAt    clock.Instant
	alarm        clock.Alarm
}

func (c *Connection) beginWait(reason string) {
	s := &c.blocked
	s.mu.Lock()
	s.waits++
	s.reason = cmp.Or(s.reason, reason)
	c.tellBlockedAndUnlock()
}

func (c *Connection) endWait() {
	s, b := &c.blocked, c.vhost.broker
	s.mu.Lock()
	s.waits--
	s.unblockAt = b.now()
	if s.reason == lowOnMemory && c.options.OnBlocked != nil && b.memory.Used() > b.memory.Limit()/2 {
		s.unblockAt = s.unblockAt.Add(unblockDelay)
	}
	s.mu.Unlock()
	c.unblockIfDue()
}

func (c *Connection) unblockIfDue() {
	s, b := &c.blocked, c.vhost.broker
	s.mu.Lock()
	s.alarm.Clear()
	switch {
	case s.waits > 0:
	case c.gone.err() != nil || s.unblockAt.Passed(b.now()):
		s.reason = ""
	case s.reason != "":
		s.alarm.Set(&b.clock, s.unblockAt, c.unblockIfDue)
	}
	c.tellBlockedAndUnlock()
}

// tellBlockedAndUnlock calls OnBlocked with no lock held, and one call at a time.
func (c *Connection) tellBlockedAndUnlock() {
	s := &c.blocked
	for !s.telling && s.told != s.reason && c.options.OnBlocked != nil {
		reason := s.reason
		s.telling, s.told = true, reason
		s.mu.Unlock()
		c.options.OnBlocked(reason)
		s.mu.Lock()
		s.telling = false
	}
	s.mu.Unlock()
}

func (s *blockedState) isBlocked() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.reason != ""
}

func (s *blockedState) stopAlarm() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.alarm.Clear()
}

// incomingMessages is the memory of messages that are still arriving over AMQP.
//
// Only its completion lets a consumer free such memory, so connections that have
// filled the limit with parts of messages would wait for each other for ever. One
// at a time may therefore overdraw: it leaves the others' parts out of its count.
// It keeps that right while the parts are over the limit, which bounds them by the
// limit and what one connection may hold.
type incomingMessages struct {
	bytes      atomic.Int64
	overdrawer atomic.Pointer[Connection]
}

// A connection with part of a message waits in line for overdraftDelay, and then
// also tries to overdraw at each overdraftRetry.
const (
	overdraftDelay = time.Second
	overdraftRetry = 100 * time.Millisecond
)

func reserveIncoming(ctx context.Context, ch *Channel, bytes int64) error {
	b := ch.vhost.broker
	_, err := b.reserve(ctx, ch, func() int64 { return bytes }, func() error { return nil })
	if err == nil {
		ch.connection.incoming.Add(bytes)
		b.incoming.bytes.Add(bytes)
	}
	return err
}

func (c *Connection) unreserveIncoming(bytes int64) {
	b := c.vhost.broker
	own, all := c.incoming.Add(-bytes), b.incoming.bytes.Add(-bytes)
	if own == 0 || all <= b.memory.Limit() {
		b.incoming.overdrawer.CompareAndSwap(c, nil)
	}
	b.memory.Give(bytes)
}

// mayOverdraw reports whether c may take cost although that does not fit, and if so
// makes it the overdrawer. Messages that are larger than the limit, alone or
// together, may finish once half of it is free.
func (c *Connection) mayOverdraw(cost int64) bool {
	b := c.vhost.broker
	limit, complete := b.memory.Limit(), b.memory.Used()-b.incoming.bytes.Load()
	if _, reason := b.memory.Blocked(); reason != "" || complete > max(limit-c.incoming.Load()-cost, limit/2) {
		return false
	}
	return b.incoming.overdrawer.Load() == c || b.incoming.overdrawer.CompareAndSwap(nil, c)
}
