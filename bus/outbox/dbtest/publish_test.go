package dbtest

import (
	"bytes"
	"context"
	"database/sql"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren/bus"
	"github.com/warren/warren/bus/outbox"
)

func TestAnEventExistsIfAndOnlyIfItsTransactionCommits(t *testing.T) {
	contract(t, func(w *world) {
		p := w.newProcess()
		first, second, private := p.collect("first"), p.collect("second"), p.collect("")
		p.box.Start()
		p.publish(numbers, 1, 2)
		tx := w.begin()
		require.NoError(w, outbox.Publish(w.Context(), p.box, tx, numbers, 3))
		require.NoError(w, tx.Rollback())
		p.publish(others, 4)
		p.publish(numbers, 5)
		for _, got := range []*list[int]{first, second, private} {
			w.expect(got, 1, 2, 5)
		}
		p.awaitNoRows()
		p.shutDown()
		assert.EqualValues(w, 3, p.events.Stats().Published)
		assert.Equal(w, 1, p.backlog().Unclaimed)
	})
}

func TestATransactionThatCommitsLateIsNeitherMissedNorWaitedFor(t *testing.T) {
	contract(t, func(w *world) {
		if w.Dialect == outbox.SQLite {
			w.Skip("SQLite has one writer at a time")
		}
		p := w.newProcess()
		got := p.collect("group")
		p.box.Start()
		late := w.begin()
		require.NoError(w, outbox.Publish(w.Context(), p.box, late, numbers, 100))
		p.publish(numbers, upTo(20)...)
		w.expect(got, upTo(20)...)
		p.awaitNoRows()
		require.NoError(w, late.Commit())
		w.expect(got, append(upTo(20), 100)...)
	})
}

func TestSeveralRelaysKeepAWritersOrderAndSendNothingTwice(t *testing.T) {
	contract(t, func(w *world) {
		var got list[int]
		var processes []*process
		w.options.Lease = time.Minute
		for range 3 {
			p := w.newProcess()
			p.subscribe("group", &bus.SubscribeOptions{Exclusive: true}, got.handle)
			p.box.Start()
			processes = append(processes, p)
		}
		for n := range 90 {
			processes[n%3].publish(numbers, n)
		}
		w.expect(&got, upTo(90)...)
	})
}

func TestAnEventArrivesWholeAndPassesTheMiddlewareOnce(t *testing.T) {
	type traceKey struct{}
	const raw = bus.Topic[[]byte]("räw.'; --?")
	contract(t, func(w *world) {
		p := w.newProcessWith(bus.Options{PublishMiddleware: []bus.Middleware{func(ctx context.Context, e *bus.Event, next bus.Step) error {
			e.Headers["trace"] += ctx.Value(traceKey{}).(string)
			return next(ctx, e)
		}}})
		var got list[bus.Event]
		_, err := raw.Subscribe(p.events, "group ?{events}'", func(ctx context.Context, _ []byte) error {
			e, _ := bus.EventFrom(ctx)
			return got.handle(ctx, e)
		}, nil)
		require.NoError(w, err)
		p.box.Start()
		ctx := context.WithValue(w.Context(), traceKey{}, "abc")
		bodies := [][]byte{{0, 0xff, '\''}, nil, bytes.Repeat([]byte{0xfe}, 1<<20)}
		for _, body := range bodies {
			w.commit(func(tx *sql.Tx) error {
				return outbox.PublishWith(ctx, p.box, tx, raw, body, &bus.PublishOptions{ID: "🐇 ", Headers: map[string]string{"a&b=;": "\x00\xff %", "empty": ""}})
			})
		}
		w.await("the events", func() bool { return len(got.all()) == len(bodies) })
		for i, e := range got.all() {
			assert.Equal(w, string(raw), e.Key)
			assert.Equal(w, "🐇 ", e.ID)
			assert.Equal(w, map[string]string{"a&b=;": "\x00\xff %", "empty": "", "trace": "abc"}, e.Headers)
			assert.True(w, bytes.Equal(bodies[i], e.Body))
		}
	})
}

func TestABadEventIsRefusedAndTheTransactionGoesOn(t *testing.T) {
	onEach(t, func(w *world) {
		p, ctx := w.newProcess(), w.Context()
		got := p.collect("group")
		p.box.Start()
		w.commit(func(tx *sql.Tx) error {
			with := func(o bus.PublishOptions) error { return outbox.PublishWith(ctx, p.box, tx, numbers, 0, &o) }
			for cause, err := range map[string]error{
				"pattern":           outbox.Publish(ctx, p.box, tx, bus.Topic[int]("a.*"), 0),
				"cannot encode":     outbox.Publish(ctx, p.box, tx, bus.Topic[chan int]("a"), nil),
				"16777216 bytes":    outbox.Publish(ctx, p.box, tx, bus.Topic[[]byte]("a"), make([]byte, 16<<20+1)),
				"transaction":       outbox.Publish(ctx, p.box, nil, numbers, 0),
				"control character": with(bus.PublishOptions{ID: "\x00"}),
				"reserved":          with(bus.PublishOptions{Headers: map[string]string{"bus-row": "1"}}),
				"header's name":     with(bus.PublishOptions{Headers: map[string]string{strings.Repeat("h", 256): ""}}),
				"1 to 160 bytes":    outbox.Schedule(ctx, p.box, tx, numbers, "", time.Now(), 0),
			} {
				assert.ErrorIs(w, err, bus.ErrInvalid)
				assert.ErrorContains(w, err, cause)
			}
			return outbox.Publish(ctx, p.box, tx, numbers, 1)
		})
		w.expect(got, 1)
	})
}

func TestALocalCommitDoesNotWaitForThePollInterval(t *testing.T) {
	inVirtualTime(t, func(w *world) {
		w.options.PollInterval = time.Hour
		p := w.newProcess()
		got := p.collect("group")
		p.box.Start()
		time.Sleep(time.Minute)
		tx := w.begin()
		require.NoError(w, outbox.Publish(w.Context(), p.box, tx, numbers, 1))
		time.Sleep(100 * time.Millisecond)
		require.NoError(w, tx.Commit())
		time.Sleep(60 * time.Millisecond)
		assert.Equal(w, []int{1}, got.all())
	})
}
