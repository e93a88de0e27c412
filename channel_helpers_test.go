package warren_test

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

// trustedChannel opens a channel on a connection of its own, with no user.
func trustedChannel(b *warren.Broker) *warren.Channel {
	return must(must(b.Connect(nil)).Channel(nil))
}

// channelAndQueue returns a channel of a new broker, and its queue "q" with the bodies in it.
func channelAndQueue(t *testing.T, options *warren.QueueOptions, bodies ...string) (*warren.Broker, *warren.Channel, *warren.Queue) {
	t.Helper()
	b := newBroker(t)
	q := must(b.DeclareQueue("q", options))
	publish(t, q, bodies...)
	return b, trustedChannel(b), q
}

// pollOutbox empties the outbox, without waiting.
func pollOutbox(t *testing.T, ch *warren.Channel) (notices []warren.Notice) {
	t.Helper()
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	for {
		var buffer [8]warren.Notice
		count, err := ch.Receive(ended, buffer[:])
		if errors.Is(err, context.Canceled) {
			return notices
		}
		require.NoError(t, err)
		notices = append(notices, buffer[:count]...)
	}
}

// pollDeliveries empties an outbox that holds only deliveries.
func pollDeliveries(t *testing.T, ch *warren.Channel) (deliveries []warren.Delivery) {
	t.Helper()
	for _, n := range pollOutbox(t, ch) {
		require.Equal(t, warren.NoticeDelivered, n.Kind)
		deliveries = append(deliveries, n.Delivery)
	}
	return deliveries
}

// publishOutcome is the part of a notice that tells what became of a publish.
type publishOutcome struct {
	kind     warren.NoticeKind
	sequence uint64
}

func pollOutcomes(t *testing.T, ch *warren.Channel) (outcomes []publishOutcome) {
	t.Helper()
	for _, n := range pollOutbox(t, ch) {
		outcomes = append(outcomes, publishOutcome{n.Kind, n.Sequence})
	}
	return outcomes
}

// sendOn publishes through the default exchange.
func sendOn(t *testing.T, ch *warren.Channel, key string, bodies ...string) {
	t.Helper()
	for _, body := range bodies {
		_, err := ch.Publish(t.Context(), "", key, text(body))
		require.NoError(t, err)
	}
}

// getOn gets a message from "q", unsettled.
func getOn(t *testing.T, ch *warren.Channel) warren.Delivery {
	t.Helper()
	d, _, ok, err := ch.Get("q", false)
	require.NoError(t, err)
	require.True(t, ok)
	return d
}

// starredBodies returns the bodies, with a star after each that is redelivered.
func starredBodies(deliveries []warren.Delivery) []string {
	bodies := bodiesOf(deliveries)
	for i, d := range deliveries {
		if d.Redelivered() {
			bodies[i] += "*"
		}
	}
	return bodies
}

// peekStarred is starredBodies for what is ready in a queue.
func peekStarred(q *warren.Queue) []string { return starredBodies(must(q.Peek(1000))) }

func requireReply(t *testing.T, err error, code int, kind error) {
	t.Helper()
	var refusal *warren.Error
	require.ErrorAs(t, err, &refusal)
	require.Equal(t, code, refusal.Code, refusal.Text)
	require.ErrorIs(t, err, kind)
}

// requireHarmlessRefusal checks the reply, and that the broker is as it was.
func requireHarmlessRefusal(t *testing.T, b *warren.Broker, code int, kind error, request func() error) {
	t.Helper()
	before := b.Snapshot()
	requireReply(t, request(), code, kind)
	require.Equal(t, before, b.Snapshot())
}

func onlyError[T any](_ T, err error) error { return err }

func channelGetError(ch *warren.Channel, queue string) error {
	_, _, _, err := ch.Get(queue, false)
	return err
}

// parkDeadLetters makes "q" dead-letter to a new queue, and returns both.
func parkDeadLetters(b *warren.Broker, options warren.QueueOptions) (q, parked *warren.Queue) {
	parked = must(b.DeclareQueue("parked", nil))
	must(parked.Bind(must(b.Exchange("amq.fanout")), "", nil))
	options.DeadLetterExchange = "amq.fanout"
	return must(b.DeclareQueue("q", &options)), parked
}

// publishPriorities publishes one message for each digit, with that priority and body.
func publishPriorities(t *testing.T, q *warren.Queue, digits string) {
	t.Helper()
	for _, digit := range []byte(digits) {
		require.NoError(t, q.Publish(t.Context(), warren.Message{Body: []byte{digit}, Priority: digit - '0'}))
	}
}
