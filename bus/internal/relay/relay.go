// Package relay is what packages bus and outbox need of each other, and their
// users do not.
package relay

import (
	"context"
	"errors"
	"time"
)

// Event is an event that has been encoded, and has passed the publish middleware.
type Event struct {
	Key, ID, ContentType string
	Headers              map[string]string
	Body                 []byte
	Time                 time.Time
	// Groups have got a row for it. They are set for [Bus.Announce] only.
	Groups []string
}

// Failure is why a group has parked an event.
type Failure struct {
	Time     time.Time
	Attempts int
	Error    string
}

// ErrTooLarge marks a broker's refusal of one event for its size.
var ErrTooLarge = errors.New("the event is too large for the broker")

// ErrUnclaimed means that no group, private subscription or history has an event's topic.
var ErrUnclaimed = errors.New("nothing has subscribed to the topic")

// Group is what an outbox has stored of a group.
type Group struct {
	Patterns []string
	// These are to be added to the bus's own counts, which have the rows that are in flight.
	Waiting, SetAside, Parked int
	// Oldest is when the first of the waiting events was published, or zero.
	Oldest time.Time
}

// Outbox is told what happens on its bus. A row is the number of one group's copy
// of one event. The methods without a context do not wait.
type Outbox interface {
	// Record gets what is published to [Link.Recorder].
	Record(ctx context.Context, e Event) error

	// GroupComing means that the bus is about to declare a named group.
	GroupComing()
	// DeclareGroup is called only if the bus itself forgets its groups when the process ends.
	DeclareGroup(ctx context.Context, group string, patterns []string) error
	RemoveTopic(ctx context.Context, group, pattern string) error
	DeleteGroup(ctx context.Context, group string) error
	// Groups lists those that have been declared in this way, by any process.
	Groups(ctx context.Context) (map[string]*Group, error)

	// AwaitAnnounced returns once [Bus.Announce] has had all that were shared out before the call.
	AwaitAnnounced(ctx context.Context) error

	// Done means that the event has been handled or discarded.
	Done(row int64)
	// SetFailure means that it has been parked.
	SetFailure(row int64, f *Failure)
	// LoadParked delivers those of a group's parked rows that the bus lacks. It returns
	// those that the bus has, and that another process has replayed or discarded.
	LoadParked(ctx context.Context, group string) (gone map[int64]bool, err error)
	// Unpark replays or discards a row, and the bus is then to drop its copy. It
	// reports false if another process was first.
	Unpark(ctx context.Context, row int64, replay bool) (bool, error)
	// Left means that the bus has dropped it unhandled.
	Left(row int64)
	// LeaveIfOutdated is Left, and reports true, if another process may have had the row since it was delivered.
	LeaveIfOutdated(row int64) bool
	// InFlight counts the rows that have been delivered, and are neither done nor left.
	InFlight() int

	// Suspects reports whether the event may have killed a process. Attempts at such
	// an event are counted in its row, so that those which end in a crash are known.
	Suspects(row int64) bool
	Attempts(ctx context.Context, row int64) (int, error)
	SetAttempts(ctx context.Context, row int64, attempts int) error

	// Stop is called at the end of Shutdown.
	Stop(ctx context.Context) error
}

// Link is an outbox's side of a bus. B is *bus.Bus, which cannot be named here.
type Link[B any] interface {
	// Recorder returns a bus that encodes as this one does, and has the same
	// middleware, but gives its events to [Outbox.Record].
	Recorder() B
	Bus
}

// Bus is what a relay passes events to.
type Bus interface {
	// Durable reports whether queued events outlive the process.
	Durable() bool
	// Draining reports whether Shutdown has begun.
	Draining() bool
	// Wiring reports whether the program is inside Wire.
	Wiring() bool
	// Subscribed returns, for each named group, the sorted patterns of its members
	// on this bus that are not paused, and whether there is a private one.
	Subscribed() (patterns map[string][]string, private bool)
	// Ready counts the events that wait in a group's queue.
	Ready(ctx context.Context, group string) (int, error)
	// Crowded reports whether the broker is short of memory, and that many bytes are a large part of it.
	Crowded(held int64) bool

	// DeclareGroup makes a durable bus collect events for a group.
	DeclareGroup(ctx context.Context, group string, patterns []string) error
	// Patterns returns those of all groups of a durable bus.
	Patterns(ctx context.Context) ([]string, error)
	// Publish gives e to all groups of a durable bus, or returns [ErrUnclaimed]. No later
	// event can overtake it, but it is safe only once confirm has returned nil.
	Publish(ctx context.Context, e Event) (confirm func() error, err error)
	// CountUnrouted counts events that have been deleted unclaimed.
	CountUnrouted(events int)

	// Listeners returns a test for the keys that Announce has a use for.
	Listeners() func(key string) bool
	// Announce gives events to the history and to the private subscriptions of a bus in memory.
	Announce(events []Event)
	// Deliver gives e to one group, as parked if f is not nil. A bus that is not
	// durable reports what becomes of the row.
	Deliver(ctx context.Context, group string, row int64, e Event, f *Failure) error
	// Withdraw drops the events with rows from a group's queues, and reports each to
	// [Outbox.Left]. It does nothing, and reports false, while a member is taking or handling any.
	Withdraw(ctx context.Context, group string) (bool, error)
}

// BatchKey finds, in a batch handler's context, a function that returns its events.
type BatchKey struct{}

// ContextWithEvents replaces those events. E is bus.Event.
func ContextWithEvents[E any](ctx context.Context, events []E) context.Context {
	return context.WithValue(ctx, BatchKey{}, func() []E { return events })
}

// Attacher gives a bus its outbox.
type Attacher[B any] func(context.Context, B, Outbox) (Link[B], error)

var attacher any

// Register is called by package bus, as it is initialised.
func Register[B any](attach Attacher[B]) { attacher = attach }

// Attach gives a bus its outbox, and declares the groups that it has already.
func Attach[B any](ctx context.Context, b B, o Outbox) (Link[B], error) {
	return attacher.(Attacher[B])(ctx, b, o)
}
