package warren_test

import (
	"math"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

func TestPropertiesArriveUnchangedAndNoneIsAdded(t *testing.T) {
	q := newWorkbench(t).queue("q")
	for _, m := range []warren.Message{
		{Body: []byte{}},
		{
			Body: []byte("body"), Headers: warren.Table{"k": "v"}, ContentType: "text/plain", ContentEncoding: "gzip",
			DeliveryMode: warren.Persistent, Priority: 200, CorrelationID: "correlation", ReplyTo: "reply", Expiration: time.Hour,
			MessageID: "id", Timestamp: time.Unix(1_700_000_000, 0), Type: "type", UserID: "user", AppID: "app",
		},
		{Body: []byte{0}, Timestamp: time.Unix(0, 0)},
	} {
		require.NoError(t, q.Publish(t.Context(), m))
		assert.Equal(t, m, get(t, q).Message())
	}
}

func TestExpirationRoundsUpAndZeroDiffersFromNone(t *testing.T) {
	w := newWorkbench(t)
	q := w.queue("q")
	c := w.consume(q, 0)
	for given, want := range map[time.Duration]time.Duration{0: 0, 1: time.Millisecond, warren.Immediately: warren.Immediately} {
		require.NoError(t, q.Publish(t.Context(), warren.Message{Expiration: given}))
		assert.Equal(t, want, (<-c.Deliveries()).Message().Expiration)
	}
}

func TestHeaderValuesAreNormalisedOnTheWayIn(t *testing.T) {
	type (
		label   string
		table   map[string]any
		decimal struct {
			Scale uint8
			Value int32
		}
	)
	q := newWorkbench(t).queue("q")
	for _, c := range []struct{ given, want any }{
		{nil, nil}, {int8(-1), int8(-1)}, {uint32(1), uint32(1)}, {float32(1.5), float32(1.5)}, {[]byte("b"), []byte("b")},
		{1, int64(1)}, {uint(1), int64(1)}, {uint64(math.MaxInt64), int64(math.MaxInt64)},
		{label("a"), "a"},
		{time.Unix(5, 999_999_999).UTC(), time.Unix(5, 0)},
		{decimal{2, -314}, warren.Decimal{Scale: 2, Value: -314}},
		{[]string{"a"}, []any{"a"}}, {[]string(nil), []any{}}, {[2]int{1, 2}, []any{int64(1), int64(2)}},
		{table{"in": []table{{}}}, warren.Table{"in": []any{warren.Table{}}}},
		{map[label]int{"a": 1}, warren.Table{"a": int64(1)}},
	} {
		require.NoError(t, q.Publish(t.Context(), warren.Message{Headers: warren.Table{"k": c.given}}))
		d := get(t, q)
		assert.Equal(t, warren.Table{"k": c.want}, d.Headers())
		value, found := d.Header("k")
		assert.True(t, found)
		assert.Equal(t, c.want, value)
		_, found = d.Header("absent")
		assert.False(t, found)
	}
}

func TestNeitherPublisherNorConsumerCanChangeAMessage(t *testing.T) {
	w := newWorkbench(t)
	x := w.exchange("x", warren.Fanout)
	mine, yours := w.bound("mine", x, ""), w.bound("yours", x, "")
	original := func() warren.Message {
		return warren.Message{Body: []byte("body"), Headers: warren.Table{"list": []any{[]byte("raw")}}}
	}
	scribble := func(m warren.Message) {
		clear(m.Body)
		clear(m.Headers["list"].([]any)[0].([]byte))
		clear(m.Headers)
	}
	sent := original()
	require.NoError(t, x.Publish(t.Context(), "", sent))
	scribble(sent)
	d := get(t, mine)
	scribble(d.Message())
	scribble(warren.Message{Body: d.Body(), Headers: d.Headers()})
	require.NoError(t, d.Nack())
	assert.Equal(t, original(), get(t, mine).Message())
	assert.Equal(t, original(), get(t, yours).Message())
}

func TestAnIllegalMessageIsRefusedWithItsCause(t *testing.T) {
	q := newWorkbench(t).queue("q")
	header := func(value any) warren.Message { return warren.Message{Headers: warren.Table{"k": value}} }
	table, list, long := warren.Table{}, []any{nil}, strings.Repeat("n", 256)
	table["self"], list[0] = table, list
	for _, c := range []struct {
		message warren.Message
		cause   string
	}{
		{header(struct{}{}), `"k"`},
		{header(new(int)), "*int"},
		{header(map[int]int{}), "map[int]int"},
		{header([]any{func() {}}), "func()"},
		{header(time.Second), "time.Duration"},
		{header(uint64(math.MaxUint64)), "int64"},
		{header(table), "contains itself"},
		{header(list), "contains itself"},
		{header(make([]byte, 1<<17)), "131052"},
		{warren.Message{Headers: warren.Table{"k": make([]byte, 131_000)}, AppID: long[1:]}, "131052"},
		{warren.Message{Headers: warren.Table{long: 1}}, "255"},
		{warren.Message{Headers: warren.Table{"CC": "q"}}, `"CC"`},
		{warren.Message{Headers: warren.Table{"BCC": "q"}}, `"BCC"`},
		{warren.Message{ContentType: long, Headers: warren.Table{"k": 1}}, "ContentType"},
		{warren.Message{MessageID: long}, "MessageID"},
		{warren.Message{Expiration: -1}, "Expiration"},
		{warren.Message{Expiration: math.MaxInt64}, "expiration"},
		{warren.Message{Delay: time.Second}, "Delay"},
		{warren.Message{Delay: -1}, "Delay"},
	} {
		assertFails(t, q.Publish(t.Context(), c.message), warren.ErrInvalid, c.cause)
	}
	assert.Zero(t, q.Stats())
}

func TestTheBodyLimitIsExactAndComesBeforeRouting(t *testing.T) {
	for option, limit := range map[int]int{0: 16 << 20, 10: 10} {
		b := openBroker(t, warren.Options{MaxBodySize: option})
		q, body := must(b.DeclareQueue("q", nil)), make([]byte, limit+1)
		require.NoError(t, q.Publish(t.Context(), warren.Message{Body: body[:limit]}))
		assert.Equal(t, limit, len(get(t, q).BodyString()))
		err := must(b.Exchange("")).Publish(t.Context(), "nobody", warren.Message{Body: body})
		assertFails(t, err, warren.ErrInvalid, strconv.Itoa(limit))
	}
}

func TestTheZeroDeliveryIsEmptyAndCannotBeSettled(t *testing.T) {
	var d warren.Delivery
	assert.Equal(t, warren.Message{Body: []byte{}}, d.Message())
	for _, value := range []any{d.Body(), d.Headers(), d.Exchange(), d.RoutingKey(), d.Redelivered(), d.Deaths(), d.Tag()} {
		assert.Empty(t, value)
	}
	for _, err := range []error{d.Ack(), d.Nack(), d.Reject()} {
		assertFails(t, err, warren.ErrInvalid, "Delivery")
	}
}
