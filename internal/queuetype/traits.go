// Package queuetype describes RabbitMQ's types of queue as data: what each does
// differently, and the arguments and policy keys that it takes.
package queuetype

// Traits are the ways in which a type of queue departs from a classic one.
type Traits struct {
	Name         string // its "x-queue-type"
	PolicyTarget string // the "apply-to" that means this type alone
	bit          typeSet

	// Replicated types must be durable and have a name, and can be neither
	// exclusive nor auto-delete.
	Replicated bool
	// NoRejectPublishDLX takes that overflow for drop-head.
	NoRejectPublishDLX bool

	// Retains keeps messages after they are read, and gives each consumer its own place.
	Retains bool

	// TwoPriorities serves two messages of high priority for each other one, and
	// requeued messages before either, in the order in which they came back.
	TwoPriorities bool
	// CountsDeliveries keeps each message's requeues in a header and in the store,
	// and holds them to a delivery limit.
	CountsDeliveries bool
	// KeepsTransient lets every message survive a restart.
	KeepsTransient bool
	// SoftLimit applies a length limit only to what the consumers have no room
	// for. To reject publishes, the queue first goes over its limit, and then
	// refuses until it is down to four fifths of it.
	SoftLimit bool

	// DeclareIsNoUse lets the queue expire though a client declares it again.
	DeclareIsNoUse bool
	// DropsFullConsumers takes a consumer out of the rotation as soon as it is
	// full, where a classic queue finds that out at its next turn.
	DropsFullConsumers bool
	// RequeuesByConsumer takes a closing channel's messages back consumer by
	// consumer, not in order of delivery tag.
	RequeuesByConsumer bool
	// PreemptsActiveConsumer makes a single active consumer yield to one of higher
	// priority. Such a queue also refuses gets.
	PreemptsActiveConsumer bool

	// What the type does not support.
	NoExclusiveConsumers, NoSharedPrefetch, NoConditionalDelete bool
}

// The traits of each type.
var (
	Classic = &Traits{Name: "classic", PolicyTarget: "classic_queues", bit: classic}
	Stream  = &Traits{Name: "stream", PolicyTarget: "streams", bit: stream, Replicated: true, KeepsTransient: true, Retains: true, NoExclusiveConsumers: true, NoSharedPrefetch: true}
	Quorum  = &Traits{
		Name: "quorum", PolicyTarget: "quorum_queues", bit: quorum, Replicated: true, NoRejectPublishDLX: true,

		TwoPriorities: true, CountsDeliveries: true, KeepsTransient: true, SoftLimit: true,
		DeclareIsNoUse: true, DropsFullConsumers: true, RequeuesByConsumer: true, PreemptsActiveConsumer: true,
		NoExclusiveConsumers: true, NoSharedPrefetch: true, NoConditionalDelete: true,
	}
)
