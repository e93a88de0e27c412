package bus

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/bus/internal/relay"
	"github.com/warren/warren/bus/internal/transport"
)

// rowHeader is on an event that has a row in the outbox of a bus in memory, and
// on every copy that takes its place. It is that bus's idPrefix and the row's number.
const rowHeader = "bus-row"

// outboxReports tells the bus's outbox, if it has one, what happens to its events
// and to the groups.
type outboxReports struct{ atomic.Pointer[outboxLink] }

// rowOf returns nil if d has no row. Its outbox may be that of another bus on the broker.
func (*outboxReports) rowOf(d transport.Delivery) (*outboxLink, int64) {
	links := memoryOutboxes.all()
	if len(links) == 0 {
		return nil, 0
	}
	name := header[string](d, rowHeader)
	for _, l := range links {
		if number, own := strings.CutPrefix(name, l.bus.idPrefix); own {
			row, _ := strconv.ParseInt(number, 10, 64) // Deliver has written it
			return l, row
		}
	}
	return nil, 0
}

// done is for an event that has been handled or discarded.
func (r *outboxReports) done(d transport.Delivery) {
	if l, row := r.rowOf(d); l != nil {
		l.outbox.Done(row)
	}
}

// parked skips an event that Shutdown has given no more attempts, since it
// gets them after the next start.
func (r *outboxReports) parked(j *job) {
	if l, row := r.rowOf(j.delivery); l != nil && !l.bus.lastAttempts.Load() {
		l.outbox.SetFailure(row, &relay.Failure{Time: j.failure.time, Attempts: j.attempt, Error: errorText(j.failure.err)})
	}
}

// loadParkedRows brings a group's parked queue up to date with the outbox. It returns
// a test for the copies there that no longer stand for a row, and are to be dropped.
func (b *Bus) loadParkedRows(ctx context.Context, group string) (outdated func(transport.Delivery) bool, err error) {
	l := memoryOutboxes.on(b.Broker())
	if l == nil {
		return func(transport.Delivery) bool { return false }, nil
	}
	var gone map[int64]bool
	if _, missing := b.transport.Inspect(ctx, parkedQueue(group)); missing == nil { // Browse tells of that
		gone, err = l.outbox.LoadParked(ctx, group)
	}
	return func(d transport.Delivery) bool {
		owner, row := b.outbox.rowOf(d)
		if owner == nil {
			return header[string](d, rowHeader) != "" // from an outbox that has stopped
		}
		if gone[row] {
			owner.outbox.Left(row)
		}
		return gone[row]
	}, err
}

// dropOutdatedParked frees the room of the parked events that other processes have replayed
// or discarded. That reads all parked rows, so it is not done at each call.
func (b *Bus) dropOutdatedParked(group string) {
	const interval = 5 * time.Second
	l, now := b.outbox.Load(), time.Now()
	if l == nil || l.Durable() {
		return
	}
	if last, ok := l.droppedAt.Load(group); ok && now.Sub(last.(time.Time)) < interval {
		return
	}
	l.droppedAt.Store(group, now)
	ctx, cancel := context.WithTimeout(b.alive, interval)
	defer cancel()
	_, _ = b.Discard(ctx, group, func(ParkedEvent) bool { return false }) // the caller logs that there is no room
}

// rowToLeave is rowOf for an event that is to be dropped unhandled, because the bus is
// shutting down and its row will bring it back.
func (r *outboxReports) rowToLeave(d transport.Delivery) (*outboxLink, int64) {
	if l := r.Load(); l == nil || !l.Draining() {
		return nil, 0
	}
	return r.rowOf(d)
}

// leaves reports whether d is such an event or an outdated copy, and if so tells its
// outbox that it is dropped.
func (r *outboxReports) leaves(d transport.Delivery) bool {
	if l, row := r.rowToLeave(d); l != nil {
		l.outbox.Left(row)
		return true
	}
	l, row := r.rowOf(d)
	return l != nil && l.outbox.LeaveIfOutdated(row)
}

