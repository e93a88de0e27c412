package warren_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

func TestFieldsAndArgsAreOneForm(t *testing.T) {
	w := newWorkbench(t)
	q := must(w.DeclareQueue("q", &warren.QueueOptions{Args: warren.Table{"x-message-ttl": int32(2)}}))
	for _, options := range []*warren.QueueOptions{
		{Args: warren.Table{"x-message-ttl": int64(2), "unknown": true}},
		{MessageTTL: time.Millisecond + 1},
		{MessageTTL: 2 * time.Millisecond, Args: warren.Table{"x-message-ttl": uint8(2)}},
	} {
		assert.Same(t, q, must(w.DeclareQueue("q", options)))
	}
}

func TestQueueArgumentsOfTheWrongTypeOrRangeAreRefused(t *testing.T) {
	w := newWorkbench(t)
	for name, values := range map[string][]any{
		"x-message-ttl": {"1", 1.0, -1, time.Second}, "x-expires": {"1", 0}, "x-max-length": {"1", -1},
		"x-max-priority": {"1", 256}, "x-single-active-consumer": {"true"}, "x-max-length-bytes": {true},
		"x-dead-letter-exchange": {1}, "x-overflow": {"spill"}, "x-queue-type": {"fast", 1},
		"x-dead-letter-routing-key": {"with no exchange"},
	} {
		for _, value := range values {
			assertFails(t, failureOf(w.DeclareQueue("q", &warren.QueueOptions{Args: warren.Table{name: value}})), warren.ErrInvalid, name)
		}
	}
	assert.ErrorIs(t, failureOf(w.Queue("q")), warren.ErrNotFound)
}

func TestBadOptionsAreNamedAndChangeNothing(t *testing.T) {
	w := newWorkbench(t)
	x, q, long := w.exchange("x", warren.Topic), w.queue("q"), strings.Repeat("n", 256)
	queue := func(o warren.QueueOptions) error { return failureOf(w.DeclareQueue("new", &o)) }
	exchange := func(o warren.ExchangeOptions) error { return failureOf(w.DeclareExchange("new", warren.Direct, &o)) }
	consume := func(o warren.ConsumeOptions) error { return failureOf(q.Consume(t.Context(), &o)) }
	before := w.Snapshot()
	for cause, err := range map[string]error{
		"queue name":                  failureOf(w.DeclareQueue(long, nil)),
		"exchange name":               failureOf(w.DeclareExchange(long, warren.Direct, nil)),
		"binding key":                 failureOf(q.Bind(x, long, nil)),
		"routing key":                 x.Publish(t.Context(), long, text("")),
		"consumer tag":                consume(warren.ConsumeOptions{Tag: long}),
		"alternate exchange":          exchange(warren.ExchangeOptions{AlternateExchange: long}),
		"alternate-exchange":          exchange(warren.ExchangeOptions{Args: warren.Table{"alternate-exchange": 1}}),
		"x-dead-letter-exchange":      queue(warren.QueueOptions{DeadLetterExchange: long}),
		"x-dead-letter-routing-key":   queue(warren.QueueOptions{DeadLetterExchange: "x", DeadLetterRoutingKey: long}),
		"unknown exchange type 'odd'": failureOf(w.DeclareExchange("new", "odd", nil)),
		"chan int":                    failureOf(q.Bind(x, "", warren.Table{"k": make(chan int)})),
		"MessageTTL is negative":      queue(warren.QueueOptions{MessageTTL: -1}),
		"Expires is negative":         queue(warren.QueueOptions{Expires: -1}),
		"MaxLength is negative":       queue(warren.QueueOptions{MaxLength: -1}),
		"MaxLengthBytes is negative":  queue(warren.QueueOptions{MaxLengthBytes: -1}),
		"Prefetch is negative":        consume(warren.ConsumeOptions{Prefetch: -1}),
		"MemoryLimit is negative":     failureOf(warren.Open(&warren.Options{MemoryLimit: -1})),
		"PublishTimeout is negative":  failureOf(warren.Open(&warren.Options{PublishTimeout: -1})),
		"MaxBodySize is negative":     failureOf(warren.Open(&warren.Options{MaxBodySize: -1})),
		"says 1, but Args":            queue(warren.QueueOptions{MaxLength: 1, Args: warren.Table{"x-max-length": 2}}),
		"says a, but Args":            exchange(warren.ExchangeOptions{AlternateExchange: "a", Args: warren.Table{"alternate-exchange": []string{"a"}}}),
		"handler":                     q.Handle(t.Context(), nil, nil),
	} {
		assertFails(t, err, warren.ErrInvalid, cause)
	}
	assert.Equal(t, before.VirtualHosts, w.Snapshot().VirtualHosts)
}

func TestNamesAndKeysMayHave255Bytes(t *testing.T) {
	w := newWorkbench(t)
	longest := strings.Repeat("n", 255)
	x := w.exchange(longest, warren.Direct)
	q := w.bound(longest, x, longest)
	require.NoError(t, x.Publish(t.Context(), longest, warren.Message{Type: longest, Headers: warren.Table{longest: nil}}))
	d := get(t, q)
	assert.Equal(t, []string{longest, longest, longest}, []string{d.Exchange(), d.RoutingKey(), d.Message().Type})
}
