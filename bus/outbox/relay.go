package outbox

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warren/warren/bus/internal/relay"
)

// relayer is the relay of one process: a goroutine that works in rounds.
//
// On a durable bus it publishes the events and deletes them (forward_durable.go). On a bus
// in memory it first replaces each by a delivery for each group, and deletes a delivery when
// its group is done with it (forward.go). Events that nothing takes wait for a group
// (unclaimed.go). Relays share the work through leases (queue.go).
type relayer struct {
	store   *store
	bus     relay.Bus
	options Options
	name    string
	flights *flights
	woken   chan struct{}
	// delivering is held from reading events or deliveries until the bus has them, and to change parked ones.
	delivering chan struct{}
	inDoubt    atomic.Pointer[shared] // or nil

	// running ends when the relay is to stop, and alive when it must.
	running, alive context.Context
	stop, abort    context.CancelFunc

	mu       sync.Mutex
	stopped  chan struct{} // nil until it has started
	periodic map[string]*periodic
	reminder *time.Timer // or nil; see remindToStart

	// The rest is the goroutine's own.
	queues    map[string]*queue
	unclaimed unclaimed
	passAt    time.Time // no event is passed on before
	sent      []int64   // events that a durable bus has, and that are yet to be deleted
	released  []int64   // the same for unclaimed events
	activeAt  time.Time // when it last had work, or was woken
	nextRound time.Time // at the latest, or zero
	cleanAt   time.Time
	warnedAt  time.Time // of a failure that lasts, or zero

	handedOver bool // the stored groups, to a durable bus
}

const (
	// database/sql does not tell of a commit. So for a while after anything has
	// happened the relay looks often, with pauses of a quarter of the time since.
	eagerFor                    = 2 * time.Second
	shortestPause, longestPause = time.Millisecond, 50 * time.Millisecond

	// roundTimeout ends a round whose connection has gone silent.
	roundTimeout = time.Minute
	// cleanInterval also passes before the first cleaning, so that the duplicates
	// which a long stop has left are still recognised.
	cleanInterval = 10 * time.Minute
)

func newRelayer(s *store, o Options) *relayer {
	r := &relayer{store: s, options: o, name: rand.Text(), flights: newFlights(), woken: make(chan struct{}, 1), periodic: map[string]*periodic{}}
	r.delivering, r.unclaimed.logged = make(chan struct{}, 1), map[string]bool{}
	r.alive, r.abort = context.WithCancel(context.Background())
	r.running, r.stop = context.WithCancel(r.alive)
	return r
}

func (r *relayer) start() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.stopped == nil && r.running.Err() == nil {
		r.stopped = make(chan struct{})
		if subscribed, private := r.bus.Subscribed(); len(subscribed) == 0 && !private {
			r.passAt = time.Now().Add(settleTime) // the program may be about to subscribe
		}
		go r.run(r.stopped)
	}
}

// remindToStart logs once, a little after the first publish, if the relay is not running then.
func (r *relayer) remindToStart() {
	const patience = 10 * time.Second
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.stopped != nil || r.reminder != nil || r.running.Err() != nil {
		return
	}
	r.reminder = time.AfterFunc(patience, func() {
		r.mu.Lock()
		idle := r.stopped == nil
		r.mu.Unlock()
		if idle {
			r.options.Logger.Warn("outbox: Start has not been called, so events wait in the database unless another process runs a relay")
		}
	})
}

// Stop implements [relay.Outbox]. It gives up the leases, so that no other relay has to wait.
func (r *relayer) Stop(ctx context.Context) error {
	defer r.abort()
	defer context.AfterFunc(ctx, r.abort)()
	r.mu.Lock()
	r.stop()
	if r.reminder != nil {
		r.reminder.Stop()
	}
	stopped := r.stopped
	r.mu.Unlock()
	if stopped == nil {
		return nil
	}
	select {
	case <-stopped:
	case <-ctx.Done(): // not every driver can be interrupted
	}
	err := r.flights.save(ctx, r.store)
	if err == nil {
		_, err = r.store.exec(ctx, r.store.db, `UPDATE {queues} SET holder = '', renewals = renewals + 1 WHERE holder = ?`, r.name)
	}
	if err != nil {
		return fmt.Errorf("outbox: cannot store what is done, so some events may come again: %w", err)
	}
	return nil
}

func (r *relayer) wake() {
	select {
	case r.woken <- struct{}{}:
	default:
	}
}

