package warren

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/rabbit"
)

// transaction is what a channel has been told since its last commit or rollback.
type transaction struct {
	publishes []uncommittedPublish
	acks      []pendingAck
}

// uncommittedPublish is a publish that has been checked and routed, as RabbitMQ does
// before the commit. It counts towards the memory limit, with all the copies that
// the commit will make.
type uncommittedPublish struct {
	message  *message.Packed
	route    route
	cost     int64
	optional bool
	overAMQP bool
}

// take removes and returns what a commit is to carry out. If no queue has the name of
// one that a message was routed to, that is nothing or, over AMQP and as in RabbitMQ,
// the publishes before that message.
func (tx *transaction) take() (taken transaction, err error) {
	for i, p := range tx.publishes {
		for _, q := range p.route.queues {
			if q.forReplies || q.vhost.queues.Get(q.name) != nil {
				continue
			}
			if p.overAMQP {
				taken.publishes, tx.publishes = tx.publishes[:i], tx.publishes[i:]
			}
			return taken, refusal(rabbit.ResourceError, ErrNotFound, "failed to deliver message: {not_found,{resource,<<%q>>,queue,<<%q>>}}", q.vhost.name, q.name)
		}
	}
	taken, *tx = *tx, transaction{}
	return taken, nil
}

// lost returns an error if one of the queues has been deleted since the publish.
func (p uncommittedPublish) lost() error {
	for _, q := range p.route.queues {
		if err := q.gone.err(); err != nil && !q.forReplies {
			return err
		}
	}
	return nil
}

// Transact makes the channel transactional, for good: its publishes and
// settlements take effect at [Channel.Commit], and vanish at [Channel.Rollback]
// or Close. It returns [ErrConflict] if the channel is in confirm mode.
//
// A publish gives [ErrMemoryLimit] if the transaction's own messages leave no room for
// it.
func (ch *Channel) Transact() error {
	return ch.enterMode(transactionMode, "cannot switch from confirm to tx mode")
}

func (ch *Channel) addToTransaction(p *publication, optional bool) error {
	ch.mu.Lock()
	defer ch.mu.Unlock()
	if err := ch.gone.err(); err != nil {
		return err
	}
	cost := p.costOnChannel(transactionMode)
	ch.vhost.broker.memory.Take(cost)
	ch.connection.uncommitted.Add(cost)
	ch.tx.publishes = append(ch.tx.publishes, uncommittedPublish{p.pack(), p.route.clone(), cost, optional, p.overAMQP})
	return nil
}

// forget stops counting a publish that was committed or rolled back.
func (ch *Channel) forget(p uncommittedPublish) {
	ch.connection.uncommitted.Add(-p.cost)
	ch.vhost.broker.memory.Give(p.cost)
}

// commit carries out one publish.
func (ch *Channel) commit(stored uncommittedPublish, later *workList) outcome {
	defer ch.forget(stored)
	p := new(publication)
	defer p.free()
	p.Contents, p.packed, p.route = stored.message.Unpack(), stored.message, stored.route
	p.plan(ch.vhost.broker)
	lost := stored.lost()
	p.later, p.overAMQP = later, stored.overAMQP
	o := p.send(ch.vhost, ch.connection, stored.optional, true)
	p.later = nil
	o.err = cmp.Or(lost, unlessLateReply(&p.Contents, o.err))
	if errors.Is(o.err, ErrUnroutable) {
		ch.report(p, outcome{err: o.err}, false)
		o.err = nil
	}
	return o
}

func (ch *Channel) checkTransactional() error {
	if ch.gone.err() == nil && ch.mode.Load() != transactionMode {
		return conflict("channel is not transactional")
	}
	return ch.gone.err()
}

// Commit carries out the transaction, and starts the next. A message that is
// unroutable gets a [Notice]. As in RabbitMQ, a full queue does not undo the
// rest: the error then wraps [ErrQueueFull]. If a message was routed to a queue
// that has since been deleted, it wraps [ErrNotFound]; and unless another queue
// has taken the name, nothing is done and the transaction stays open. If a failing
// store turns a message away, all that the transaction would settle is requeued.
func (ch *Channel) Commit(ctx context.Context) error {
	if err := ch.checkTransactional(); err != nil {
		return err
	}
	ch.mu.Lock()
	tx, missingQueue := ch.tx.take() // a closed channel has rolled back
	failure := ch.gone.err()
	ch.mu.Unlock()
	if failure != nil {
		return failure
	}

	b := ch.vhost.broker
	var outcomes []outcome
	var later workList
	for i, p := range tx.publishes {
		outcomes = append(outcomes, ch.commit(p, &later))
		tx.publishes[i] = uncommittedPublish{}
	}
	if slices.ContainsFunc(outcomes, func(o outcome) bool { return errors.Is(o.err, ErrStore) }) {
		for i := range tx.acks {
			tx.acks[i].how = requeue
		}
	}
	settleInTurnInto(tx.acks, &later)
	later.run() // as in RabbitMQ, the dead letters that a commit causes come after all else
	ch.mu.Lock()
	ch.shared.give(tx.acks)
	ch.feedStarvedAndUnlock()
	for _, o := range outcomes {
		failure = cmp.Or(failure, o.wait(ctx, b))
	}
	if failure != nil && missingQueue == nil {
		return refusal(rabbit.PreconditionFailed, failure, "partial tx completion")
	}
	return missingQueue
}

// Rollback drops the transaction's publishes, and starts the next. The
// deliveries that it settled are outstanding again, under the same tags.
func (ch *Channel) Rollback() error {
	if err := ch.checkTransactional(); err != nil {
		return err
	}
	ch.mu.Lock()
	defer ch.mu.Unlock()
	ch.rollBackLocked()
	return nil
}

func (ch *Channel) rollBackLocked() {
	for _, p := range ch.tx.publishes {
		ch.forget(p)
	}
	ch.tags.restore(ch.tx.acks)
	ch.tx = transaction{}
}
