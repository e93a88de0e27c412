package soak

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"

	"github.com/warren/warren"
	"github.com/warren/warren/bus"
	"github.com/warren/warren/bus/rabbitmq"
)

// Each of these is bound to amq.topic by its name. What is rejected there waits
// in "wait", and then goes to "plain".
var queues = []string{"plain", "durable", "quorum", "priority"}

func (w *world) declare() {
	for name, o := range map[string]warren.QueueOptions{
		"plain": {}, "durable": {Durable: true}, "quorum": {Durable: true, Type: warren.Quorum}, "priority": {MaxPriority: 5},
		"wait": {MessageTTL: 5 * time.Millisecond, DeadLetterRoutingKey: "plain"},
	} {
		if o.DeadLetterExchange = "amq.topic"; name != "wait" {
			o.DeadLetterRoutingKey = "wait"
		}
		must(must(w.broker.DeclareQueue(name, &o)).Bind(must(w.broker.Exchange("amq.topic")), name, nil))
	}
	w.stream = must(w.broker.DeclareQueue("stream", &warren.QueueOptions{Durable: true, Type: warren.Stream, MaxAge: time.Second, MaxLengthBytes: memoryLimit / 32}))
	must(w.stream.Bind(must(w.broker.Exchange("amq.topic")), "durable", nil))
}

func pick(r *rand.Rand) string { return queues[r.IntN(len(queues))] }

func pause(r *rand.Rand, most time.Duration) { time.Sleep(time.Duration(r.Int64N(int64(most)))) }

func (w *world) message(r *rand.Rand) warren.Message {
	id := w.issue()
	return warren.Message{MessageID: id, Body: []byte(bodyOf(id, r.IntN(1<<r.IntN(14)))), Priority: uint8(r.IntN(8)), DeliveryMode: uint8(r.IntN(3))}
}

func (w *world) handled(id, body string) {
	assert.True(w, body == bodyOf(id, len(body)), "the body of message %s", id)
	w.settled(id)
}

func (w *world) publish(ctx context.Context, r *rand.Rand) {
	m := w.message(r)
	err := must(w.broker.Exchange("amq.topic")).Publish(ctx, pick(r), m)
	assert.True(w, err == nil || errors.Is(err, warren.ErrMemoryLimit), err)
	w.published("Go", m.MessageID, err == nil)
}

func (w *world) publishBatch(ctx context.Context, r *rand.Rand) {
	messages := make([]warren.Message, r.IntN(100))
	for i := range messages {
		messages[i] = w.message(r)
	}
	n, err := must(w.broker.Exchange("amq.topic")).PublishBatch(ctx, pick(r), messages)
	assert.True(w, err == nil || errors.Is(err, warren.ErrMemoryLimit), err)
	for i, m := range messages {
		w.published("batch", m.MessageID, i < n)
	}
}

func (w *world) commit(ctx context.Context, r *rand.Rand) {
	connection := must(w.broker.Connect(nil))
	defer connection.Close()
	m := w.message(r)
	ch, err := connection.Channel(nil)
	if err == nil {
		err = ch.Transact()
	}
	if err == nil {
		_, err = ch.Publish(ctx, "amq.topic", pick(r), m)
	}
	w.published("transaction", m.MessageID, err == nil && ch.Commit(ctx) == nil)
	pause(r, time.Millisecond)
}

// overAMQP ignores errors, since a connection may be cut at any time.
func (w *world) overAMQP(work func(*amqp.Channel)) {
	connection, err := amqp.Dial(w.amqp)
	if err != nil {
		return
	}
	defer func() { _ = connection.CloseDeadline(time.Now()) }() // without a goodbye
	if ch, err := connection.Channel(); err == nil {
		work(ch)
	}
}

func (w *world) publishOverAMQP(ctx context.Context, r *rand.Rand) {
	w.overAMQP(func(ch *amqp.Channel) {
		for err := ch.Confirm(false); err == nil && ctx.Err() == nil; {
			confirms := map[string]*amqp.DeferredConfirmation{}
			for range r.IntN(500) {
				m := w.message(r)
				confirms[m.MessageID], err = ch.PublishWithDeferredConfirm("amq.topic", pick(r), false, false, amqp.Publishing{
					MessageId: m.MessageID, Body: m.Body, Priority: m.Priority, DeliveryMode: m.DeliveryMode,
				})
			}
			for id, confirm := range confirms {
				w.published("AMQP", id, confirm != nil && confirm.Wait())
			}
		}
	})
}

func (w *world) request(method, path, body string) (status int) {
	response := must(http.DefaultClient.Do(must(http.NewRequest(method, w.http+path, strings.NewReader(body)))))
	defer response.Body.Close()
	must(io.Copy(io.Discard, response.Body))
	return response.StatusCode
}

func (w *world) publishOverHTTP(_ context.Context, r *rand.Rand) {
	id := w.issue()
	w.published("HTTP", id, http.StatusOK == w.request("POST", "/api/exchanges/%2F/amq.topic/publish",
		fmt.Sprintf(`{"routing_key": %q, "properties": {"message_id": %q}, "payload": "", "payload_encoding": "string"}`, pick(r), id)))
	pause(r, 5*time.Millisecond)
}

