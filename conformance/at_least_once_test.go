package conformance

import (
	"fmt"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// keeper is a quorum queue that dead-letters at least once, to a target that does
// not exist yet.
type keeper struct {
	*client
	source, target string
	// retry changes the source's policy. Without that, a broker tries its dead
	// letters again only after three minutes.
	retry func()
}

// keepers runs a scenario on each broker, in a virtual host of its own.
func keepers(t *testing.T, args amqp.Table, run func(t *testing.T, k keeper)) {
	p := newManagementPair(t)
	for i, server := range p.servers {
		t.Run([]string{"warren", "rabbitmq"}[i], func(t *testing.T) {
			k := keeper{client: connect(t, strings.TrimSuffix(server.amqp, "/")+"/"+p.name)}
			k.target = k.name()
			k.source = k.queue(quorum(dyingTo(k.target, merged(amqp.Table{"x-overflow": "reject-publish", "x-dead-letter-strategy": "at-least-once"}, args))))
			changes := 0
			k.retry = func() {
				changes++
				policy := fmt.Sprintf(`{"pattern":"^%s","definition":{"delivery-limit":%d}}`, k.source, 100+changes)
				require.Less(t, p.ask(t, server, "PUT policies/$/retry", policy).status, 300)
			}
			run(t, k)
		})
	}
}

// reject passes messages through the source, which is then empty to a client.
func (k keeper) reject(bodies string) {
	for body := range strings.FieldsSeq(bodies) {
		k.fill(k.source, body)
		k.ok(k.get(k.source).Reject(false))
	}
	k.counts(k.source, 0, 0)
}

// isFullAfterOneMore is for a source at its limit, which a quorum queue passes by one.
func (k keeper) isFullAfterOneMore() {
	k.fill(k.source, "more")
	assert.False(k.t, k.offer("", k.source, text("too many")))
}

// arrive has the letters tried again, and takes them from the target.
func (k keeper) arrive(count int) (all []amqp.Delivery) {
	k.retry()
	k.counts(k.target, count, 0)
	for range count {
		all = append(all, k.get(k.target))
	}
	return all
}

func TestAtLeastOnceKeepsLettersUntilTheirTargetExists(t *testing.T) {
	keepers(t, nil, func(t *testing.T, k keeper) {
		k.reject("a b c")
		k.ok(k.declare(k.target, nil))
		letters := k.arrive(3)
		assert.ElementsMatch(t, []string{"a", "b", "c"}, strings.Fields(summary(letters)))
		k.diedOf("rejected", letters...)
	})
}

// RabbitMQ tries a refused letter again only after three minutes, policy or not. So
// this one shows by the room that it takes.
func TestAtLeastOnceKeepsALetterThatItsTargetRefuses(t *testing.T) {
	keepers(t, amqp.Table{"x-max-length": 1}, func(t *testing.T, k keeper) {
		k.ok(k.declare(k.target, amqp.Table{"x-max-length": 1, "x-overflow": "reject-publish"}))
		k.fill(k.target, "first")
		k.reject("a")
		k.holds(k.target, "first")
		k.isFullAfterOneMore()
	})
}

func TestAPurgeSparesKeptLetters(t *testing.T) {
	keepers(t, nil, func(t *testing.T, k keeper) {
		k.reject(strings.Repeat("letter ", 40))
		k.fill(k.source, "live")
		purged, err := k.QueuePurge(k.source, false)
		k.ok(err)
		assert.Equal(t, 1, purged)
		k.ok(k.declare(k.target, nil))
		assert.NotContains(t, summary(k.arrive(40)), "live")
	})
}

func TestThirtyTwoKeptLettersHoldUpThoseBehindThem(t *testing.T) {
	keepers(t, nil, func(t *testing.T, k keeper) {
		k.reject(strings.Repeat("early ", 32))
		k.ok(k.declare(k.target, nil))
		k.reject("late")
		k.counts(k.target, 0, 0)
		assert.Contains(t, summary(k.arrive(33)), "late")
	})
}

func TestKeptLettersCountTowardsTheLengthLimit(t *testing.T) {
	keepers(t, amqp.Table{"x-max-length": 2}, func(t *testing.T, k keeper) {
		k.reject("a b")
		k.isFullAfterOneMore()
		k.ok(k.declare(k.target, nil))
		k.arrive(2)
		eventually(t, true, func() bool { return k.offer("", k.source, text("again")) })
	})
}
