package conformance

import (
	"fmt"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTopicPatterns(t *testing.T) {
	const empty = "(empty)"
	keys := strings.Fields(empty + " a A b a.b a..b a.b.c a.z a.z.z a.b.c.z a.z.b a* a# ##")
	taken := map[string]string{
		"":        empty,
		"#":       strings.Join(keys, " "),
		"*":       "a A b a* a# ##",
		"*.#":     strings.Join(keys[1:], " "),
		"a":       "a",
		"a.#":     "a a.b a..b a.b.c a.z a.z.z a.b.c.z a.z.b",
		"#.b":     "b a.b a..b a.z.b",
		"a.*.b":   "a..b a.z.b",
		"a..b":    "a..b",
		"a.b":     "a.b",
		"a.#.z":   "a.z a.z.z a.b.c.z",
		"a.#.*.z": "a.z.z a.b.c.z",
		"a.*.c.#": "a.b.c a.b.c.z",
		"a*":      "a*",
		"a#":      "a#",
		"##":      "##",
	}
	scenario(t, func(t *testing.T, c *client) {
		x, queues := c.exchange("topic", nil), map[string]string{}
		all := c.queue(nil)
		for pattern := range taken {
			queues[pattern] = c.bound(x, pattern, nil)
			c.ok(c.QueueBind(all, pattern, x, false, nil))
		}
		for _, key := range keys {
			c.publish(x, strings.TrimPrefix(key, empty), text(key))
		}
		for pattern, bodies := range taken {
			c.holds(queues[pattern], bodies)
		}
		c.holds(all, taken["#"])
	})
}

func TestHeadersBindings(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		x := c.exchange("headers", nil)
		bind := func(args amqp.Table) string { return c.bound(x, "ignored", args) }
		taken := map[string]string{
			bind(nil):                        "none a ab abx other x",
			bind(amqp.Table{"a": 1, "b": 2}): "ab abx",
			bind(amqp.Table{"a": nil}):       "a ab abx other",
			bind(amqp.Table{"x-match": "all", "a": 1, "x-c": 3}):        "a ab abx",
			bind(amqp.Table{"x-match": "any", "a": 1, "b": 2}):          "a ab abx",
			bind(amqp.Table{"x-match": "any", "b": 2, "x-c": 3}):        "ab abx",
			bind(amqp.Table{"x-match": "all-with-x", "a": 1, "x-c": 3}): "abx",
			bind(amqp.Table{"x-match": "any-with-x", "b": 2, "x-c": 3}): "ab abx x",
		}
		publish := func(body string, headers amqp.Table) {
			c.publish(x, "any", amqp.Publishing{Body: []byte(body), Headers: headers})
		}
		publish("none", nil)
		publish("a", amqp.Table{"a": 1})
		publish("ab", amqp.Table{"a": 1, "b": 2})
		publish("abx", amqp.Table{"a": 1, "b": 2, "x-c": 3})
		publish("other", amqp.Table{"a": 9})
		publish("x", amqp.Table{"x-c": 3})
		for q, bodies := range taken {
			c.holds(q, bodies)
		}
	})
}

func TestUnknownMatchModeIsRefused(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		x, q := c.exchange("headers", nil), c.queue(nil)
		const modes = "; expected all, any, all-with-x, or any-with-x"
		for reason, mode := range map[string]any{
			`value <<"some">>` + modes:                                 "some",
			`value <<"ALL">>` + modes:                                  "ALL",
			"value <<>>" + modes:                                       "",
			"type double (value 2.0); expected longstr":                2.0,
			`type array (value [{longstr,<<"a">>}]); expected longstr`: []any{"a"},
			"type signedint (value 1); expected longstr":               int32(1),
		} {
			c.refuses(406, "Invalid x-match field "+reason, func(c *client) error { return c.QueueBind(q, "", x, false, amqp.Table{"x-match": mode}) })
		}

		owned := c.name()
		c.ok(errorOf(c.QueueDeclare(owned, false, false, true, false, nil)))
		c.stranger().refuses(406, `Invalid x-match field value <<"some">>`+modes, func(c *client) error {
			return c.QueueBind(owned, "", x, false, amqp.Table{"x-match": "some"})
		})
	})
}

func assertAddress(t *testing.T, d amqp.Delivery, exchange, key string) {
	t.Helper()
	assert.Equal(t, [2]string{exchange, key}, [2]string{d.Exchange, d.RoutingKey})
}

