package bus_test

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren/bus"
)

// inBase is a codec for ints.
type inBase int

func (inBase) ContentType() string { return "text/plain" }

func (c inBase) Marshal(value any) ([]byte, error) {
	return strconv.AppendInt(nil, int64(*value.(*int)), int(c)), nil
}

func (c inBase) Unmarshal(body []byte, value any) error {
	n, err := strconv.ParseInt(string(body), int(c), 0)
	*value.(*int) = int(n)
	return err
}

func (inBase) Check(t reflect.Type) error {
	if t != reflect.TypeFor[int]() {
		return errBoom
	}
	return nil
}

func TestATopicAndASubscriptionHaveCodecsAndMiddlewareOfTheirOwn(t *testing.T) {
	contract(t, func(w *world) {
		calls := newInbox[string](w)
		named := func(name string) []bus.Middleware {
			return []bus.Middleware{func(ctx context.Context, e *bus.Event, next bus.Step) error {
				calls.c <- name + " " + string(e.Body)
				return next(ctx, e)
			}}
		}
		b := w.openWith(bus.Options{HandleMiddleware: named("bus"), Topics: []bus.TopicOptions{
			{Pattern: "binary.*", Codec: inBase(2), PublishMiddleware: named("publish"), HandleMiddleware: named("topic")},
			{Pattern: "binary.#", Codec: inBase(3)},
		}})
		got := newInbox[int](w)
		s := w.subscribe(b, "g", &bus.SubscribeOptions{Middleware: named("subscription")}, bus.Topic[int]("#").Handler(got.put))
		require.NoError(w, bus.Topic[int]("binary.a").Publish(w.Context(), b, 5))
		assert.Equal(w, 5, got.next())
		w.publish(b, 5)
		assert.Equal(w, 5, got.next())
		assert.Equal(w, []string{"publish 101", "bus 101", "topic 101", "subscription 101", "bus 5", "subscription 5"}, calls.take(6))
		assert.ErrorIs(w, bus.Topic[string]("binary.a").Publish(w.Context(), b, ""), bus.ErrInvalid)
		s.Close()

		plain := w.open()
		w.subscribe(plain, "hex", &bus.SubscribeOptions{Codec: inBase(16)}, numbers.Handler(got.put))
		w.publish(plain, 10)
		assert.Equal(w, 16, got.next())
	})
}

func TestACodeKeepsItsIdentityThroughCalls(t *testing.T) {
	const outOfStock, declined = bus.Code("out of stock"), bus.Code("declined")
	const order = bus.Method[int, int]("order")
	contract(t, func(w *world) {
		server, client := w.open(), w.open()
		_, err := double.Serve(server, func(_ context.Context, n int) (int, error) {
			if n == 0 {
				return 0, errors.New(string(outOfStock))
			}
			return 0, fmt.Errorf("item %d: %w", n, outOfStock)
		}, nil)
		require.NoError(w, err)
		_, err = order.Serve(server, func(ctx context.Context, n int) (int, error) { return double.Call(ctx, server, n) }, nil)
		require.NoError(w, err)

		_, err = order.Call(w.Context(), client, 7)
		assert.ErrorIs(w, err, outOfStock)
		assert.NotErrorIs(w, err, declined)
		assert.ErrorContains(w, err, "item 7: out of stock")
		_, err = order.Call(w.Context(), client, 0)
		assert.ErrorContains(w, err, "out of stock")
		assert.NotErrorIs(w, err, outOfStock)
	})
}
