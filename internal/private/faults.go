package private

// RegisteredFaults holds the root package's [Faults].
var RegisteredFaults any

// Faults are what the test kit needs to fault some clients and spare others. The
// root package imports this one, so its types are parameters here.
type Faults[Broker, Connection, Exchange, Queue, Message, Delivery any] struct {
	// Inject makes the broker ask i about every publish and settlement from now on.
	Inject func(b *Broker, i Injector[Connection, Delivery])
	// Seed is Exchange.Publish that no fault touches, and that never waits. It first
	// calls announce with the Delivery that observers will get.
	Seed func(x *Exchange, key string, m Message, announce func(Delivery)) error
	// Restart is Broker.Restart for those connections only. It leaves other consumers
	// alone, and of the queues that are not durable it drops those that are doomed.
	Restart func(b *Broker, connections []*Connection, doomed func(*Queue) bool)
	// CancelConsumers ends a connection's consumers, but for those of exclusive queues,
	// which RabbitMQ keeps on the connection's own node. It returns how many.
	CancelConsumers func(*Connection) int
}

// Injector decides on faults. The connection is nil for a plain handle.
type Injector[Connection, Delivery any] interface {
	Publishing(*Connection, Publish[Delivery]) PublishFault
	// Settling runs under the queue's lock, so it must not wait or call the broker.
	Settling(*Connection, Settle) SettleFault
}

// Publish is a message that is about to go to its queues.
type Publish[Delivery any] struct {
	Message   Delivery
	Queues    []string
	Routed    bool // to a queue or a delaying exchange
	Confirmed bool // somebody is to hear the outcome
	Overflows bool // a queue is full, and will make a dead letter
	// Finish lets go of the dead letters that a fault holds back.
	Finish func()
}

// PublishFault is what to do to a publish. The zero value is nothing.
type PublishFault struct {
	Nack            bool
	Withhold        <-chan struct{} // the outcome waits until this is closed
	Persist         bool            // the message outlives a restart, whatever its delivery mode
	HoldDeadLetters bool            // of the queues that overflow, until Finish
}

// Settle is a delivery that is about to be settled.
type Settle struct {
	Queue       string
	Consumer    string // a tag, or "" for a get
	Held        int    // by that consumer, this delivery included
	Acked       bool
	Requeued    bool
	DeadLetters bool // it is rejected, and the queue has a dead-letter exchange
	// Finish carries out what a fault has put off.
	Finish func()
}

// SettleFault is what to do to a settlement.
type SettleFault uint8

// The faults of a settlement.
const (
	NoFault SettleFault = iota
	LoseAck             // the message is requeued in place of an ack
	PutOff              // the requeue or the dead letter waits for Finish
)
