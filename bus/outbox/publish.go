package outbox

import (
	"context"
	"crypto/rand"
	"database/sql"
	"fmt"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/warren/warren/bus"
	"github.com/warren/warren/bus/internal/relay"
)

// Publish writes an event in tx, which must be of the outbox's database. The event
// is published if and only if tx commits. The bus's codec and publish middleware
// run now, so an event that cannot be sent is refused here, with [bus.ErrInvalid].
//
// It does not need the bus's transport, and works after the bus has shut down.
func Publish[T any](ctx context.Context, box *Outbox, tx *sql.Tx, topic bus.Topic[T], value T) error {
	return PublishWith(ctx, box, tx, topic, value, nil)
}

// PublishWith is Publish with options, which may be nil.
func PublishWith[T any](ctx context.Context, box *Outbox, tx *sql.Tx, topic bus.Topic[T], value T, options *bus.PublishOptions) error {
	to := destination{tx: tx}
	if options != nil && options.Delay > 0 {
		to.name, to.due = rand.Text(), time.Now().Add(options.Delay)
	}
	return record(ctx, box, to, topic, value, options)
}

// destination is where an event is written. It reaches [relayer.Record] in the
// context, by way of the bus's middleware.
type destination struct {
	tx   *sql.Tx
	name string // if it is scheduled
	due  time.Time
}

type destinationKey struct{}

func record[T any](ctx context.Context, box *Outbox, to destination, topic bus.Topic[T], value T, options *bus.PublishOptions) error {
	if to.tx == nil {
		return invalid("the transaction is nil")
	}
	return topic.PublishWith(context.WithValue(ctx, destinationKey{}, to), box.recorder, value, options)
}

// Record implements [relay.Outbox].
func (r *relayer) Record(ctx context.Context, e relay.Event) error {
	to, ok := ctx.Value(destinationKey{}).(destination)
	if !ok {
		return invalid("a middleware has replaced the context, which had the transaction")
	}
	err := checkEvent(e)
	if err != nil {
		return err
	}
	if to.name == "" {
		_, err = r.store.exec(ctx, to.tx, `INSERT INTO {events} (`+eventColumns+`) VALUES (?, ?, ?, ?, ?, ?)`, eventValues(e)...)
	} else {
		e.Time = to.due
		err = r.store.schedule(ctx, to.tx, to.name, e)
	}
	if err != nil {
		return fmt.Errorf("outbox: %w", err)
	}
	r.wake()
	r.remindToStart()
	return nil
}

// schedule stores an event that is due at its Time, unless one has that name.
func (s *store) schedule(ctx context.Context, in session, name string, e relay.Event) error {
	_, err := s.exec(ctx, in, `{insert new} INTO {scheduled} (`+eventColumns+`, name) VALUES (?, ?, ?, ?, ?, ?, ?){if new}`, append(eventValues(e), name)...)
	return err
}

// These are what every transport takes by default.
const (
	largestBody        = 16 << 20
	longestShortString = 255
	mostHeaders        = 1000
)

// checkEvent refuses what could not be stored, or would later hold up the relay.
func checkEvent(e relay.Event) error {
	if len(e.Body) > largestBody {
		return invalid("an event may have %d bytes, not %d", largestBody, len(e.Body))
	}
	if len(e.Headers) > mostHeaders {
		return invalid("an event may have %d headers, not %d", mostHeaders, len(e.Headers))
	}
	for name := range e.Headers {
		if len(name) > longestShortString {
			return invalid("a header's name may have %d bytes, not %d", longestShortString, len(name))
		}
	}
	return checkText(e.Key, e.ID, e.ContentType)
}

func checkText(texts ...string) error {
	for _, text := range texts {
		if len(text) > longestShortString || !utf8.ValidString(text) || strings.ContainsFunc(text, unicode.IsControl) {
			return invalid("a topic, ID or content type must be short, and UTF-8 with no control character, unlike %.300q", text)
		}
	}
	return nil
}
