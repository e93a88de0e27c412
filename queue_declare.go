package warren

import (
	"cmp"
	"crypto/rand"
	"encoding/base64"

	"github.com/warren/warren/internal/queuetype"
	"github.com/warren/warren/internal/rabbit"
)

// DeclareQueue creates a queue, or returns the one that exists if it is the
// same. With an empty name the broker makes one up. Options may be nil.
//
// It returns [ErrConflict], naming the field, if one exists that differs,
// [ErrInvalid] for bad options, and [ErrAccessRefused] for a name that starts with "amq.".
func (v *VirtualHost) DeclareQueue(name string, options *QueueOptions) (*Queue, error) {
	return v.declareQueue(name, orZero(options), nil)
}

// declareQueue acts for a connection, or with full trust if that is nil.
func (v *VirtualHost) declareQueue(name string, o QueueOptions, by *Connection) (_ *Queue, err error) {
	if o.Durable {
		defer v.broker.journal.AwaitDefinitions(&err)
	}
	r := v.queueNamed(name)
	if err := cmp.Or(checkName("queue name", name), checkNotReserved(r)); err != nil {
		return nil, err
	}
	if name == "" {
		r.name = randomName("amq.gen-")
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	spec, err := v.queueSpecLocked(r, o, by)
	if err := cmp.Or(v.gone.err(), err); err != nil {
		return nil, err
	}
	if name == "" && spec.traits.Replicated {
		return nil, invalid("Cannot declare a server-named queue for type rabbit_%s_queue", spec.traits.Name)
	}
	if err := by.may(configure, r); err != nil {
		return nil, err
	}
	v.broker.totals.traffic.queuesDeclared.Add(1)
	if q := v.queues.Get(r.name); q != nil {
		if err := q.checkEquivalent(spec); err != nil {
			return nil, err
		}
		q.touch(by)
		return q, nil
	}
	if err := cmp.Or(v.checkQueueLimitLocked(r.name), by.mayForward(r, spec.args, queuetype.DeadLetterExchange.Name), spec.check(r, v.broker.release, by)); err != nil {
		return nil, err
	}
	return v.addQueueLocked(r.name, spec)
}

// check gives RabbitMQ's verdict on a new queue.
func (s queueSpec) check(r resource, release *rabbit.Release, by *Connection) error {
	flags := queuetype.Flags{Durable: s.durable, Exclusive: s.owner != nil, AutoDelete: s.autoDelete}
	return cmp.Or(
		asInvalid(s.traits.CheckArguments(release, r, s.args)),
		s.checkDeprecated(release, by),
		asInvalid(s.traits.CheckFlags(r, flags, s.args)),
	)
}

func (q *Queue) checkEquivalent(spec queueSpec) error {
	if spec.owner != q.owner {
		return q.lockedError()
	}
	r := q.resource()
	err := cmp.Or(
		checkEquivalent(r, "durable", spec.durable, q.durable),
		checkEquivalent(r, "auto_delete", spec.autoDelete, q.autoDelete),
	)
	if err != nil || spec.args == q.args {
		return err
	}
	return checkEquivalentArguments(r, spec.args, q.args, q.traits.Compared(q.vhost.broker.release)...)
}

func randomName(prefix string) string {
	var id [16]byte
	_, _ = rand.Read(id[:]) // documented never to fail
	return prefix + base64.RawURLEncoding.EncodeToString(id[:])
}
