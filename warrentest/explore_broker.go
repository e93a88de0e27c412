package warrentest

import (
	"fmt"
	"slices"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/private"
)

// Some faults happen inside the broker. The tap makes one due as its method arrives, and
// the broker asks for it as it carries the method out, on the same goroutine.

func (r *run) setDue(p *peer, fault Fault) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.due[p] = fault
}

// takeDue reports whether that fault is due for the peer, and then it no longer is.
func (r *run) takeDue(p *peer, fault Fault) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.due[p] != fault {
		return false
	}
	delete(r.due, p)
	return true
}

// publishing is asked about every publish. The peer is nil for the Go API.
func (r *run) publishing(p *peer, publish private.Publish[warren.Delivery]) (fault private.PublishFault) {
	switch {
	case p == nil || p.own:
		fault.Persist = true
	case publish.Overflows && r.step(stepOverflow, LateDeadLetter) != "":
		r.fire("the dead letter that this publish makes is %v late", settlementLag)
		fault.HoldDeadLetters = true
		p.tap.after = inTurn(p.tap.after, func() error { // by when the broker holds it back
			r.last(settlementLag, "the dead letter arrives", publish.Finish)
			return nil
		})
	case !publish.Confirmed:
		if r.isMeantToLast(p, publish) && r.step(stepUnconfirmed, Nack) != "" {
			r.fire("the broker drops that publish, and cannot say so, because the channel is not in confirm mode")
			fault.Nack = true
		}
	case !publish.Routed: // RabbitMQ confirms those that go nowhere at once
		if r.takeDue(p, Nack) || r.takeDue(p, LateConfirm) {
			r.unroutable.Store(true)
		}
	case r.takeDue(p, Nack):
		r.fire("the broker nacks that publish, and drops it")
		fault.Nack = true
	case r.takeDue(p, LateConfirm):
		r.fire("that message is enqueued, but its confirm is %v late", confirmLag)
		fault.Withhold = r.last(confirmLag, "the confirm is sent", nil)
	}
	return fault
}

// isMeantToLast tells a message that needed a confirm from one, such as a reply, that may do without.
func (r *run) isMeantToLast(p *peer, publish private.Publish[warren.Delivery]) bool {
	v, err := r.server.Broker.VirtualHost(p.info().VirtualHost)
	if err != nil || publish.Message.Message().DeliveryMode != warren.Persistent {
		return false
	}
	return slices.ContainsFunc(publish.Queues, func(name string) bool {
		q, err := v.Queue(name)
		return err == nil && q.Info().Durable
	})
}

// settling is asked about every settlement, under the queue's lock.
func (r *run) settling(p *peer, s private.Settle) private.SettleFault {
	switch {
	case p == nil && s.Consumer == "" || p != nil && p.own: // the test's own
	case s.Acked && r.losesAck(p, s):
		return private.LoseAck
	case s.Requeued && r.putsOffRequeue(p, s):
		return private.PutOff
	case s.DeadLetters && r.takeDue(p, LateDeadLetter):
		r.fire("the dead letter from queue %q is %v late", s.Queue, settlementLag)
		r.last(settlementLag, "the dead letter arrives", s.Finish)
		return private.PutOff
	}
	return private.NoFault
}

// losesAck loses the planned ack, and then those of all that the consumer held with it.
// So the second deliveries come in their order, as they do from RabbitMQ.
func (r *run) losesAck(p *peer, s private.Settle) bool {
	if p == nil {
		r.note("a consumer", fmt.Sprintf("acks a message of queue %q", s.Queue))
	}
	due := p == nil && r.step(stepAck, SecondDelivery) != "" || p != nil && r.takeDue(p, SecondDelivery)
	if due {
		r.fire("queue %q delivers again what that consumer holds (%d)", s.Queue, s.Held)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	key := consumerKey{p, s.Queue, s.Consumer}
	if due {
		r.lostAcks[key] = s.Held
	}
	if r.lostAcks[key] == 0 || isClosed(r.over) {
		return false
	}
	r.lostAcks[key]--
	return true
}

func (r *run) setRequeuing(p *peer, key *channelKey) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.requeuing[p] = key
}

func (r *run) putsOffRequeue(p *peer, s private.Settle) bool {
	r.mu.Lock()
	key, first := r.requeuing[p], false
	if key != nil {
		r.lateRequeues[*key] = append(r.lateRequeues[*key], s.Finish)
		first = len(r.lateRequeues[*key]) == 1
	}
	r.mu.Unlock()
	if first {
		r.fire("the requeue to queue %q is up to %v late", s.Queue, settlementLag)
	}
	return key != nil
}

func (r *run) finishRequeues(key channelKey) {
	r.mu.Lock()
	late := r.lateRequeues[key]
	delete(r.lateRequeues, key)
	r.mu.Unlock()
	for _, finish := range late {
		finish()
	}
}
