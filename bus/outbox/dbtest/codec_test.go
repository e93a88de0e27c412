package dbtest

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"reflect"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren/bus"
	"github.com/warren/warren/bus/outbox"
)

// hexadecimal is a codec for int whose output is neither JSON nor UTF-8.
type hexadecimal struct{}

func (hexadecimal) ContentType() string { return "application/x-hexadecimal" }

func (hexadecimal) Check(reflect.Type) error { return nil }

func (hexadecimal) Marshal(value any) ([]byte, error) {
	return fmt.Appendf([]byte{0xff}, "%x", *value.(*int)), nil
}

func (hexadecimal) Unmarshal(body []byte, value any) error {
	_, err := fmt.Sscanf(string(body[1:]), "%x", value)
	return err
}

func TestATopicsCodecAndMiddlewareServeEveryWayThroughTheOutbox(t *testing.T) {
	contract(t, func(w *world) {
		var published, handled list[string]
		record := func(bodies *list[string]) []bus.Middleware {
			return []bus.Middleware{func(ctx context.Context, e *bus.Event, next bus.Step) error {
				bodies.add(string(e.Body))
				return next(ctx, e)
			}}
		}
		p := w.newProcessWith(bus.Options{Topics: []bus.TopicOptions{{
			Pattern: string(numbers), Codec: hexadecimal{}, PublishMiddleware: record(&published), HandleMiddleware: record(&handled),
		}}})
		var got list[int]
		_, err := p.events.Subscribe("group", nil, others.Handler(got.handle),
			numbers.Handler(outbox.Once(p.box, func(ctx context.Context, _ *sql.Tx, n int) error {
				if n == 10 && len(handled.all()) == 1 {
					return bus.Permanent(errBoom)
				}
				return got.handle(ctx, n)
			})))
		require.NoError(w, err)
		p.box.Start()
		ctx := w.Context()
		w.commit(func(tx *sql.Tx) error {
			return errors.Join(
				outbox.Publish(ctx, p.box, tx, numbers, 10),
				outbox.Publish(ctx, p.box, tx, others, 11),
				outbox.Publish(ctx, p.box, tx, numbers, 12),
				outbox.Schedule(ctx, p.box, tx, numbers, "soon", time.Now(), 13),
			)
		})
		w.expect(&got, 11, 12, 13)
		replayed, err := p.events.Replay(ctx, "group", nil)
		require.NoError(w, err)
		require.Equal(w, 1, replayed)
		w.expect(&got, 11, 12, 13, 10)
		assert.Equal(w, []string{"\xffa", "\xffc", "\xffd"}, published.all())
		assert.Equal(w, []string{"\xffa", "\xffc", "\xffd", "\xffa"}, handled.all())

		require.NoError(w, outbox.Repeat(ctx, p.box, numbers, outbox.Every(time.Second), func(time.Time) int { return 14 }))
		w.await("the periodic event", func() bool { return len(got.all()) > 4 })
		assert.Equal(w, 14, got.all()[4])
		assert.Equal(w, "\xffe", handled.all()[4])
	})
}
