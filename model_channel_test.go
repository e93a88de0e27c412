package warren_test

import (
	"context"
	"slices"

	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

func (r *modelRun) openChannel() {
	if len(r.channels) >= 3 {
		return
	}
	// Always the newest connection, so that channels are in order of connection.
	if len(r.links) == 0 || r.chance("new connection", 2) {
		host := modelPick(r, "host", modelHosts...)
		r.links = append(r.links, modelPair[*modelConnection, *warren.Connection]{
			&modelConnection{host}, must(r.broker.Connect(&warren.ConnectOptions{VirtualHost: host})),
		})
	}
	link := r.links[len(r.links)-1]
	ch, handle := &modelChannel{model: r.model, connection: link.model}, must(link.real.Channel(nil))
	switch modelPick(r, "mode", "plain", "confirm", "transaction") {
	case "confirm":
		ch.confirms = true
		require.NoError(r, handle.Confirm())
	case "transaction":
		ch.transacts = true
		require.NoError(r, handle.Transact())
	}
	r.channels, r.handles[ch] = append(r.channels, ch), handle
}

// receiveNotices empties the outbox. Each consumer's deliveries have an order,
// and so have the outcomes, but how they interleave is left open.
func (r *modelRun) receiveNotices(ch *modelChannel) {
	poll, cancel := context.WithCancel(context.Background())
	cancel()
	notices := make([]warren.Notice, 1024)
	count, err := r.handles[ch].Receive(poll, notices)
	r.expect(err, count == 0, context.Canceled)

	var outcomes []modelOutcome
	var autoAcked []*modelDelivery
	waiting := modelWhere(ch.held(), func(d *modelDelivery) bool { return !d.received })
	for _, n := range notices[:count] {
		if n.Kind == warren.NoticeDelivered {
			i := slices.IndexFunc(waiting, func(d *modelDelivery) bool { return d.consumer.tag == n.Consumer })
			require.GreaterOrEqual(r, i, 0, "%s got %s", n.Consumer, modelDescribe(n.Delivery))
			if r.accept(waiting[i], n.Delivery); waiting[i].consumer.autoAck {
				autoAcked = append(autoAcked, waiting[i])
			}
			waiting = slices.Delete(waiting, i, i+1)
		} else if n.Kind != warren.NoticeConsumerEnded {
			outcomes = append(outcomes, modelOutcome{n.Kind, n.Sequence})
		}
	}
	require.Empty(r, waiting)
	require.Equal(r, ch.outcomes, outcomes)
	ch.outcomes = nil
	r.settle(modelClaims(autoAcked, modelAck))
}

func (r *modelRun) settleTag(ch *modelChannel) {
	outstanding := ch.outstanding()
	if len(outstanding) == 0 {
		r.receiveNotices(ch)
		return
	}
	tag := modelPick(r, "delivery", outstanding...).tag
	if r.chance("any tag", 6) {
		tag = modelPick(r, "tag", 0, 1, ch.lastTag, ch.lastTag+1)
	}
	multiple, verdict, handle := r.chance("multiple", 3), modelPick(r, "verdict", modelVerdicts...), r.handles[ch]
	settle := map[modelVerdict]func(uint64, bool) error{modelAck: handle.Ack, modelNack: handle.Nack, modelReject: handle.Reject}[verdict]
	all := multiple && tag == 0
	known := all || slices.ContainsFunc(outstanding, func(d *modelDelivery) bool { return d.tag == tag })
	if !r.expect(settle(tag, multiple), !known, warren.ErrAlreadySettled) {
		return
	}
	claims := modelClaims(modelWhere(outstanding, func(d *modelDelivery) bool { return all || d.tag == tag || multiple && d.tag < tag }), verdict)
	if ch.transacts {
		ch.claims = append(ch.claims, claims...)
	} else {
		ch.settle(claims)
	}
}

func (r *modelRun) recoverAll(ch *modelChannel) {
	require.NoError(r, r.handles[ch].Recover())
	ch.settle(modelClaims(ch.outstanding(), modelNack))
}

func (r *modelRun) cancel(ch *modelChannel) {
	modelWithOne(r, "consumer", ch.consumers(), func(c *modelConsumer) {
		require.NoError(r, r.handles[ch].Cancel(c.tag))
		r.stop(c, false)
	})
}

func (r *modelRun) sharePrefetch(ch *modelChannel) {
	if len(ch.consumers()) <= 1 {
		if ch.shared == 0 {
			ch.gets = len(modelWhere(ch.outstanding(), func(d *modelDelivery) bool { return d.consumer == nil }))
		}
		ch.shared = modelPick(r, "limit", 0, 0, 1, 2)
		require.NoError(r, r.handles[ch].SetSharedPrefetch(ch.shared))
		ch.settle(nil)
	}
}

func (r *modelRun) endTransaction(ch *modelChannel) {
	publishes, claims := ch.publishes, ch.claims
	if slices.ContainsFunc(publishes, func(p modelPublish) bool {
		return p.delay == 0 && slices.ContainsFunc(p.queues, func(q *modelQueue) bool { return r.queue(q.host, q.name) == nil })
	}) && r.chance("commit in vain", 2) {
		require.ErrorIs(r, r.handles[ch].Commit(context.Background()), warren.ErrNotFound)
		return
	}
	lost := slices.ContainsFunc(publishes, func(p modelPublish) bool {
		return slices.ContainsFunc(p.queues, func(q *modelQueue) bool { return q.deleted })
	})
	ch.publishes, ch.claims = nil, nil
	if !ch.transacts || lost || r.chance("roll back", 4) {
		r.expect(r.handles[ch].Rollback(), !ch.transacts, warren.ErrConflict)
		return
	}
	refused := false
	for _, p := range publishes {
		outcome := r.enqueue(p)
		ch.report(outcome)
		refused = refused || outcome == warren.NoticeRefused
	}
	ch.settle(claims)
	if err := r.handles[ch].Commit(context.Background()); !r.contested {
		r.expect(err, refused, warren.ErrQueueFull)
	}
}

func (r *modelRun) closeChannel(ch *modelChannel) {
	require.NoError(r, r.handles[ch].Close())
	r.closeChannels(func(other *modelChannel) bool { return other == ch })
}

func (r *modelRun) closeConnection() {
	modelWithOne(r, "connection", r.links, func(link modelPair[*modelConnection, *warren.Connection]) {
		require.NoError(r, link.real.Close())
		r.links = modelWithout(r.links, link)
		r.closeChannels(func(ch *modelChannel) bool { return ch.connection == link.model })
		for _, q := range modelWhere(r.queues, func(q *modelQueue) bool { return q.owner == link.model }) {
			r.delete(q)
		}
	})
}