func TestExchangeBindingsMatchTheOriginalKeyAndMayLoop(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		front, back := c.exchange("topic", nil), c.exchange("topic", nil)
		c.ok(c.ExchangeBind(back, "a.*", front, false, nil))
		c.ok(c.ExchangeBind(front, "#", back, false, nil))
		c.ok(c.ExchangeBind(back, "#", back, false, nil))
		q := c.bound(back, "*.b", nil)
		for _, key := range []string{"a.a", "b.b", "a.b"} {
			c.publish(front, key, text(key))
		}
		assertAddress(t, c.holds(q, "a.b")[0], front, "a.b")
	})
}

// returned publishes a mandatory message, and reports whether it came back.
func (c *client) returned(exchange, key string, m amqp.Publishing) (amqp.Return, bool) {
	r, returned, acked := c.tryMandatory(exchange, key, m)
	require.True(c.t, acked)
	return r, returned
}

// tryMandatory is returned for a publish that may be nacked.
func (c *client) tryMandatory(exchange, key string, m amqp.Publishing) (r amqp.Return, returned, acked bool) {
	c = c.another()
	returns := c.NotifyReturn(make(chan amqp.Return, 1))
	c.ok(c.Confirm(false))
	confirms := c.NotifyPublish(make(chan amqp.Confirmation, 1))
	c.ok(c.Publish(exchange, key, true, false, m))
	acked = receive(c.t, confirms).Ack
	c.ok(c.Close())
	r, returned = <-returns
	return r, returned, acked
}

func TestAlternateExchangeTakesOnlyWhatIsNotRouted(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		alternate := c.name()
		x := c.exchange("direct", amqp.Table{"alternate-exchange": alternate})
		isReturned := func(key string) bool {
			_, returned := c.returned(x, key, text(key))
			return returned
		}
		assert.True(t, isReturned("missing"))
		c.ok(c.ExchangeDeclare(alternate, "fanout", false, false, false, false, nil))
		assert.True(t, isReturned("unbound"))
		matched, rest := c.bound(x, "a", nil), c.bound(alternate, "", nil)
		assert.False(t, isReturned("a"))
		assert.False(t, isReturned("b"))
		c.holds(matched, "a")
		assertAddress(t, c.holds(rest, "b")[0], x, "b")
	})
}

func TestCCAndBCCAreFurtherKeys(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		to, copied, blind := c.queue(nil), c.queue(nil), c.queue(nil)
		c.publish("", to, amqp.Publishing{Body: []byte("a"), Headers: amqp.Table{"CC": []any{copied, to}, "BCC": []any{blind, copied}}})
		for _, header := range []string{"CC", "BCC"} {
			reason := fmt.Sprintf("invalid message: {unacceptable_type_in_header,%q,longstr}", header)
			c.refusesToPublish(406, reason, "", to, amqp.Publishing{Headers: amqp.Table{header: copied}})
		}
		for _, q := range []string{to, copied, blind} {
			d := c.holds(q, "a")[0]
			assertAddress(t, d, "", to)
			assert.Equal(t, amqp.Table{"CC": []any{copied, to}}, d.Headers)
		}
	})
}

func TestConsistentHashSharesKeysByWeight(t *testing.T) {
	const keys = 500
	scenario(t, func(t *testing.T, c *client) {
		x := c.exchange("x-consistent-hash", nil)
		light, heavy := c.bound(x, "1", nil), c.bound(x, "4", nil)
		for i := range 2 * keys {
			c.publish(x, fmt.Sprint(i%keys), text("a"))
		}
		count, err := c.QueuePurge(heavy, false)
		c.ok(err)
		assert.InDelta(t, 0.8, float64(count)/(2*keys), 0.08)
		c.counts(light, 2*keys-count, 0)
		copies := map[string]int{}
		for range 2*keys - count {
			copies[c.get(light).RoutingKey]++
		}
		assert.Len(t, copies, keys-count/2, "both messages of a key go to one queue")
	})
}

// picks publishes count messages, and returns for each the index of the queue that got it.
func (c *client) picks(queues []string, count int, publish func(i int, m amqp.Publishing)) string {
	picked := []byte(strings.Repeat("-", count))
	for i := range count {
		publish(i, text(string(rune(i))))
	}
	for index, queue := range queues {
		for {
			d, ok, err := c.Get(queue, true)
			c.ok(err)
			if !ok {
				break
			}
			picked[d.Body[0]] = byte('0' + index)
		}
	}
	return string(picked)
}

func (c *client) weighted(exchange string, weights ...string) (queues []string) {
	for _, weight := range weights {
		queues = append(queues, c.bound(exchange, weight, nil))
	}
	return queues
}

