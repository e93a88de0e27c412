package conformance

import (
	"fmt"
	"net"
	"regexp"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// client is an amqp091-go connection and one of its channels. Its own methods
// fail the test on an error, and delete what they declare when the test ends.
type client struct {
	*amqp.Channel
	t          *testing.T
	url        string
	connection *amqp.Connection
	socket     net.Conn
	publisher  *amqp.Channel // in confirm mode
}

// scenario is brokers for a test that starts with one client.
func scenario(t *testing.T, run func(t *testing.T, c *client)) {
	brokers(t, func(t *testing.T, url string) { run(t, connect(t, url)) })
}

func connect(t *testing.T, url string) *client {
	c := &client{t: t, url: url}
	var err error
	c.connection, err = amqp.DialConfig(url, amqp.Config{Locale: "en_US", Dial: func(network, address string) (net.Conn, error) {
		c.socket, err = amqp.DefaultDial(patience)(network, address)
		return c.socket, err
	}})
	require.NoError(t, err)
	t.Cleanup(func() { c.connection.Close() })
	c.publisher = c.another().Channel
	c.ok(c.publisher.Confirm(false))
	return c.another()
}

// another returns a client for a new channel of the same connection.
func (c *client) another() *client {
	other := *c
	var err error
	other.Channel, err = c.connection.Channel()
	c.ok(err)
	return &other
}

// stranger returns a client with a connection of its own.
func (c *client) stranger() *client { return connect(c.t, c.url) }

func (c *client) ok(err error) {
	c.t.Helper()
	require.NoError(c.t, err)
}

func errorOf[T any](_ T, err error) error { return err }

// name returns a new name for a queue or an exchange.
func (c *client) name() string {
	name := uniqueName()
	c.t.Cleanup(func() {
		cleaner := c
		if c.connection.IsClosed() {
			cleaner = c.stranger()
		}
		cleaner = cleaner.another()
		c.ok(cleaner.ExchangeDelete(name, false, false))
		c.ok(errorOf(cleaner.QueueDelete(name, false, false, false)))
	})
	return name
}

// declare declares a durable queue, as both types allow.
func (c *client) declare(queue string, args amqp.Table) error {
	return errorOf(c.QueueDeclare(queue, true, false, false, false, args))
}

func (c *client) queue(args amqp.Table) string {
	c.t.Helper()
	name := c.name()
	c.ok(c.declare(name, args))
	return name
}

// filled declares a queue that holds messages with those bodies.
func (c *client) filled(args amqp.Table, bodies string) string {
	c.t.Helper()
	queue := c.queue(args)
	c.fill(queue, bodies)
	return queue
}

func (c *client) exchange(kind string, args amqp.Table) string {
	c.t.Helper()
	name := c.name()
	c.ok(c.ExchangeDeclare(name, kind, false, false, false, false, args))
	return name
}

// bound declares a queue and binds it.
func (c *client) bound(exchange, key string, args amqp.Table) string {
	c.t.Helper()
	queue := c.queue(nil)
	c.ok(c.QueueBind(queue, key, exchange, false, args))
	return queue
}

// withGrave declares a queue, and another that takes its dead letters.
func (c *client) withGrave(args amqp.Table) (queue, grave string) {
	grave = c.queue(nil)
	return c.queue(dyingTo(grave, args)), grave
}

func dyingTo(queue string, args amqp.Table) amqp.Table {
	return merged(amqp.Table{"x-dead-letter-exchange": "", "x-dead-letter-routing-key": queue}, args)
}

func quorum(args amqp.Table) amqp.Table { return merged(amqp.Table{"x-queue-type": "quorum"}, args) }

func merged(into, from amqp.Table) amqp.Table {
	for name, value := range from {
		into[name] = value
	}
	return into
}

func text(body string) amqp.Publishing { return amqp.Publishing{Body: []byte(body)} }

// offer publishes, and reports whether the broker acked.
func (c *client) offer(exchange, key string, m amqp.Publishing) bool {
	c.t.Helper()
	confirmation, err := c.publisher.PublishWithDeferredConfirm(exchange, key, false, false, m)
	c.ok(err)
	receive(c.t, confirmation.Done())
	return confirmation.Acked()
}

func (c *client) publish(exchange, key string, m amqp.Publishing) {
	c.t.Helper()
	require.True(c.t, c.offer(exchange, key, m), "the publish was not acked")
}

// fill publishes a message for each word.
func (c *client) fill(queue, bodies string) {
	c.t.Helper()
	for body := range strings.FieldsSeq(bodies) {
		c.publish("", queue, text(body))
	}
}

func receive[T any](t *testing.T, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(patience):
		t.Fatalf("no %T arrived", value)
	}
	return value
}

// eventually polls until look returns what is wanted.
func eventually[T comparable](t *testing.T, want T, look func() T) {
	t.Helper()
	deadline := time.Now().Add(patience)
	for got := look(); got != want; got = look() {
		require.True(t, time.Now().Before(deadline), "want %v, but it is still %v", want, got)
		time.Sleep(5 * time.Millisecond)
	}
}

func (c *client) inspect(queue string) (amqp.Queue, error) {
	return c.QueueDeclarePassive(queue, false, false, false, false, nil)
}

func (c *client) inspectExchange(exchange string) error {
	return c.ExchangeDeclarePassive(exchange, "", false, false, false, false, nil)
}

