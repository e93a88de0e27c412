package warren

import (
	"cmp"
	"time"

	"github.com/warren/warren/internal/clock"
)

// ackTimeoutLocked chooses the timeout for a new holder: its own, else the
// queue's, else its connection's. Zero is none.
func (q *Queue) ackTimeoutLocked(own time.Duration, ch *Channel) time.Duration {
	if q.settings.ackTimeout != clock.Never {
		return cmp.Or(own, max(q.settings.ackTimeout, 1))
	}
	if ch != nil {
		return cmp.Or(own, ch.connection.options.AckTimeout)
	}
	return own
}

func (h *holder) startClockLocked(s *slot) {
	b := h.queue.vhost.broker
	s.since = b.now()
	if !h.alarm.IsSet() {
		h.alarm.Set(&b.clock, s.since.Add(h.ackTimeout), h.checkTimeout)
	}
}

// checkTimeout closes the consumer or its channel if it has held a delivery too long.
func (h *holder) checkTimeout() {
	if !h.overdue() {
		return
	}
	const advice = "timed out. Timeout value used: %d ms. This timeout value can be configured, see consumers doc guide to learn more"
	b, limit := h.queue.vhost.broker, h.ackTimeout.Milliseconds()
	b.logger().Warn("warren: consumer closed for holding a delivery too long", "queue", h.queue.name, "timeout", h.ackTimeout)
	if h.channel != nil {
		h.channel.close(refusal(codePreconditionFailed, ErrAckTimeout, "delivery acknowledgement on channel %d "+advice, h.channel.number, limit))
	} else {
		h.consumer.stop(refusal(codePreconditionFailed, ErrAckTimeout, "delivery acknowledgement from %s timed out after %v", h.queue.resource(), h.ackTimeout), true)
	}
}

func (h *holder) overdue() bool {
	b := h.queue.vhost.broker
	h.queue.lock()
	defer h.queue.mu.Unlock()
	h.alarm.Clear()
	var deadline clock.Instant
	for _, s := range h.slots {
		if s.ticket != 0 {
			deadline = clock.Earlier(deadline, s.since.Add(h.ackTimeout))
		}
	}
	if deadline.Passed(b.now()) {
		return true
	}
	h.alarm.Set(&b.clock, deadline, h.checkTimeout)
	return false
}