func (r *relayer) beginDelivering(ctx context.Context) error {
	select {
	case r.delivering <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (r *relayer) endDelivering() { <-r.delivering }

// lookAgainBy brings the next round forward to t, unless that is zero.
func (r *relayer) lookAgainBy(t time.Time) {
	if !t.IsZero() && (r.nextRound.IsZero() || t.Before(r.nextRound)) {
		r.nextRound = t
	}
}

func (r *relayer) worked(q *queue, more bool) {
	q.workedAt = time.Now()
	r.activeAt = q.workedAt
	if more {
		r.lookAgainBy(q.workedAt)
	}
}

func (r *relayer) run(stopped chan<- struct{}) {
	defer close(stopped)
	r.cleanAt = time.Now().Add(min(cleanInterval, r.options.Retention))
	var backoff time.Duration
	for r.running.Err() == nil {
		r.nextRound = time.Time{}
		began := time.Now()
		ctx, cancel := context.WithTimeout(r.alive, roundTimeout)
		err := r.round(ctx)
		cancel()
		r.report(err)
		if err == nil {
			backoff = 0
			r.pause(time.Since(began))
			continue
		}
		backoff = min(max(2*backoff, 10*time.Millisecond), time.Second)
		r.sleep(backoff, nil)
	}
}

// pause follows a round that took that long. Unless there is a backlog, it is at
// least twice as long even if the relay is woken. So rows gather into batches, and
// the database has most of its time for the application.
func (r *relayer) pause(took time.Duration) {
	gather := min(max(2*took, shortestPause), longestPause)
	if !r.nextRound.IsZero() {
		gather = min(gather, time.Until(r.nextRound))
	}
	if gather <= 0 && r.store.dialect == SQLite {
		gather = took // its other writers do not queue, but try again now and then
		if r.bus.Durable() {
			gather = min(gather, longestPause) // a longer round has waited for the broker, with no lock
		}
	}
	wait := r.options.PollInterval
	if idle := time.Since(r.activeAt); idle < eagerFor {
		wait = min(wait, idle/4, longestPause)
	}
	r.lookAgainBy(time.Now().Add(wait))
	r.sleep(gather, nil)
	if r.sleep(time.Until(r.nextRound), r.woken) {
		r.activeAt = time.Now()
	}
}

// sleep reports whether it was woken.
func (r *relayer) sleep(d time.Duration, woken <-chan struct{}) bool {
	select {
	case <-woken:
		return true
	default:
	}
	if d <= 0 { // as in clock.Sleep
		return false
	}
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-woken:
		return true
	case <-timer.C:
	case <-r.running.Done():
	}
	return false
}

// report logs a failure twice a minute while it lasts, and then its end.
func (r *relayer) report(err error) {
	switch {
	case r.running.Err() != nil:
	case err != nil && time.Since(r.warnedAt) >= 30*time.Second:
		r.warnedAt = time.Now()
		r.options.Logger.Warn("outbox: the relay has failed; trying again", "error", err)
	case err == nil && !r.warnedAt.IsZero():
		r.warnedAt = time.Time{}
		r.options.Logger.Info("outbox: the relay works again")
	}
}

// round does one batch of each kind of work. One that fails does not keep the others from being done.
func (r *relayer) round(ctx context.Context) error {
	saveErr := r.flights.save(ctx, r.store)
	if !r.bus.Draining() {
		r.publishPeriodic(ctx)
	}
	due, err := r.survey(ctx)
	if err != nil {
		return errors.Join(saveErr, err)
	}
	if r.queues[""] == nil {
		return errors.New("the table of queues has lost its row with no name; the SQL from Schema puts it back")
	}
	failures := []error{saveErr}
	subscribed, _ := r.bus.Subscribed()
	if !r.bus.Draining() {
		failures = append(failures, r.passEvents(ctx, due), r.clean(ctx, subscribed))
	}
	for name, q := range r.queues {
		if name != "" {
			failures = append(failures, r.deliver(ctx, q, subscribed[name]))
		}
	}
	for name, patterns := range subscribed {
		if r.queues[name] == nil && !r.bus.Durable() { // another process has deleted it
			failures = append(failures, r.DeclareGroup(ctx, name, patterns))
		}
	}
	return errors.Join(failures...)
}

// passEvents passes on what has been committed, and what is due.
func (r *relayer) passEvents(ctx context.Context, due time.Time) (err error) {
	q, now := r.queues[""], time.Now()
	if due.After(now) {
		r.lookAgainBy(due)
	} else if !due.IsZero() {
		var found bool
		if found, err = r.store.publishDue(ctx, now); found {
			r.worked(q, true)
		}
	}
	switch {
	case now.Before(r.passAt):
		r.lookAgainBy(r.passAt)
		return err
	case r.bus.Wiring():
		r.lookAgainBy(now.Add(longestPause))
		return err
	case r.bus.Durable():
		return errors.Join(err, r.publish(ctx, q))
	}
	if failure := r.resolveDoubt(ctx); failure != nil {
		return errors.Join(err, failure)
	}
	return errors.Join(err, r.fanOut(ctx, q))
}

// clean deletes old entries of the inbox and old unclaimed events, and logs the groups that nobody serves.
func (r *relayer) clean(ctx context.Context, subscribed map[string][]string) error {
	now := time.Now()
	if now.Before(r.cleanAt) {
		r.lookAgainBy(r.cleanAt)
		return nil
	}
	found, err := r.store.cleanInbox(ctx, now.Add(-r.options.Retention))
	if !found && err == nil {
		found, err = r.cleanUnclaimed(ctx, now.Add(-r.options.Retention))
	}
	if found {
		r.lookAgainBy(now)
		return err
	}
	r.unclaimed.searched = false // in case a group has gone and come again unseen
	r.cleanAt = now.Add(min(cleanInterval, r.options.Retention))
	for name, q := range r.queues {
		if name != "" && q.newest > 0 && subscribed[name] == nil && now.Sub(q.seenSince) >= cleanInterval {
			r.options.Logger.Warn("outbox: a group has events and no member; if it is no longer used, the bus's DeleteGroup removes it", "group", name)
		}
	}
	return err
}
