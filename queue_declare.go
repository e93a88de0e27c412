package warren

import (
	"cmp"
	"crypto/rand"
	"encoding/base64"
	"time"

	"github.com/warren/warren/internal/field"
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

// QueueType is the "x-queue-type" of a queue.
type QueueType string

const (
	// Classic is the default.
	Classic QueueType = "classic"
	// Quorum behaves as RabbitMQ's quorum queue does to a client, without the
	// replication. It must be Durable. It counts deliveries in the header
	// "x-delivery-count", has a DeliveryLimit, keeps every message across a
	// restart, and serves two messages of priority 5 or more for each other one.
	// In release 4.3 it has 32 strict priorities in place of that.
	Quorum QueueType = "quorum"
	// Stream keeps its messages when they are read, until its MaxAge or MaxLengthBytes
	// removes the oldest. It must be Durable. Each consumer has its own place: see
	// [ConsumeOptions.Start]. Settling a delivery in any way only makes room for the
	// next. Streams with no retention refuse messages, with [ErrQueueFull], once they
	// hold half of the broker's memory limit, unless the broker has a [Store].
	Stream QueueType = "stream"
)

// Overflow is what a queue does at its length limit.
type Overflow string

const (
	// DropHead, the default, dead-letters the oldest message to make room.
	DropHead Overflow = "drop-head"
	// RejectPublish refuses the new message with [ErrQueueFull].
	RejectPublish Overflow = "reject-publish"
	// RejectPublishDLX refuses the new message and dead-letters it too. A quorum
	// queue cannot do that.
	RejectPublishDLX Overflow = "reject-publish-dlx"
)

// DeadLetterStrategy is how hard a quorum queue tries to pass a dead letter on.
type DeadLetterStrategy string

const (
	// AtMostOnce, the default, drops a dead letter that no queue takes.
	AtMostOnce DeadLetterStrategy = "at-most-once"
	// AtLeastOnce keeps a dead letter until its next queues have taken it.
	// Meanwhile it counts towards the length limit. The queue needs a dead-letter
	// exchange, and the overflow [RejectPublish].
	AtLeastOnce DeadLetterStrategy = "at-least-once"
)

// QueueOptions configure a queue. The zero value gives the defaults. Durations
// are rounded up to milliseconds.
//
// MessageTTL, the length limits and priorities apply to ready messages only. A
// prefetched message is already unacked, so they do not touch it.
type QueueOptions struct {
	Type QueueType
	// Durable makes the queue and its persistent messages (see [Message.DeliveryMode])
	// survive a restart. A [Store] keeps only queues that have it.
	Durable bool
	// Exclusive keeps the queue for the connection that declares it, and deletes
	// it when that closes. It needs a [Channel], and overrides Durable.
	Exclusive bool
	// AutoDelete deletes the queue when its last consumer goes.
	AutoDelete bool
	// Expires deletes the queue after that long with no consumer, get or declare.
	Expires time.Duration

	// MessageTTL is how long a message may stay ready before it is dead-lettered.
	MessageTTL time.Duration
	// MaxLength limits the number of ready messages.
	MaxLength int
	// MaxLengthBytes limits the sum of the ready messages' bodies.
	MaxLengthBytes int
	Overflow       Overflow
	// MaxAge, rounded up to seconds, is how long a [Stream] keeps a message. With
	// MaxLengthBytes, it is the stream's retention.
	MaxAge time.Duration

	// DeadLetterExchange takes the messages that are rejected, expire or overflow.
	// Without it they are discarded. It need not exist yet.
	DeadLetterExchange string
	// DeadLetterRoutingKey replaces a dead letter's own keys. It needs an exchange.
	DeadLetterRoutingKey string
	// DeadLetterStrategy is for a quorum queue.
	DeadLetterStrategy DeadLetterStrategy

	// MaxPriority, up to 255, makes a classic queue deliver higher priorities first.
	MaxPriority int
	// DeliveryLimit is how often a quorum queue takes a message back before it
	// dead-letters it. The default is 20; there is also [Unlimited].
	DeliveryLimit int
	// SingleActiveConsumer serves one consumer only, until it goes.
	SingleActiveConsumer bool

	// Args are RabbitMQ's own "x-" arguments, which can say what a zero field
	// cannot: a TTL of 0, or dead-lettering to the default exchange. They may not
	// contradict a field. A field that cannot take effect is refused, whereas Args
	// are taken as RabbitMQ takes them, since a policy may supply what they lack.
	Args Table
}

// queueSpec is a declaration in its one internal form.
type queueSpec struct {
	durable, autoDelete          bool
	singleActive                 bool
	forReplies                   bool // hidden, for direct reply-to
	declaredInGo, exactRetention bool // of a stream
	traits                       *queuetype.Traits
	owner                        *Connection // of an exclusive queue
	args                         field.Table
}

func (s queueSpec) with(args field.Table) queueSpec {
	s.args = args
	s.traits = queuetype.Named(string(s.queueType()))
	s.singleActive = args.Get(queuetype.SingleActiveConsumer.Name).Decode() == true
	return s
}

func (s queueSpec) queueType() QueueType {
	name, _ := s.args.Get(queuetype.Type.Name).Text()
	return QueueType(name)
}

func (v *VirtualHost) queueSpecLocked(r resource, o QueueOptions, by *Connection) (queueSpec, error) {
	spec := queueSpec{durable: o.Durable && !o.Exclusive, autoDelete: o.AutoDelete}
	if o.Exclusive {
		if by == nil {
			return spec, invalid("exclusive %s needs a connection to own it: declare it on a Channel", r)
		}
		spec.owner = by
	}
	a := newArguments(r, o.Args)
	if v.leavesTypeOpen(a.given.Get(queuetype.Type.Name)) {
		a.given = a.given.Without(queuetype.Type.Name)
		if spec.durable && !spec.autoDelete {
			o.Type = cmp.Or(o.Type, v.options.DefaultQueueType)
		}
		o.Type = cmp.Or(o.Type, Classic)
	}
	o.addTo(&a)
	args, err := a.table()
	spec = spec.with(args)
	spec.declaredInGo, spec.exactRetention = by == nil, o.MaxAge != 0 || o.MaxLengthBytes != 0
	return spec, cmp.Or(err, o.checkEffective(r, spec))
}

// leavesTypeOpen reports whether a value of "x-queue-type" asks for the default.
func (v *VirtualHost) leavesTypeOpen(given field.Value) bool {
	name, isText := given.Text()
	return given == "" || name == "undefined" || isText && name == "" && v.broker.release.EmptyTypeIsDefault
}

func (o QueueOptions) addTo(a *arguments) {
	a.text(queuetype.Type, string(o.Type))
	a.duration(queuetype.Expires, o.Expires)
	a.duration(queuetype.MessageTTL, o.MessageTTL)
	a.count(queuetype.MaxLength, o.MaxLength)
	a.count(queuetype.MaxLengthBytes, o.MaxLengthBytes)
	a.text(queuetype.Overflow, string(o.Overflow))
	a.age(queuetype.MaxAge, o.MaxAge)
	a.text(queuetype.DeadLetterExchange, o.DeadLetterExchange)
	a.text(queuetype.DeadLetterRoutingKey, o.DeadLetterRoutingKey)
	a.text(queuetype.DeadLetterStrategy, string(o.DeadLetterStrategy))
	a.count(queuetype.MaxPriority, o.MaxPriority)
	if o.DeliveryLimit == Unlimited {
		option(a, queuetype.DeliveryLimit.Option, queuetype.DeliveryLimit.Name, int64(noLimit))
	} else {
		a.count(queuetype.DeliveryLimit, o.DeliveryLimit)
	}
	option(a, queuetype.SingleActiveConsumer.Option, queuetype.SingleActiveConsumer.Name, o.SingleActiveConsumer)
}

// checkEffective refuses the fields that RabbitMQ would take and then ignore. A
// declaration over AMQP has only Args, so it never fails here.
func (o QueueOptions) checkEffective(r resource, spec queueSpec) error {
	overflow, _ := spec.args.Get(queuetype.Overflow.Name).Text()
	switch {
	case o.Overflow == RejectPublishDLX && spec.traits.NoRejectPublishDLX:
		return invalid("%s %s cannot have the Overflow RejectPublishDLX: use RejectPublish or DropHead", spec.traits.Name, r)
	case o.DeadLetterStrategy != AtLeastOnce:
		return nil
	case spec.args.Get(queuetype.DeadLetterExchange.Name) == "":
		return invalid("the DeadLetterStrategy AtLeastOnce of %s needs a DeadLetterExchange", r)
	case Overflow(overflow) != RejectPublish:
		return invalid("the DeadLetterStrategy AtLeastOnce of %s needs the Overflow RejectPublish", r)
	}
	return nil
}
