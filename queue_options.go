package warren

import (
	"time"

	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/internal/queuetype"
)

// QueueType is the "x-queue-type" of a queue.
type QueueType string

const (
	// Classic is the default.
	Classic QueueType = "classic"
	// Quorum behaves as RabbitMQ's quorum queue does to a client, without the
	// replication. It must be Durable. It counts deliveries in the header
	// "x-delivery-count", has a DeliveryLimit, keeps every message across a
	// restart, and serves two messages of priority 5 or more for each other one.
	Quorum QueueType = "quorum"

	stream QueueType = "stream"
)

// Overflow is what a queue does at its length limit.
type Overflow string

const (
	// DropHead, the default, dead-letters the oldest message to make room.
	DropHead Overflow = "drop-head"
	// RejectPublish refuses the new message with [ErrQueueFull].
	RejectPublish Overflow = "reject-publish"
	// RejectPublishDLX refuses the new message and dead-letters it too.
	RejectPublishDLX Overflow = "reject-publish-dlx"
)

// QueueOptions configure a queue. The zero value gives the defaults. Durations
// are rounded up to milliseconds.
//
// MessageTTL, the length limits and priorities apply to ready messages only. A
// prefetched message is already unacked, so they do not touch it.
type QueueOptions struct {
	Type QueueType
	// Durable makes the queue, and the [Persistent] messages in it, survive a restart.
	Durable bool
	// Exclusive keeps the queue for the connection that declares it, and deletes
	// it when that closes. It needs a [Channel].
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

	// DeadLetterExchange takes the messages that are rejected, expire or overflow.
	// Without it they are discarded. It need not exist yet.
	DeadLetterExchange string
	// DeadLetterRoutingKey replaces a dead letter's own keys.
	DeadLetterRoutingKey string

	// MaxPriority, up to 255, makes a classic queue deliver higher priorities first.
	MaxPriority int
	// DeliveryLimit is how often a quorum queue takes a message back before it
	// dead-letters it. The default is 20; there is also [Unlimited].
	DeliveryLimit int
	// SingleActiveConsumer serves one consumer only, until it goes.
	SingleActiveConsumer bool

	// Args are RabbitMQ's own "x-" arguments, which can say what a zero field
	// cannot: a TTL of 0, or dead-lettering to the default exchange. They may not
	// contradict a field.
	Args Table
}

const (
	queueTypeArgument          = "x-queue-type"
	maxPriorityArgument        = "x-max-priority"
	singleActiveArgument       = "x-single-active-consumer"
	deadLetterExchangeArgument = "x-dead-letter-exchange"
	deadLetterKeyArgument      = "x-dead-letter-routing-key"
)

func (o QueueOptions) spec(r resource, defaultType QueueType, by *Connection) (spec queueSpec, err error) {
	spec = queueSpec{durable: o.Durable && !o.Exclusive, autoDelete: o.AutoDelete}
	if o.Exclusive {
		if spec.owner = by; by == nil {
			return spec, invalid("exclusive %s needs a connection to own it: declare it on a Channel", r)
		}
	}
	a := newArguments(r, o.Args)
	if o.Type == "" && a.given.Get(queueTypeArgument) == "" {
		if o.Type = Classic; defaultType != "" && spec.durable && !spec.autoDelete {
			o.Type = defaultType
		}
	}
	option(&a, "Type", queueTypeArgument, string(o.Type))
	a.duration("Expires", "x-expires", o.Expires)
	a.duration("MessageTTL", "x-message-ttl", o.MessageTTL)
	a.count("MaxLength", "x-max-length", o.MaxLength)
	a.count("MaxLengthBytes", "x-max-length-bytes", o.MaxLengthBytes)
	option(&a, "Overflow", "x-overflow", string(o.Overflow))
	option(&a, "DeadLetterExchange", deadLetterExchangeArgument, o.DeadLetterExchange)
	option(&a, "DeadLetterRoutingKey", deadLetterKeyArgument, o.DeadLetterRoutingKey)
	a.count("MaxPriority", maxPriorityArgument, o.MaxPriority)
	if o.DeliveryLimit == Unlimited {
		option(&a, "DeliveryLimit", "x-delivery-limit", int64(-1))
	} else {
		a.count("DeliveryLimit", "x-delivery-limit", o.DeliveryLimit)
	}
	option(&a, "SingleActiveConsumer", singleActiveArgument, o.SingleActiveConsumer)

	args, err := a.table()
	return spec.with(args), err
}

func (s queueSpec) with(args field.Table) queueSpec {
	s.args = args
	s.quorum, s.traits = s.queueType() == Quorum, queuetype.Classic
	if s.quorum {
		s.traits = queuetype.Quorum
	}
	s.singleActive = args.Get(singleActiveArgument).Decode() == true
	return s
}

func (s queueSpec) queueType() QueueType {
	name, _ := s.args.Get(queueTypeArgument).Text()
	return QueueType(name)
}

// queueSpec is a declaration in its one internal form.
type queueSpec struct {
	durable, autoDelete bool
	traits              *queuetype.Traits
	quorum              bool
	singleActive        bool
	forReplies          bool        // hidden, for direct reply-to
	owner               *Connection // of an exclusive queue
	args                field.Table
}
