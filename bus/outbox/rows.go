package outbox

import (
	"context"
	"database/sql"
	"net/url"
	"time"

	"github.com/warren/warren/bus/internal/relay"
)

// row is an event in the table of events or of deliveries.
type row struct {
	seq     int64
	event   relay.Event
	failure *relay.Failure // if it is a parked delivery
}

func numbersOf(rows []row) []int64 {
	numbers := make([]int64, len(rows))
	for i := range rows {
		numbers[i] = rows[i].seq
	}
	return numbers
}

// eventValues are those of eventColumns. Headers are a URL's query, which keeps any bytes.
func eventValues(e relay.Event) []any {
	headers := make(url.Values, len(e.Headers))
	for name, value := range e.Headers {
		headers.Set(name, value)
	}
	return []any{e.Key, e.ID, e.ContentType, headers.Encode(), e.Body, nanoseconds(e.Time)}
}

const (
	// Rows become visible in any order, so events are always read from the start, and
	// deleted once they are passed on. A writer's earlier row is visible by the time that
	// its later one is, and has the lower number.
	selectEvents = `SELECT seq, ` + eventColumns + `, 0, 0, '' FROM {events} ORDER BY seq LIMIT ?`
	// Deliveries become visible in order (see [store.withTurn]), so a cursor misses none.
	selectDeliveries = `SELECT seq, ` + eventColumns + `, parked_at, attempts, failure FROM {deliveries} WHERE queue_id = ? AND seq > ? ORDER BY seq LIMIT ?`
	selectParked     = `SELECT seq, ` + eventColumns + `, parked_at, attempts, failure FROM {deliveries}` + ofGroup + ` AND seq > ? AND parked_at <> 0 ORDER BY seq LIMIT ?`
)

// A batch ends at the first of these.
const (
	batchRows  = 1000
	batchBytes = 8 << 20
)

// batcher reads batches. It starts small and remembers how many rows fitted, since
// a server sends all that were asked for.
type batcher struct{ limit int }

// read runs a query whose last argument is the limit, and reports whether there may be more.
func (b *batcher) read(ctx context.Context, s *store, in session, query string, args ...any) (batch []row, more bool, err error) {
	if b.limit == 0 {
		b.limit = 16
	}
	size := 0
	err = s.each(ctx, in, query, append(args, b.limit), func(rows *sql.Rows) error {
		r, err := scanRow(rows)
		batch = append(batch, r)
		if size += len(r.event.Body); err == nil && size >= batchBytes {
			return errEnough
		}
		return err
	})
	switch {
	case err != nil:
		return nil, false, err
	case size >= batchBytes:
		b.limit = len(batch)
	case len(batch) == b.limit:
		b.limit = min(4*b.limit, batchRows)
	default:
		return batch, false, nil
	}
	return batch, true, nil
}

func scanRow(rows *sql.Rows) (r row, err error) {
	var headers string
	var published, parked int64
	var attempts int
	var failure []byte
	e := &r.event
	if err := rows.Scan(&r.seq, &e.Key, &e.ID, &e.ContentType, &headers, &e.Body, &published, &parked, &attempts, &failure); err != nil {
		return r, err
	}
	e.Time = time.Unix(0, published)
	if parked != 0 {
		r.failure = &relay.Failure{Time: time.Unix(0, parked), Attempts: attempts, Error: string(failure)}
	}
	if headers == "" {
		return r, nil
	}
	values, err := url.ParseQuery(headers)
	e.Headers = make(map[string]string, len(values))
	for name := range values {
		e.Headers[name] = values.Get(name)
	}
	return r, err
}
