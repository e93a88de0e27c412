package outbox

import "context"

// A lease that has run out means that a process has died with a group's events in
// hand, and one of them may have killed it. So the bus counts its attempts at the
// first deliveries that follow in their rows, and parks one that keeps killing it.

// mostSuspects bounds what that costs, which is two writes for each. A culprit that
// is further back comes nearer with each start.
const mostSuspects = 256

// Suspects implements [relay.Outbox].
func (r *relayer) Suspects(row int64) bool {
	r.flights.mu.Lock()
	defer r.flights.mu.Unlock()
	return r.flights.rows[row].suspect
}

// Attempts implements [relay.Outbox].
func (r *relayer) Attempts(ctx context.Context, row int64) (attempts int, err error) {
	err = r.store.db.QueryRowContext(ctx, r.store.sql(`SELECT attempts FROM {deliveries} WHERE seq = ? AND parked_at = 0`), row).Scan(&attempts)
	return attempts, err
}

// SetAttempts implements [relay.Outbox].
func (r *relayer) SetAttempts(ctx context.Context, row int64, attempts int) error {
	_, err := r.store.exec(ctx, r.store.db, `UPDATE {deliveries} SET attempts = ? WHERE seq = ? AND parked_at = 0`, attempts, row)
	return err
}
