package private

import "context"

// RegisteredInspection holds the root package's [Inspection].
var RegisteredInspection any

// Inspection is what the management page needs beyond the public API. The root
// package imports this one, so its types are parameters here.
type Inspection[VirtualHost, Exchange, Queue, Delivery, Totals, Event, Observer, BindingSpec any] struct {
	// Totals is Broker.Totals for one virtual host, without the memory.
	Totals func(*VirtualHost) Totals
	// Trace is Exchange.Route that tells each step.
	Trace func(x *Exchange, key string, headers map[string]any) (Trace[Exchange, BindingSpec], error)
	// Observe records up to buffer of those events of a virtual host that have the
	// text, in a name or in the message, and that selects takes. That runs under the
	// broker's locks, so it must not wait or call back, nor keep the event.
	Observe func(v *VirtualHost, buffer int, text string, selects func(Event) bool) (*Observer, error)
	// Readable returns a test for what a user may read now: a queue or else, if that is "",
	// what is published to an exchange with a key. It takes no lock.
	Readable func(v *VirtualHost, user string) func(queue, exchange, key string) bool

	// Peek is Queue.Peek that first passes over some messages.
	Peek func(q *Queue, skip, n int) ([]Delivery, error)
	// Sequence returns the number of a message that Peek, Find or Sift has shown. No
	// other message of its queue has it, and it lasts while the message stays ready.
	Sequence func(Delivery) uint64
	// Find peeks at the ready message with that number.
	Find func(q *Queue, sequence uint64) (_ Delivery, found bool, _ error)
	// Sift is Queue.Replay that can discard instead.
	Sift func(context.Context, *Queue, Sifting[Delivery]) (Sifted, error)
}

// Trace is the way that a message would take.
type Trace[Exchange, BindingSpec any] struct {
	Bindings   []BindingSpec // that match, the default exchange's included
	Alternates []BindingSpec // from an exchange to the alternate that it uses
	DeadEnds   []*Exchange   // that it reaches, and that pass it on to nothing
}

// Sifting says which ready messages are to leave a queue, and how.
type Sifting[Delivery any] struct {
	Select  func(Delivery) bool // or nil for all
	Most    int                 // it stops once it has selected so many, unless that is 0
	Discard bool                // and not replay
}

// Sifted is what became of the selected messages.
type Sifted struct {
	Removed, Left int
	Reason        error // why the last of those was left
}
