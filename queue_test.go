package warren_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

func TestADifferentQueueRedeclareNamesTheField(t *testing.T) {
	w := newWorkbench(t)
	plain := w.queue("plain")
	for name, options := range map[string]*warren.QueueOptions{
		"durable": {Durable: true}, "auto_delete": {AutoDelete: true}, "x-max-length": {MaxLength: 1},
		"x-message-ttl": {MessageTTL: time.Second}, "x-overflow": {Overflow: warren.RejectPublish},
		"x-dead-letter-exchange": {DeadLetterExchange: "dlx"},
	} {
		assertFails(t, failureOf(w.DeclareQueue("plain", options)), warren.ErrConflict, "'"+name+"'", "'plain'")
		must(w.DeclareQueue(name, options))
		assertFails(t, failureOf(w.DeclareQueue(name, nil)), warren.ErrConflict, "arg '"+name+"'")
	}
	assertFails(t, failureOf(w.DeclareQueue("x-max-length", &warren.QueueOptions{MaxLength: 2})), warren.ErrConflict, "'2'", "'1'")
	assert.Same(t, plain, must(w.DeclareQueue("plain", &warren.QueueOptions{Type: warren.Classic})))
}

func TestAServerNamedQueueCanBeLookedUpButNotRedeclared(t *testing.T) {
	w := newWorkbench(t)
	q := w.queue("")
	assert.Regexp(t, `^amq\.gen-[\w-]{22}$`, q.Name())
	assert.NotEqual(t, q.Name(), w.queue("").Name())
	assert.Same(t, q, must(w.Queue(q.Name())))
	assert.ErrorIs(t, failureOf(w.DeclareQueue(q.Name(), nil)), warren.ErrAccessRefused)
}

func TestQueuesAndExchangesAreListedByName(t *testing.T) {
	w := newWorkbench(t)
	b, a, x := w.queue("b"), w.queue("a"), w.exchange("zoo", warren.Direct)
	must(w.queue("c").Delete(nil))
	v := must(w.VirtualHost(warren.DefaultVirtualHost))
	assert.True(t, slices.Equal([]*warren.Queue{a, b}, v.Queues()))
	assert.Same(t, x, v.Exchanges()[len(v.Exchanges())-1])
}

func TestPurgeLeavesUnackedMessages(t *testing.T) {
	w := newWorkbench(t)
	work, dead := w.withDeadLetters(warren.QueueOptions{})
	publish(t, work, "held", "b", "c")
	held := get(t, work)
	assert.Equal(t, 2, must(work.Purge()))
	require.NoError(t, held.Nack())
	assert.Equal(t, []string{"held"}, takeAll(t, work))
	assert.Empty(t, takeAll(t, dead))
	assert.Equal(t, map[warren.Reason]uint64{warren.ReasonPurged: 2}, w.discards())
}

func TestDeletingAQueueEndsItsConsumersUnlessAConditionSparesIt(t *testing.T) {
	w := newWorkbench(t)
	q := w.queue("q")
	c := w.consume(q, 1)
	publish(t, q, "held", "b", "c")
	held := <-c.Deliveries()
	assertFails(t, failureOf(q.Delete(&warren.DeleteOptions{IfEmpty: true})), warren.ErrConflict, "not empty")
	assertFails(t, failureOf(q.Delete(&warren.DeleteOptions{IfUnused: true})), warren.ErrConflict, "in use")

	assert.Equal(t, 2, must(q.Delete(nil)))
	_, open := <-c.Deliveries()
	assert.False(t, open)
	assert.Equal(t, map[warren.Reason]uint64{warren.ReasonQueueDeleted: 3}, w.discards())

	w.queue("q")
	_, _, getError := q.Get()
	for _, err := range []error{
		c.Err(), held.Ack(), getError, q.Publish(t.Context(), text("")), failureOf(q.Purge()), failureOf(q.Delete(nil)),
		failureOf(q.Next(t.Context())), failureOf(q.Consume(t.Context(), nil)), failureOf(q.Bind(must(w.Exchange("amq.topic")), "", nil)),
	} {
		assertFails(t, err, warren.ErrNotFound, "queue 'q'")
	}
}

func TestAnAutoDeleteQueueGoesWithItsLastConsumerButCanStillBeSettled(t *testing.T) {
	w := newWorkbench(t)
	q := must(w.DeclareQueue("q", &warren.QueueOptions{AutoDelete: true}))
	first, last := w.consume(q, 1), w.consume(q, 1)
	require.NoError(t, first.Close())
	publish(t, q, "a")
	require.NoError(t, last.Cancel())
	assert.ErrorIs(t, failureOf(w.Queue("q")), warren.ErrNotFound)
	assert.NoError(t, (<-last.Deliveries()).Ack())
}
