package admin

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/frontend"
	"github.com/warren/warren/internal/record"
)

func (c *call) publish() (any, error) {
	key, m, err := c.readPublish()
	if err != nil {
		return nil, err
	}
	switch err = c.publishConfirmed(key, m); {
	case errors.Is(err, warren.ErrAccessRefused) && c.mayUse(): // not a 401, in RabbitMQ
		return nil, badRequest(problemOf(err).Reason)
	case err != nil && !errors.Is(err, warren.ErrUnroutable):
		return nil, err
	}
	return struct {
		Routed bool `json:"routed"`
	}{err == nil}, nil
}

// mayUse is mayEnter with no exception for an administrator.
func (c *call) mayUse() bool {
	return c.credentials == nil || frontend.Management.Admits(c.vhost, c.user.Name)
}

func (c *call) readPublish() (key string, m warren.Message, err error) {
	var r struct {
		RoutingKey *string    `json:"routing_key"`
		Properties properties `json:"properties"`
		Payload    *string    `json:"payload"`
		Encoding   string     `json:"payload_encoding"`
	}
	// Base64 makes a body a third longer.
	err = read(c, &r, c.broker.Options().MaxBodySize/3*4+largestBody)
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
	if err := cmp.Or(err, propertiesErr); err != nil {
		return "", m, err
	}
	return *r.RoutingKey, m, nil
}

// publishConfirmed sends to the path's exchange, and waits for the outcome.
func (c *call) publishConfirmed(key string, m warren.Message) error {
	ch, err := c.channel()
	if err != nil {
		return err
	}
	if err := ch.Confirm(); err != nil {
		return err
	}
	if _, err := ch.Publish(c.r.Context(), c.exchangeName("exchange"), key, m); err != nil {
		return err
	}
	var outcome [1]warren.Notice
	_, err = ch.Receive(c.r.Context(), outcome[:])
	return cmp.Or(err, outcome[0].Err)
}
