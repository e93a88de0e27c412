package warren

import (
	"context"
	"sync/atomic"
	"time"
)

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
