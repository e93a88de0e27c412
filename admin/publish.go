package admin

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/record"
)

func (c *call) publish() (any, error) {
	var r struct {
		RoutingKey *string    `json:"routing_key"`
		Properties properties `json:"properties"`
		Payload    *string    `json:"payload"`
		Encoding   string     `json:"payload_encoding"`
	}
	// Base64 makes a body a third longer.
	err := read(c, &r, c.broker.Options().MaxBodySize/3*4+largestBody)
	var body []byte
	switch {
	case err != nil:
	case r.RoutingKey == nil:
		err = record.Missing("routing_key")
	case r.Payload == nil:
		err = record.Missing("payload")
	case r.Encoding == "string":
		body = []byte(*r.Payload)
	case r.Encoding == "base64":
		body, err = base64.StdEncoding.DecodeString(*r.Payload)
	default:
		err = fmt.Errorf(`"payload_encoding" must be "string" or "base64", not %q`, r.Encoding)
	}
	m, propertiesErr := r.Properties.message(body)
	ch, channelErr := c.channel()
	if err := cmp.Or(err, propertiesErr, channelErr); err != nil {
		return nil, err
	}
	if err = c.publishConfirmed(ch, c.exchangeName("exchange"), *r.RoutingKey, m); err != nil && !errors.Is(err, warren.ErrUnroutable) {
		return nil, err
	}
	return struct {
		Routed bool `json:"routed"`
	}{err == nil}, nil
}

// publishConfirmed waits for the outcome, on a channel that has no consumer.
func (c *call) publishConfirmed(ch *warren.Channel, exchange, key string, m warren.Message) error {
	if err := ch.Confirm(); err != nil {
		return err
	}
	if _, err := ch.Publish(c.r.Context(), exchange, key, m); err != nil {
		return err
	}
	var outcome [1]warren.Notice
	_, err := ch.Receive(c.r.Context(), outcome[:])
	return cmp.Or(err, outcome[0].Err)
}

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
	for range q.Stats().Ready { // not those that die again meanwhile
		d, _, ok, err := ch.Get(q.Name(), false)
		if err = cmp.Or(err, c.r.Context().Err()); err != nil {
			return nil, err
		}
		if !ok {
			break
		}
		switch err := c.sendBack(ch, d); {
		case err == nil:
			result.Replayed++
		case errors.Is(err, warren.ErrMemoryLimit):
			return nil, fmt.Errorf("after replaying %d: %w", result.Replayed, err)
		default:
			result.Left, result.Reason = result.Left+1, problemOf(err).Reason
		}
	}
	return result, nil
}

func (c *call) sendBack(ch *warren.Channel, d warren.Delivery) error {
	deaths := d.Deaths()
	if len(deaths) == 0 {
		return errors.New("the message is not a dead letter")
	}
	m := d.Message()
	m.UserID = "" // it may be another's
	delete(m.Headers, "CC")
	if err := c.publishConfirmed(ch, "", deaths[0].Queue, m); err != nil {
		return err
	}
	return d.Ack()
}
