package warren

import "context"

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
		o := p.publish(ctx, x, to, key, &messages[n])
		err, o.err = o.err, nil
		if err == nil {
			n += 1 + p.publishRun(x, key, messages[n+1:])
		}
		p.free()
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

// publishRun follows a message that was simple with as many more as are simple too.
// They share its route and one hold of a lock, which saves a fifth of their time. It
// returns how many went.
func (p *publication) publishRun(x *Exchange, key string, messages []Message) (n int) {
	const longestRun = 256
	q, b := p.simpleTo, x.vhost.broker
	if q == nil || len(messages) == 0 {
		return 0
	}
	p.routeTo(q)
	next := func() bool {
		if n == min(len(messages), longestRun) || p.composePlain(x, key, &messages[n]) != nil {
			return false
		}
		p.packed = nil
		p.plan(b)
		return p.isSimple(b)
	}
	if tail := q.tail.Load(); tail != nil {
		tail.Lock()
		defer tail.Unlock()
		for ; next() && tail.Takes(&p.Contents); n++ {
			tail.Append(&p.Contents, q.newEntry(p), true)
		}
		return n
	}
	q.lockBothEnds()
	defer q.unlock()
	for ; q.takesAllLocked() && !q.ready.TailIsOpen() && next(); n++ {
		q.enqueueLocked(p)
		q.counters.firstCopies++
	}
	return n
}
