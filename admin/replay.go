package admin

import "cmp"

// replay sends a queue's dead letters back. That takes the permissions to get
// them and to publish them through the default exchange.
func (c *call) replay() (any, error) {
	q, err := c.queue()
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(c.checkPublish(""), c.checkRead(q.Name())); err != nil {
		return nil, err
	}
	result, err := q.Replay(c.r.Context(), nil)
	answer := struct {
		Replayed int    `json:"replayed"`
		Left     int    `json:"left"`
		Reason   string `json:"reason,omitempty"` // for the last that was left
	}{Replayed: result.Replayed, Left: result.Left}
	if result.Reason != nil {
		answer.Reason = problemOf(result.Reason).Reason
	}
	return answer, err
}
