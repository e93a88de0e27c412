package warren_test

import (
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/warren/warren"
)

// workbench builds topologies in few words, for tests that are about what
// happens in them.
type workbench struct {
	*warren.Broker
	t *testing.T
}

func newWorkbench(t *testing.T) workbench { return workbench{newBroker(t), t} }

// inVirtualTime runs test in a synctest bubble, with a broker made there.
func inVirtualTime(t *testing.T, options warren.Options, test func(*testing.T, workbench)) {
	synctest.Test(t, func(t *testing.T) { test(t, workbench{openBroker(t, options), t}) })
}

// letPass moves virtual time on, and lets all that is then due finish.
func letPass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (w workbench) queue(name string) *warren.Queue { return must(w.DeclareQueue(name, nil)) }

func (w workbench) exchange(name string, kind warren.ExchangeType) *warren.Exchange {
	return must(w.DeclareExchange(name, kind, nil))
}

// bound returns a queue that is bound to x with each of the keys.
func (w workbench) bound(name string, x *warren.Exchange, keys ...string) *warren.Queue {
	q := w.queue(name)
	for _, key := range keys {
		must(q.Bind(x, key, nil))
	}
	return q
}

// withDeadLetters returns the queue "work", and the one that takes its dead
// letters from the exchange "dlx".
func (w workbench) withDeadLetters(options warren.QueueOptions) (work, dead *warren.Queue) {
	options.DeadLetterExchange = "dlx"
	return must(w.DeclareQueue("work", &options)), w.bound("dead", w.exchange("dlx", warren.Fanout), "")
}

// forwarding returns a queue that dead-letters straight to the queue next.
func (w workbench) forwarding(name, next string, options warren.QueueOptions) *warren.Queue {
	options.DeadLetterRoutingKey, options.Args = next, warren.Table{"x-dead-letter-exchange": ""}
	return must(w.DeclareQueue(name, &options))
}

func (w workbench) consume(q *warren.Queue, prefetch int) *warren.Consumer {
	return must(q.Consume(w.t.Context(), &warren.ConsumeOptions{Prefetch: prefetch}))
}

func (w workbench) fill(q *warren.Queue, count int) {
	for i := range count {
		if err := q.Publish(w.t.Context(), text(strconv.Itoa(i))); err != nil {
			w.t.Fatal(err)
		}
	}
}

func (w workbench) discards() map[warren.Reason]uint64 { return w.Snapshot().Discards }

// routedNames returns the sorted names of the queues that a message would reach.
func routedNames(x *warren.Exchange, key string, headers warren.Table) (names []string) {
	for _, q := range x.Route(key, headers) {
		names = append(names, q.Name())
	}
	slices.Sort(names)
	return names
}

// assertFails checks the kind of err, and that its text names the cause.
func assertFails(t *testing.T, err, kind error, mentions ...string) {
	t.Helper()
	if assert.ErrorIs(t, err, kind) {
		for _, mention := range mentions {
			assert.ErrorContains(t, err, mention)
		}
	}
}

func failureOf[T any](_ T, err error) error { return err }
