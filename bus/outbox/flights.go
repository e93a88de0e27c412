package outbox

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/warren/warren/bus/internal/relay"
)

// flights are the deliveries that are in flight: those that a bus in memory has.
// It also keeps what has become of them, until the relay has stored that.
type flights struct {
	mu       sync.Mutex
	rows     map[int64]flight
	counts   map[string]int   // by group
	parked   map[string]int   // of those
	bytes    map[string]int64 // by group
	done     map[int64]struct{}
	failures map[int64]*relay.Failure
	dropped  map[string]bool // the groups whose rows are to be read again, for an outdated one
}

type flight struct {
	group   string
	size    int64
	suspect bool // see crashes.go
	parked  bool
	// outdated is set if the lease has been given up while it waited for a retry.
	outdated bool
}

func newFlights() *flights {
	return &flights{
		rows: map[int64]flight{}, counts: map[string]int{}, parked: map[string]int{}, bytes: map[string]int64{},
		done: map[int64]struct{}{}, failures: map[int64]*relay.Failure{}, dropped: map[string]bool{},
	}
}

// add reports false if the row is in flight already, or is done.
func (f *flights) add(row int64, of flight) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if _, done := f.done[row]; done || f.rows[row].group != "" {
		return false
	}
	f.rows[row] = of
	f.countLocked(of, 1)
	return true
}

// countLocked adds a flight to its group's counts, or with -1 takes it off.
func (f *flights) countLocked(of flight, sign int) {
	f.counts[of.group] += sign
	f.bytes[of.group] += int64(sign) * of.size
	if of.parked {
		f.parked[of.group] += sign
	}
}

func (f *flights) remove(row int64, done bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if of, ok := f.rows[row]; ok {
		delete(f.rows, row)
		f.countLocked(of, -1)
	}
	if done {
		f.done[row] = struct{}{}
	}
}

func (f *flights) forget(group string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	maps.DeleteFunc(f.rows, func(_ int64, of flight) bool { return of.group == group })
	delete(f.counts, group)
	delete(f.parked, group)
	delete(f.bytes, group)
}

func (f *flights) parkedRows(group string) map[int64]bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	rows := map[int64]bool{}
	for row, of := range f.rows {
		if of.parked && of.group == group {
			rows[row] = true
		}
	}
	return rows
}

func (f *flights) unparked(group string) int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.counts[group] - f.parked[group]
}

func (f *flights) bytesOf(group string) int64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.bytes[group]
}

// Done implements [relay.Outbox].
func (r *relayer) Done(row int64) {
	r.flights.remove(row, true)
	r.wake()
}

// Left implements [relay.Outbox].
func (r *relayer) Left(row int64) { r.flights.remove(row, false) }

func (f *flights) outdate(group string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for row, of := range f.rows {
		if of.group == group && !of.parked {
			of.outdated = true
			f.rows[row] = of
		}
	}
}

// LeaveIfOutdated implements [relay.Outbox].
func (r *relayer) LeaveIfOutdated(row int64) bool {
	f := r.flights
	f.mu.Lock()
	defer f.mu.Unlock()
	of := f.rows[row]
	if of.outdated {
		delete(f.rows, row)
		f.countLocked(of, -1)
		f.dropped[of.group] = true
		r.wake()
	}
	return of.outdated
}

// takeDropped reports whether an outdated row of the group has left since the last call.
func (f *flights) takeDropped(group string) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	dropped := f.dropped[group]
	delete(f.dropped, group)
	return dropped
}

// SetFailure implements [relay.Outbox].
func (r *relayer) SetFailure(row int64, failure *relay.Failure) {
	f := r.flights
	f.mu.Lock()
	defer f.mu.Unlock()
	f.failures[row] = failure
	if of, ok := f.rows[row]; ok {
		f.countLocked(of, -1)
		of.parked = true
		f.rows[row] = of
		f.countLocked(of, 1)
	}
	r.wake()
}

// InFlight implements [relay.Outbox].
func (r *relayer) InFlight() int {
	r.flights.mu.Lock()
	defer r.flights.mu.Unlock()
	return len(r.flights.rows)
}

// save stores what has become of the deliveries. What it cannot, it keeps.
func (f *flights) save(ctx context.Context, s *store) error {
	f.mu.Lock()
	done, failures := slices.Sorted(maps.Keys(f.done)), maps.Clone(f.failures)
	f.mu.Unlock()
	for rows := range slices.Chunk(done, batchRows) {
		if err := s.deleteRows(ctx, s.db, "{deliveries}", rows); err != nil {
			return err
		}
		f.mu.Lock()
		for _, row := range rows {
			delete(f.done, row)
		}
		f.mu.Unlock()
	}
	for row, failure := range failures {
		values := []any{max(nanoseconds(failure.Time), 1), failure.Attempts, []byte(failure.Error), row}
		if _, err := s.exec(ctx, s.db, `UPDATE {deliveries} SET parked_at = ?, attempts = ?, failure = ? WHERE seq = ?`, values...); err != nil {
			return err
		}
		f.mu.Lock()
		if f.failures[row] == failure {
			delete(f.failures, row)
		}
		f.mu.Unlock()
	}
	return nil
}
