package conformance

import (
	"fmt"
	"strings"
	"testing"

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

func TestDefaultExchangeRoutesNothingAsAnAlternate(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		_, returned := c.returned(c.exchange("direct", amqp.Table{"alternate-exchange": ""}), c.queue(nil), text("a"))
		assert.True(t, returned)
	})
}
