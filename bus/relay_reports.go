package bus

import (
	"context"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/warren/warren/bus/internal/relay"
	"github.com/warren/warren/bus/internal/transport"
)

// rowHeader is on an event that has a row in the outbox of a bus in memory, and
// on every copy that takes its place. It is that bus's idPrefix and the row's number.
const rowHeader = "bus-row"

// outboxReports tells the bus's outbox, if it has one, what happens to its events
// and to the groups.
type outboxReports struct{ atomic.Pointer[outboxLink] }

// rowOf returns nil if d has no row.
func (r *outboxReports) rowOf(d transport.Delivery) (*outboxLink, int64) {
	l := r.Load()
	if l == nil {
		return nil, 0
	}
	number, own := strings.CutPrefix(header[string](d, rowHeader), l.bus.idPrefix)
	if !own {
		return nil, 0
	}
	row, _ := strconv.ParseInt(number, 10, 64) // Deliver has written it
	return l, row
}

// done is for an event that has been handled or discarded.
func (r *outboxReports) done(d transport.Delivery) {
	if l, row := r.rowOf(d); l != nil {
		l.outbox.Done(row)
	}
}

// parked passes over an event that Shutdown has given no more attempts, since it
// gets them after the next start.
func (r *outboxReports) parked(j *job) {
	if l, row := r.rowOf(j.delivery); l != nil && !l.bus.lastAttempts.Load() {
		l.outbox.SetFailure(row, &relay.Failure{Time: j.failure.time, Attempts: j.attempt, Error: errorText(j.failure.err)})
	}
}

// unparked is for an event that is being replayed, or else discarded.
func (r *outboxReports) unparked(d transport.Delivery, replay bool) {
	if !replay {
		r.done(d)
	} else if l, row := r.rowOf(d); l != nil {
		l.outbox.SetFailure(row, nil)
	}
}

// leaves reports whether the event is to be dropped unhandled, because the bus is
// shutting down and its row will bring it back.
func (r *outboxReports) leaves(d transport.Delivery) bool {
	if l := r.Load(); l == nil || !l.Draining() {
		return false
	}
	l, row := r.rowOf(d)
	if l != nil {
		l.outbox.Left(row)
	}
	return l != nil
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
	if l := r.Load(); l != nil && kind == transport.Group && !l.Durable() {
		return l.outbox.DeclareGroup(ctx, group, patterns)
	}
	return nil
}

func (r *outboxReports) topicRemoved(ctx context.Context, group, pattern string) error {
	if l := r.Load(); l != nil {
		return l.outbox.RemoveTopic(ctx, group, pattern)
	}
	return nil
}

func (r *outboxReports) groupDeleted(ctx context.Context, group string) error {
	if l := r.Load(); l != nil {
		return l.outbox.DeleteGroup(ctx, group)
	}
	return nil
}

func (r *outboxReports) stop(ctx context.Context) error {
	if l := r.Load(); l != nil {
		return l.outbox.Stop(ctx)
	}
	return nil
}
