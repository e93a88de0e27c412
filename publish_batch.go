package warren

import (
	"context"

	"github.com/warren/warren/internal/backlog"
)

// PublishBatch publishes messages in order, as [Exchange.Publish] does each, and
// waits for the [Store] only once. It is no transaction: consumers see each message
// as it arrives, and other publishers' may come between.
//
// It stops at the first failure, and returns how many messages before that were
// published. The error is what Publish would have returned for messages[n], and
// the later ones were not tried. The exception is [ErrUnconfirmed]: then n is 0,
// and any of the messages may have been published.
func (x *Exchange) PublishBatch(ctx context.Context, key string, messages []Message) (n int, err error) {
	return x.publishBatch(ctx, nil, key, messages)
}

// PublishBatch is [Exchange.PublishBatch] through the default exchange, with the
// queue's name as the key.
func (q *Queue) PublishBatch(ctx context.Context, messages []Message) (n int, err error) {
	return q.vhost.defaultExchange.publishBatch(ctx, q, q.name, messages)
}

func (x *Exchange) publishBatch(ctx context.Context, to *Queue, key string, messages []Message) (n int, err error) {
	p := new(publication)
	var late []outcome
	for err == nil && n < len(messages) {
		if appended := x.appendRun(to, key, messages[n:]); appended > 0 {
			n += appended
			continue
		}
		o := p.publish(ctx, x, to, key, &messages[n])
		p.free()
		err, o.err = o.err, nil
		if err == nil {
			n++
		}
		if o.late() && (len(late) == 0 || o != late[len(late)-1]) {
			late = append(late, o)
		}
	}
	for _, o := range late {
		if err := o.wait(ctx, x.vhost.broker); err != nil {
			return 0, err
		}
	}
	return n, err
}

// appendRun is the short way for a batch: while its messages go to one queue whose
// tail is open, and need nothing else, they share one hold of that lock. It returns
// how many went.
func (x *Exchange) appendRun(to *Queue, key string, messages []Message) (n int) {
	const longestRun = 256
	b := x.vhost.broker
	if x.checkTarget(to) != nil || b.faults.armed.Load() || EventKind(b.observers.kinds.Load())&EventPublished != 0 {
		return 0
	}
	if to == nil {
		if queues := x.lookUp(key); len(queues) == 1 {
			to = queues[0]
		}
	}
	if to == nil || to.storedAs != 0 {
		return 0
	}
	tail := to.tail.Load()
	if tail == nil {
		return 0
	}
	p := publication{embedded: true}
	defer p.free()
	tail.Lock()
	defer tail.Unlock()
	for ; n < min(len(messages), longestRun); n++ {
		m := &messages[n]
		if p.composePlain(x, key, m) != nil || p.OtherKeys != "" || m.ReplyTo == DirectReplyTo {
			break
		}
		if size := p.Size(); !tail.Takes(&p.Contents) || !backlog.Embeds(size, 1) || !b.memory.Fits(backlog.Cost(size, 1, true)) {
			break
		}
		tail.Append(&p.Contents, to.newEntry(&p), true)
	}
	return n
}