// handle consumes for a moment, and leaves with messages in hand.
func (w *world) handle(ctx context.Context, r *rand.Rand) {
	ctx, cancel := context.WithTimeout(ctx, time.Duration(r.IntN(30))*time.Millisecond)
	defer cancel()
	err := must(w.broker.Queue(pick(r))).Handle(ctx, func(_ context.Context, d warren.Delivery) error {
		switch r.IntN(20) {
		case 0:
			return d.Nack()
		case 1:
			return d.Reject()
		}
		w.handled(d.Message().MessageID, d.BodyString())
		return nil
	}, &warren.ConsumeOptions{Prefetch: 1 << r.IntN(11)})
	assert.ErrorIs(w, err, ctx.Err())
}

func (w *world) handleBatches(ctx context.Context, r *rand.Rand) {
	ctx, cancel := context.WithTimeout(ctx, time.Duration(r.IntN(30))*time.Millisecond)
	defer cancel()
	err := must(w.broker.Queue(pick(r))).HandleBatch(ctx, func(_ context.Context, batch []warren.Delivery) error {
		w.note("a batch handled")
		for _, d := range batch {
			if r.IntN(20) == 0 {
				assert.NoError(w, d.Reject())
			} else {
				w.handled(d.Message().MessageID, d.BodyString())
			}
		}
		return nil
	}, &warren.BatchOptions{Size: 1 << r.IntN(8), Wait: time.Millisecond})
	assert.ErrorIs(w, err, ctx.Err())
}

// readStream follows a stream that has a copy of what goes to "durable".
func (w *world) readStream(ctx context.Context, r *rand.Rand) {
	ctx, cancel := context.WithTimeout(ctx, time.Duration(r.IntN(30))*time.Millisecond)
	defer cancel()
	last := int64(-1)
	err := w.stream.Handle(ctx, func(_ context.Context, d warren.Delivery) error {
		offset, _ := d.Offset()
		assert.Greater(w, offset, last)
		last = offset
		w.note("a stream read")
		return nil
	}, &warren.ConsumeOptions{Start: warren.FromFirst(), Prefetch: 1 << r.IntN(6)})
	assert.ErrorIs(w, err, ctx.Err())
}

func (w *world) consumeOverAMQP(ctx context.Context, r *rand.Rand) {
	w.overAMQP(func(ch *amqp.Channel) {
		ctx, cancel := context.WithTimeout(ctx, time.Duration(r.IntN(200))*time.Millisecond)
		defer cancel()
		_ = ch.Qos(1<<r.IntN(9), 0, false)
		deliveries, err := ch.ConsumeWithContext(ctx, pick(r), "", false, false, false, false, nil)
		if err != nil {
			return
		}
		for d := range deliveries {
			if r.IntN(10) == 0 {
				_ = d.Nack(false, r.IntN(2) == 0)
			} else {
				w.handled(d.MessageId, string(d.Body))
				_ = d.Ack(false)
			}
		}
	})
}

// churn takes copies of everything into a queue that it then deletes.
func (w *world) churn(_ context.Context, r *rand.Rand) {
	x := must(w.broker.DeclareExchange("churn", warren.Fanout, &warren.ExchangeOptions{AutoDelete: true}))
	q := must(w.broker.DeclareQueue(fmt.Sprint("churn", r.Int()), &warren.QueueOptions{Durable: r.IntN(2) == 0}))
	must(x.Bind(must(w.broker.Exchange("amq.topic")), "#", nil))
	must(q.Bind(x, "", nil))
	assert.NoError(w, must(w.broker.VirtualHost("/")).SetPolicy(warren.Policy{
		Name: "churn", Pattern: "^churn", Definition: warren.Table{"max-length": r.IntN(100)},
	}))
	pause(r, 20*time.Millisecond)
	must(q.Delete(nil))
}

func (w *world) cut(_ context.Context, r *rand.Rand) {
	pause(r, 300*time.Millisecond)
	if all := w.broker.Connections(); len(all) > 0 {
		all[r.IntN(len(all))].Close()
	}
}

func (w *world) look(_ context.Context, r *rand.Rand) {
	for _, path := range []string{"/metrics", "/api/overview", "/api/queues", "/api/channels", "/api/definitions", "/api/warren/peek/%2F/plain"} {
		assert.Equal(w, http.StatusOK, w.request("GET", path, ""), path)
		pause(r, 100*time.Millisecond)
	}
}

const event = bus.Topic[string]("soak")

// openBuses returns two, whose handlers fail at first for one event in ten.
func (w *world) openBuses() (embedded, remote *bus.Bus) {
	must(w.broker.DeclareVirtualHost("remote", nil))
	assert.NoError(w, w.broker.SetPermissions(warren.Permissions{User: "guest", VirtualHost: "remote", Configure: ".*", Write: ".*", Read: ".*"}))
	open := func(transport bus.Transport) *bus.Bus {
		events := must(bus.Open(&bus.Options{Transport: transport, Logger: quiet}))
		w.Cleanup(func() { must(events.Shutdown(context.Background())) })
		must(event.Subscribe(events, "soak", func(ctx context.Context, id string) error {
			if e, _ := bus.EventFrom(ctx); e.Attempt == 1 && strings.HasSuffix(id, "0") {
				return errors.New("not yet")
			}
			w.settled(id)
			return nil
		}, &bus.SubscribeOptions{MaxWorkers: 4, Backoff: time.Millisecond}))
		return events
	}
	return open(bus.Embedded(w.broker)), open(rabbitmq.New(w.amqp+"/remote", nil))
}

func (w *world) emit(by string, events *bus.Bus) actor {
	return func(ctx context.Context, _ *rand.Rand) {
		id := w.issue()
		w.published(by, id, event.Publish(ctx, events, id) == nil)
	}
}
