package bus

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/warren/warren"
)

// caller has a bus's one queue for replies, from its first call on.
type caller struct {
	mu      sync.Mutex
	ready   chan struct{} // closed while the queue is there
	done    chan struct{}
	waiting map[string]chan warren.Message // by correlation ID

	limit    context.Context
	endLimit context.CancelFunc // not needed: its deadline or Shutdown ends it
	limitSet time.Time
}

// defaultCallTimeout applies where a context has no deadline, since a server may
// die with the request in hand.
const defaultCallTimeout = 30 * time.Second

func (b *Bus) replyQueue() string { return "bus.replies." + b.idPrefix }

func (c *caller) call(ctx context.Context, b *Bus, e *Event, contentType string) ([]byte, error) {
	headers, err := e.headerTable()
	if err != nil {
		return nil, err
	}
	if b.refuses(ctx) {
		return nil, ErrClosed
	}
	if headers == nil {
		headers = warren.Table{}
	}
	ended, limit := ctx.Done(), b.alive
	deadline, bounded := ctx.Deadline()
	if !bounded {
		limit = c.defaultLimit(b)
		deadline, _ = limit.Deadline()
		limited := &lazyDeadline{ctx: ctx, deadline: deadline}
		defer limited.release()
		ctx = limited
	}
	headers[deadlineHeader] = int64(deadline.Sub(time.Unix(0, 0))) // unlike UnixNano, it does not wrap round

	correlation := b.newID() // not e.ID, which middleware may set or use twice
	replies, ready := c.expect(b, correlation)
	defer c.forget(correlation)
	for {
		select {
		case <-ready:
			ready = nil
			err := b.transport.Send(ctx, methodQueue(e.Key), warren.Message{
				Body: e.Body, Headers: headers, MessageID: e.ID, ContentType: contentType,
				CorrelationID: correlation, ReplyTo: b.replyQueue(),
			})
			if errors.Is(err, warren.ErrUnroutable) {
				err = ErrNoServer
			}
			if err != nil {
				return nil, callFailed(e.Key, err)
			}
		case reply := <-replies:
			if text, failed := reply.Headers[errorHeader].(string); failed {
				return nil, &RemoteError{e.Key, text}
			}
			if reply.Type == noServerReply {
				return nil, callFailed(e.Key, ErrNoServer)
			}
			return reply.Body, nil
		case <-c.done:
			return nil, callFailed(e.Key, ErrClosed)
		case <-ended:
			return nil, callFailed(e.Key, ctx.Err())
		case <-limit.Done():
			if b.alive.Err() != nil {
				return nil, callFailed(e.Key, ErrClosed)
			}
			return nil, callFailed(e.Key, limit.Err())
		}
	}
}

// defaultLimit returns a context that ends with the bus, or after the default
// timeout. Calls that begin at about the same time share one, and so its timer.
func (c *caller) defaultLimit(b *Bus) context.Context {
	const sharedFor = 100 * time.Millisecond
	c.mu.Lock()
	defer c.mu.Unlock()
	if now := time.Now(); now.Sub(c.limitSet) >= sharedFor {
		c.limitSet = now
		c.limit, c.endLimit = context.WithDeadline(b.alive, now.Add(defaultCallTimeout))
	}
	return c.limit
}

func callFailed(method string, err error) error {
	return fmt.Errorf("bus: calling %q: %w", method, err)
}

func (c *caller) expect(b *Bus, id string) (_ <-chan warren.Message, ready <-chan struct{}) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ready == nil {
		c.ready, c.done, c.waiting = make(chan struct{}), make(chan struct{}), map[string]chan warren.Message{}
		go c.listen(b)
	}
	c.waiting[id] = make(chan warren.Message, 1)
	return c.waiting[id], c.ready
}

func (c *caller) forget(id string) (replies chan<- warren.Message) {
	c.mu.Lock()
	defer c.mu.Unlock()
	replies = c.waiting[id]
	delete(c.waiting, id)
	return replies
}

// listen runs until the bus has shut down.
func (c *caller) listen(b *Bus) {
	defer close(c.done)
	for pause := time.Duration(0); b.alive.Err() == nil && sleep(pause, b.alive.Done()); {
		var consumer Consumer
		err := b.transport.Declare(b.alive, Queue{Name: b.replyQueue(), Lifetime: Private})
		if err == nil {
			consumer, err = b.transport.Consume(b.alive, b.replyQueue(), 256)
		}
		if err != nil {
			if errors.Is(err, warren.ErrClosed) || b.alive.Err() != nil {
				return
			}
			b.options.Logger.Warn("bus: cannot consume replies; trying again", "error", err)
			pause = time.Second
			continue
		}
		close(c.ready)
		c.receive(b, consumer)
		c.mu.Lock()
		c.ready = make(chan struct{})
		c.mu.Unlock()
		pause = 10 * time.Millisecond
	}
}

func (c *caller) receive(b *Bus, consumer Consumer) {
	defer consumer.Finish(nil)
	defer context.AfterFunc(b.alive, consumer.Cancel)()
	for d, ok := consumer.Next(); ok; d, ok = consumer.Next() {
		reply := d.Message()
		_ = d.Ack() // if it fails, the reply comes again, to nobody
		if replies := c.forget(reply.CorrelationID); replies != nil {
			replies <- reply
		}
	}
}

func (c *caller) stop(ctx context.Context, b *Bus) {
	c.mu.Lock()
	done := c.done
	c.mu.Unlock()
	if done != nil && awaitClosed(done, ctx.Done()) {
		_ = b.transport.Delete(ctx, b.replyQueue()) // failing that, the transport lets it lapse
	}
}
