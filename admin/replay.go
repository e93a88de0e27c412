package admin

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/warren/warren"
)

// replay sends a queue's dead letters back, each to the queue where it last died
// and to no other. Those that cannot go stay.
func (c *call) replay() (any, error) {
	var result struct {
		Replayed int    `json:"replayed"`
		Left     int    `json:"left"`
		Reason   string `json:"reason,omitempty"` // for the last that was left
	}
	q, missing := c.queue()
	ch, err := c.channel()
	if err := cmp.Or(missing, err); err != nil {
		return nil, err
	}
	if err := c.checkPublish(""); err != nil {
		return nil, err
	}
	for range q.Stats().Ready { // not those that die again meanwhile
		d, _, ok, err := ch.Get(q.Name(), false)
		if err != nil {
			return nil, err
		}
		if !ok {
			break
		}
		if err := c.sendBack(d); err != nil {
			result.Left, result.Reason = result.Left+1, problemOf(err).Reason
		} else {
			result.Replayed++
		}
	}
	return result, nil
}

func (c *call) sendBack(d warren.Delivery) error {
	deaths := d.Deaths()
	if len(deaths) == 0 {
		return errors.New("the message is not a dead letter")
	}
	death, m := deaths[0], d.Message()
	m.IgnoreMemoryLimit = true // dead letters may be what has filled it
	delete(m.Headers, "CC")
	// Only the default exchange reaches one queue alone. With the queue in BCC, the
	// message keeps its key, which its consumer and its next death may need.
	key := death.Queue
	if len(death.RoutingKeys) > 0 {
		if _, noNamesake := c.vhost.Queue(death.RoutingKeys[0]); noNamesake != nil {
			key, m.Headers["BCC"] = death.RoutingKeys[0], []string{death.Queue}
		}
	}
	x, err := c.vhost.Exchange("")
	if err == nil {
		err = x.Publish(c.r.Context(), key, m)
	}
	switch {
	case errors.Is(err, warren.ErrUnroutable):
		return fmt.Errorf("queue '%s' no longer exists", death.Queue)
	case err != nil:
		return err
	}
	return d.Ack()
}