func TestConsistentHashPicksTheSameQueueForAKey(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		x := c.exchange("x-consistent-hash", nil)
		queues := c.weighted(x, "1", "3", "2", "400", "300")
		picks := func() string {
			return c.picks(queues, 40, func(i int, m amqp.Publishing) {
				m.Headers = amqp.Table{"CC": []any{"ignored"}}
				c.publish(x, strings.Repeat("k", i), m)
			})
		}
		assert.Equal(t, "3344343333334333443434343333433344333444", picks())

		c.ok(c.QueueUnbind(queues[3], "400", x, nil))
		c.ok(errorOf(c.QueueDelete(queues[4], false, false, false)))
		queues = queues[:4]
		want := "0012122111210121111222200110121101222111"
		assert.Equal(t, want, picks())

		c.ok(c.QueueBind(queues[0], "5", x, false, nil))
		assert.Equal(t, want, picks(), "a second binding adds no buckets")
		c.ok(c.QueueUnbind(queues[0], "5", x, nil))
		assert.Equal(t, "1111221221121212212222211111121112222112", picks(), "but takes them away")
		c.ok(c.QueueBind(queues[0], "1", x, false, nil))
		assert.Equal(t, "1111221221121212212222211111121112222112", picks(), "binding again changes nothing")
		c.ok(c.QueueBind(queues[0], "2", x, false, nil))
		assert.Equal(t, "0010220021001002202200011111121112200012", picks())
	})
}

func TestConsistentHashPicksTheSameQueueForAHeader(t *testing.T) {
	values := []any{
		"", "a", "a longer piece of text", []byte("a"), 0, 7, int8(-7), int16(300), int64(1) << 40, -1, uint8(200),
		true, false, nil, 1.5, float32(-2.25), 0.0, time.Unix(1700000000, 0), amqp.Decimal{Scale: 2, Value: 314},
		amqp.Decimal{Scale: 1, Value: -5}, []any{"a", "b"}, []any{-3}, []any{int64(-1) << 40}, []any{true}, []any{nil},
		[]any{[]any{1, 2.5}}, []any{[]any{}}, []any{time.Unix(1700000000, 0)}, amqp.Table{"k": "v"},
		amqp.Table{"k": amqp.Table{"inner": int16(1)}},
	}
	scenario(t, func(t *testing.T, c *client) {
		x := c.exchange("x-consistent-hash", amqp.Table{"hash-header": "x-tenant"})
		queues := c.weighted(x, strings.Fields("1 1 1 1 1 1 1 1 1 1")...)
		assert.Equal(t, "9616481446908109058349940263311", c.picks(queues, len(values)+1, func(i int, m amqp.Publishing) {
			if i < len(values) {
				m.Headers = amqp.Table{"x-tenant": values[i]}
			}
			c.publish(x, "", m)
		}))
	})
}

func TestConsistentHashPicksTheSameQueueForAProperty(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		for property, want := range map[string]string{
			"message_id":     "03221303312232231232",
			"correlation_id": "00123021323331210100",
			"timestamp":      "01210031331103120113",
		} {
			x := c.exchange("x-consistent-hash", amqp.Table{"hash-property": property})
			assert.Equal(t, want, c.picks(c.weighted(x, "2", "2", "2", "2"), 20, func(i int, m amqp.Publishing) {
				if i > 0 {
					m.MessageId, m.CorrelationId, m.Timestamp = fmt.Sprint("m", i), fmt.Sprint("c", i), time.Unix(int64(i), 0)
				}
				c.publish(x, "", m)
			}), property)
		}
	})
}

func TestLocalRandomSendsEachMessageToOneClassicQueue(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		x := c.exchange("x-local-random", nil)
		_, returned := c.returned(x, "", text("a"))
		assert.True(t, returned)

		queues := []string{c.bound(x, "", nil), c.bound(x, "", nil)}
		for range 60 {
			c.publish(x, "any", text("a"))
		}
		first, err := c.QueuePurge(queues[0], false)
		c.ok(err)
		assert.InDelta(t, 30, first, 29)
		c.counts(queues[1], 60-first, 0)

		replicated, other := c.queue(quorum(nil)), c.exchange("fanout", nil)
		c.refuses(406, "Non empty binding 'k' key not permitted", func(c *client) error { return c.QueueBind(queues[0], "k", x, false, nil) })
		c.refuses(406, "Queue type rabbit_quorum_queue not valid for this exchange type", func(c *client) error {
			return c.QueueBind(replicated, "", x, false, nil)
		})
		c.refuses(406, "Destination not found", func(c *client) error { return c.ExchangeBind(other, "", x, false, nil) })
	})
}

func TestDefaultExchangeRoutesNothingAsAnAlternate(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		_, returned := c.returned(c.exchange("direct", amqp.Table{"alternate-exchange": ""}), c.queue(nil), text("a"))
		assert.True(t, returned)
	})
}
