package warren

// electLocked chooses the one consumer that a single-active-consumer queue
// serves: the oldest of the highest priority. A classic queue then keeps it. A
// quorum queue changes to a higher one once the present one has settled what it holds.
func (q *Queue) electLocked() {
	if q.consumers == 0 {
		return
	}
	if q.active != nil {
		if !q.traits.PreemptsActiveConsumer || q.active.rank == q.rotation.ranks[0] {
			q.active.serve(true)
			return
		}
		if q.active.serve(false); q.active.held > 0 {
			return
		}
	}
	for h := range q.holders.all {
		if c := h.consumer; c != nil && !c.ended && c.rank == q.rotation.ranks[0] {
			q.active = c
			c.serve(true)
			return
		}
	}
}

// serve lets c have messages, or stops that.
func (c *Consumer) serve(served bool) {
	if c.served = served && !c.stopping; c.served {
		c.joinRotation()
	} else {
		c.leaveRotation()
	}
}