// adoptStored declares a group that only an outbox knows of. It gets no topics here,
// so it collects nothing in memory.
func (b *Bus) adoptStored(ctx context.Context, group string) error {
	l := memoryOutboxes.on(b.Broker())
	if l == nil {
		return nil
	}
	if _, err := b.transport.Inspect(ctx, groupQueue(group)); !errors.Is(err, warren.ErrNotFound) {
		return err
	}
	return l.bus.change(ctx, func() error {
		stored, err := l.outbox.Groups(ctx)
		if stored[group] == nil {
			return err
		}
		return l.bus.declareGroup(ctx, group, transport.Group, nil)
	})
}

func (r *outboxReports) suspects(d transport.Delivery) bool {
	l, row := r.rowOf(d)
	return l != nil && l.outbox.Suspects(row)
}

// countCrashesInRow and recordInRow do for an event that has a row what crashes.go
// does with a queue. They report whether it has one.
func (j *job) countCrashesInRow(ctx context.Context) bool {
	l, row := j.feed.session.group.bus.outbox.rowOf(j.delivery)
	if l == nil {
		return false
	}
	if recorded, _ := l.outbox.Attempts(ctx, row); recorded > 0 { // recordInRow tells of trouble
		j.crashes = recorded + 1
		j.attempt += j.crashes
	}
	return true
}

func (j *job) recordInRow(ctx context.Context, attempts int) bool {
	g := j.feed.session.group
	l, row := g.bus.outbox.rowOf(j.delivery)
	if l == nil {
		return false
	}
	if err := l.outbox.SetAttempts(ctx, row, attempts); err != nil {
		g.warn(&g.troubles, "bus: cannot record an attempt in the outbox, so crashes may be miscounted", "error", err)
	}
	return true
}

// kept returns how many of the events in memory also have a row.
func (r *outboxReports) kept() int {
	if l := r.Load(); l != nil {
		return l.outbox.InFlight()
	}
	return 0
}

// keepsRetries reports whether all events that wait, also for a retry, have rows.
func (r *outboxReports) keepsRetries(ctx context.Context) bool {
	l := r.Load()
	if l == nil {
		return false
	}
	remaining, err := l.bus.count(ctx)
	return err == nil && remaining.Waiting+remaining.Retrying+remaining.Parked <= r.kept()
}

func (r *outboxReports) groupDeclared(ctx context.Context, group string, kind transport.Kind, patterns []string) error {
	l := r.Load()
	if l == nil || kind != transport.Group {
		return nil
	}
	l.outbox.GroupComing()
	if l.Durable() {
		return nil
	}
	return l.outbox.DeclareGroup(ctx, group, patterns)
}

// storingOutbox returns the bus's outbox, or that of its broker in memory, or nil.
func (b *Bus) storingOutbox() *outboxLink {
	return cmp.Or(b.outbox.Load(), memoryOutboxes.on(b.Broker()))
}

func (b *Bus) removeStoredTopic(ctx context.Context, group, pattern string) error {
	if l := b.storingOutbox(); l != nil {
		return l.outbox.RemoveTopic(ctx, group, pattern)
	}
	return nil
}

func (b *Bus) deleteStoredGroup(ctx context.Context, group string) error {
	if l := b.storingOutbox(); l != nil {
		return l.outbox.DeleteGroup(ctx, group)
	}
	return nil
}

func (r *outboxReports) stop(ctx context.Context) error {
	if l := r.Load(); l != nil {
		defer memoryOutboxes.remove(l)
		defer l.dropCopies(ctx)
		return l.outbox.Stop(ctx)
	}
	return nil
}

// dropCopies takes the events that have rows out of a bus's own broker, which would
// otherwise log them as lost when it closes.
func (l *outboxLink) dropCopies(ctx context.Context) {
	t, ok := l.bus.transport.(*embedded)
	if !ok || !t.owned {
		return
	}
	host, err := t.broker.VirtualHost(warren.DefaultVirtualHost)
	if err != nil {
		return
	}
	for _, q := range host.Queues() {
		_ = t.Browse(ctx, q.Name(), func(d transport.Delivery) bool { // a failure only leaves that line in the log
			return header[string](d, rowHeader) == "" || d.Ack() == nil
		})
	}
}
