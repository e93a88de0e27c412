package outbox

import (
	"context"
	"database/sql"
	"fmt"
)

// A parked delivery needs no lease. Each process may have a copy of it in its bus's
// parked queue, and the row decides whether that still counts.

// LoadParked implements [relay.Outbox].
func (r *relayer) LoadParked(ctx context.Context, group string) (gone map[int64]bool, err error) {
	if err := r.beginDelivering(ctx); err != nil {
		return nil, err
	}
	defer r.endDelivering()
	gone = r.flights.parkedRows(group)
	if err := r.flights.save(ctx, r.store); err != nil {
		return nil, fmt.Errorf("outbox: cannot store what is parked: %w", err)
	}
	noWait, cancel := context.WithCancel(ctx) // for memory, since the relay would wait too
	cancel()
	var batches batcher
	for cursor, more := int64(0), true; more; {
		var batch []row
		if batch, more, err = batches.read(ctx, r.store, r.store.db, selectParked, group, cursor); err != nil {
			return nil, fmt.Errorf("outbox: cannot read what is parked: %w", err)
		}
		for _, row := range batch {
			cursor = row.seq
			delete(gone, row.seq)
			if err := r.deliverRow(noWait, row, flight{group: group, parked: true}); err != nil {
				return nil, fmt.Errorf("outbox: %w", err)
			}
		}
	}
	return gone, nil
}

// Unpark implements [relay.Outbox]. A replayed row gets a new number, which is ahead
// of every relay's cursor.
func (r *relayer) Unpark(ctx context.Context, row int64, replay bool) (found bool, err error) {
	if err := r.beginDelivering(ctx); err != nil {
		return false, err
	}
	defer r.endDelivering()
	s := r.store
	err = r.flights.save(ctx, s) // it may have been parked just now
	if err == nil {
		err = s.withTurn(ctx, func(tx *sql.Tx) (err error) {
			const ifParked = ` FROM {deliveries} WHERE seq = ? AND parked_at <> 0`
			if replay {
				_, err = s.exec(ctx, tx, `INSERT INTO {deliveries} (queue_id, `+eventColumns+`) SELECT queue_id, `+eventColumns+ifParked, row)
			}
			if err == nil {
				found, err = s.exec(ctx, tx, `DELETE`+ifParked, row)
			}
			return err
		})
	}
	if err != nil {
		return false, fmt.Errorf("outbox: cannot change a parked event's row: %w", err)
	}
	r.Left(row)
	r.wake()
	return found, nil
}