// counts waits until a queue has that many ready messages and consumers.
func (c *client) counts(queue string, ready, consumers int) {
	c.t.Helper()
	eventually(c.t, amqp.Queue{Name: queue, Messages: ready, Consumers: consumers}, func() amqp.Queue {
		state, err := c.inspect(queue)
		c.ok(err)
		return state
	})
}

// vanishes waits until a passive declare gives 404.
func (c *client) vanishes(inspect func(*client) error) {
	c.t.Helper()
	eventually(c.t, true, func() bool {
		other := c.another()
		defer other.Close()
		refusal, _ := inspect(other).(*amqp.Error) //nolint:errorlint // the client does not wrap it
		return refusal != nil && refusal.Code == amqp.NotFound
	})
}

func (c *client) queueVanishes(queue string) {
	c.t.Helper()
	c.vanishes(func(c *client) error { return errorOf(c.inspect(queue)) })
}

// get waits for a message, and leaves it unacked.
func (c *client) get(queue string) (d amqp.Delivery) {
	c.t.Helper()
	eventually(c.t, true, func() (found bool) {
		var err error
		d, found, err = c.Get(queue, false)
		c.ok(err)
		return found
	})
	return d
}

// holds waits until a queue has just those bodies, and takes them. A star after
// a body says that it is redelivered.
func (c *client) holds(queue, bodies string) (all []amqp.Delivery) {
	c.t.Helper()
	c.counts(queue, len(strings.Fields(bodies)), 0)
	for range strings.FieldsSeq(bodies) {
		all = append(all, c.get(queue))
	}
	require.Equal(c.t, bodies, summary(all))
	return all
}

// delivered waits for deliveries, written as for holds.
func (c *client) delivered(from <-chan amqp.Delivery, bodies string) (all []amqp.Delivery) {
	c.t.Helper()
	for range strings.FieldsSeq(bodies) {
		all = append(all, receive(c.t, from))
	}
	require.Equal(c.t, bodies, summary(all))
	return all
}

func summary(all []amqp.Delivery) string {
	words := make([]string, len(all))
	for i, d := range all {
		if words[i] = string(d.Body); d.Redelivered {
			words[i] += "*"
		}
	}
	return strings.Join(words, " ")
}

// consume starts a consumer with the queue's name for its tag.
func (c *client) consume(queue string, prefetch int, args amqp.Table) <-chan amqp.Delivery {
	c.t.Helper()
	c.ok(c.Qos(prefetch, 0, false))
	return c.subscribed(c.Consume(queue, queue, false, false, false, false, args))
}

// subscribed waits until the queue knows of a consumer that the channel has started.
// For a quorum queue, RabbitMQ answers basic.consume before that.
func (c *client) subscribed(deliveries <-chan amqp.Delivery, err error) <-chan amqp.Delivery {
	c.t.Helper()
	c.ok(err)
	c.ok(c.Cancel(barrierTag, false))
	return deliveries
}

var codeNames = map[int]string{
	403: "ACCESS_REFUSED", 404: "NOT_FOUND", 405: "RESOURCE_LOCKED", 406: "PRECONDITION_FAILED",
	506: "RESOURCE_ERROR", 530: "NOT_ALLOWED", 540: "NOT_IMPLEMENTED", 541: "INTERNAL_ERROR",
}

// refuses requires that an action on a new channel closes it or, from code 500
// on, its connection, with just that text.
func (c *client) refuses(code int, reason string, action func(*client) error) {
	c.t.Helper()
	c = c.another()
	closed := c.NotifyClose(make(chan *amqp.Error, 1))
	_ = action(c) // a method with no reply returns before the refusal
	refusal := receive(c.t, closed)
	require.NotNil(c.t, refusal)
	assert.Equal(c.t, code, refusal.Code)
	if reason = codeNames[code] + " - " + reason; len(reason) > 255 {
		reason = reason[:252] + "..."
	}
	assert.Equal(c.t, reason, unwrapped(refusal.Reason))
	assert.Equal(c.t, code >= 500, c.connection.IsClosed(), "whether the connection is closed")
}

var lineBreak = regexp.MustCompile(`\n +`)

// unwrapped joins the lines into which Erlang breaks a long term.
func unwrapped(reason string) string { return lineBreak.ReplaceAllString(reason, "") }

func (c *client) refusesToPublish(code int, reason, exchange, key string, m amqp.Publishing) {
	c.t.Helper()
	c.refuses(code, reason, func(c *client) error { return c.Publish(exchange, key, false, false, m) })
}

func (c *client) refusesToDeclare(code int, reason, queue string, args amqp.Table) {
	c.t.Helper()
	c.refuses(code, reason, func(c *client) error { return c.declare(queue, args) })
}

// theQueue and theExchange name one as a reply text does.
func (c *client) theQueue(name string) string    { return c.resource("queue", name) }
func (c *client) theExchange(name string) string { return c.resource("exchange", name) }

func (c *client) resource(kind, name string) string {
	return fmt.Sprintf("%s '%s' in vhost '%s'", kind, name, c.connection.Config.Vhost)
}

func inequivalent(argument, resource, received, current string) string {
	return fmt.Sprintf("inequivalent arg '%s' for %s: received %s but current is %s", argument, resource, received, current)
}

func (c *client) recover(requeue bool) error {
	return c.Recover(requeue) //nolint:staticcheck // deprecated, but clients still send it
}
