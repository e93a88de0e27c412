package warren

import (
	"cmp"
	"crypto/rand"
	"encoding/base64"
)

// DeclareQueue creates a queue, or returns the one that exists if it is the
// same. With an empty name the broker makes one up. Options may be nil.
//
// It returns [ErrConflict], naming the field, if one exists that differs,
// [ErrInvalid] for bad options, [ErrAccessRefused] for a name that starts with
// "amq.", and [ErrNotImplemented] for a stream.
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
	spec, err := o.spec(r, v.options.DefaultQueueType, by)
	if err := cmp.Or(v.gone.err(), err); err != nil {
		return nil, err
	}
	if name == "" && spec.quorum {
		return nil, invalid("Cannot declare a server-named queue for type rabbit_quorum_queue")
	}
	if err := by.may(configure, r); err != nil {
		return nil, err
	}
	if q := v.queues.Get(r.name); q != nil {
		if err := q.checkEquivalent(spec); err != nil {
			return nil, err
		}
		q.touch()
		return q, nil
	}
	if err := cmp.Or(by.mayForward(r, spec.args, deadLetterExchangeArgument), spec.check(r)); err != nil {
		return nil, err
	}
	return v.addQueueLocked(r.name, spec)
}

func randomName(prefix string) string {
	var id [16]byte
	_, _ = rand.Read(id[:]) // documented never to fail
	return prefix + base64.RawURLEncoding.EncodeToString(id[:])
}
