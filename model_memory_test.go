package warren_test

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

// The model does not say what a message costs. It holds the broker's count between
// bounds, and takes its word for whether a publish has room.

// drawBody mixes bodies that queues copy with ones that they share, if memory is short.
func (r *modelRun) drawBody() string {
	body := strconv.Itoa(r.published)
	if r.limit == 0 {
		return body
	}
	return body + strings.Repeat(" ", modelPick(r, "padding", 0, 0, 100, 470, 900, 2500, 9000, 40_000))
}

// publishIfItFits publishes to the broker, and does not wait for memory.
func (r *modelRun) publishIfItFits(p modelPublish, ch *modelChannel, m warren.Message) (sequence uint64, fitted bool, err error) {
	noWait, cancel := context.WithCancel(context.Background())
	cancel()
	before := r.broker.Totals()
	if ch == nil {
		err = must(r.host(p.route.host).Exchange(p.route.exchange)).Publish(noWait, p.route.key, m)
	} else {
		sequence, err = r.handles[ch].Publish(noWait, p.route.exchange, p.route.key, m)
	}
	after, limit := r.broker.Totals(), int64(r.broker.Options().MemoryLimit)

	if errors.Is(err, warren.ErrMemoryLimit) {
		most := 3 * int64(len(m.Body)+500) * int64(len(p.queues)+1)
		require.Greater(r, before.Memory, max(limit-most, 0), "a message of %d bytes found no room", len(m.Body))
		require.Equal(r, before, after)
		r.unfitted++
		return 0, false, err
	}
	if ch != nil && slices.ContainsFunc(p.queues, func(q *modelQueue) bool { return !q.dropsHead() }) {
		limit += 500 // the notice of a refusal is a little larger than the copy that had room
	}
	// An empty broker takes any message, and a dead letter grows by its history.
	if before.Memory > 0 && after.DeadLettered == before.DeadLettered {
		require.LessOrEqual(r, after.Memory, max(limit, before.Memory), "a message of %d bytes went past the limit, from %d", len(m.Body), before.Memory)
	}
	return sequence, true, err
}

// bodiesHeld returns the messages that the broker has anywhere, each body once.
func (r *modelRun) bodiesHeld() (bodies []string) {
	pending := slices.Clone(r.delayed)
	for _, ch := range r.channels {
		pending = append(pending, ch.publishes...)
	}
	for _, p := range pending {
		bodies = append(bodies, p.body)
	}
	for _, d := range r.held {
		bodies = append(bodies, d.body)
	}
	for _, q := range r.queues {
		for _, m := range slices.Concat(q.ready, q.returned) {
			bodies = append(bodies, m.body)
		}
	}
	slices.Sort(bodies)
	return slices.Compact(bodies)
}

func (r *modelRun) compareMemory() {
	var least int64
	for _, body := range r.bodiesHeld() {
		least += int64(len(body))
	}
	counted := r.broker.Totals().Memory
	require.GreaterOrEqual(r, counted, least, "the count of memory")
	hasNotices := func(ch *modelChannel) bool { return len(ch.outcomes) > 0 }
	if least == 0 && !r.unnoticed && !slices.ContainsFunc(r.channels, hasNotices) {
		require.Zero(r, counted, "the count of memory, with all settled")
	}
}
