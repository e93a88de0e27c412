package private

// RegisteredManagement holds the root package's [Management].
var RegisteredManagement any

// Management is what the management API and the export of definitions need beyond the
// public API. The root package imports this one, so its types are parameters here.
type Management[Broker, VirtualHost, ConnectOptions, Observer any] struct {
	// Admits reports whether a user has permissions in a virtual host.
	Admits func(v *VirtualHost, user string) bool
	// CheckRead and CheckPublish return ErrAccessRefused unless a user may read that queue
	// or write to that exchange. They are for what is not done through a channel.
	CheckRead, CheckPublish func(v *VirtualHost, user, name string) error
	// IgnoreLimits keeps a connection and its channels from counting towards any limit,
	// and from being refused by one.
	IgnoreLimits func(*ConnectOptions)

	// Release returns the release of RabbitMQ that a virtual host's broker follows.
	Release func(*VirtualHost) string
	// Traffic visits every queue and channel.
	Traffic func(*Broker) Traffic
	// OnNextMessage calls f once, on a goroutine of its own, when something next happens
	// to a message. No goroutine waits meanwhile. The caller must close the observer.
	OnNextMessage func(b *Broker, f func()) (*Observer, error)
}

// Traffic splits up some of a broker's totals as RabbitMQ's metrics do. Its
// counters never go down.
type Traffic struct {
	// Deliveries, by the way that they were asked for.
	Consumed, ConsumedAutoAck, Got, GotAutoAck uint64
	// GotNothing counts the gets that found a queue empty.
	GotNothing uint64
	// Acked leaves out auto-acks.
	Acked uint64
	// Publishes on channels in confirm mode, and those whose outcome was reported.
	ToConfirm, Confirmed uint64
	// Publishes that matched no queue, by whether their publisher was told.
	Returned, Dropped uint64
	// QueuesDeclared includes declares of a queue that existed.
	QueuesDeclared, QueuesCreated, QueuesDeleted uint64
}
