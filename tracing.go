package warren

import (
	"context"
	"strconv"

	"github.com/warren/warren/internal/rabbit"
)

const (
	traceExchange = "amq.rabbitmq.trace"
	traceBacklog  = 4096 // events
)

// SetTracing turns RabbitMQ's firehose on or off. While it is on, a copy of each
// message goes to the exchange "amq.rabbitmq.trace" when it is published, with the
// key "publish." and its exchange's name, and when it is delivered, with "deliver."
// and its queue's. The copies follow a moment later. They are dropped, with a
// warning, if memory is full or 4,096 are waiting. As in RabbitMQ, the setting is
// not stored.
func (v *VirtualHost) SetTracing(on bool) error {
	b := v.broker
	return b.change(func() (err error) {
		switch {
		case b.vhosts.Get(v.name) != v:
			return vhostNotFound(v.name)
		case !on:
			v.stopTracingLocked()
		case v.tracer == nil:
			v.tracer, err = b.observe(ObserveOptions{Kinds: EventPublished | EventDelivered, Buffer: traceBacklog}, &Observer{vhost: v, selects: isTraced})
			if err == nil {
				go v.trace(v.tracer)
			}
		}
		return err
	})
}

// Tracing reports what [VirtualHost.SetTracing] has set.
func (v *VirtualHost) Tracing() bool {
	v.broker.mu.Lock()
	defer v.broker.mu.Unlock()
	return v.tracer != nil
}

func (v *VirtualHost) stopTracingLocked() {
	if v.tracer != nil {
		v.tracer.Close()
		v.tracer = nil
	}
}

func isTraced(e Event) bool { return e.Exchange != traceExchange }

// trace runs until the observer is closed, which closing the broker does too.
func (v *VirtualHost) trace(o *Observer) {
	warned := false
	for o.Wait(context.Background()) == nil {
		complete := true
		for _, e := range o.Take() {
			complete = v.sendTrace(&e) && complete
		}
		if !warned && (!complete || o.Dropped() > 0) {
			warned = true
			v.broker.logger().Warn("warren: tracing has left out messages", "vhost", v.name)
		}
	}
}

// sendTrace reports false if the copy had to be dropped.
func (v *VirtualHost) sendTrace(e *Event) bool {
	x := v.exchanges.Get(traceExchange)
	if x == nil {
		return true // the virtual host has gone
	}
	m := e.Delivery.Message()
	headers := Table{
		"exchange_name": e.Exchange, "routing_keys": []string{e.RoutingKey}, "properties": tracedProperties(&m),
		"node": rabbit.Node, "vhost": v.name,
	}
	key := "publish." + e.Exchange
	if e.Kind == EventPublished {
		headers["routed_queues"] = textList(e.Queues)
	} else {
		key, headers["redelivered"] = "deliver."+e.Queue, int32(0)
		if e.Delivery.Redelivered() {
			headers["redelivered"] = int32(1)
		}
	}
	var p publication
	defer p.free()
	p.origin = fromTrace
	if p.composePlain(x, key, &Message{Headers: headers, Body: m.Body}) != nil || p.findRoute(x) != nil {
		return false
	}
	if p.route.copies() > 0 && !v.broker.memory.Fits(p.cost()) {
		return false
	}
	p.distribute()
	return true
}

// tracedProperties has the properties that are set, under AMQP's names.
func tracedProperties(m *Message) Table {
	t := Table{}
	for name, text := range map[string]string{
		"content_type": m.ContentType, "content_encoding": m.ContentEncoding, "correlation_id": m.CorrelationID, "reply_to": m.ReplyTo,
		"message_id": m.MessageID, "type": m.Type, "user_id": m.UserID, "app_id": m.AppID,
	} {
		if text != "" {
			t[name] = text
		}
	}
	for name, number := range map[string]uint8{"delivery_mode": m.DeliveryMode, "priority": m.Priority} {
		if number != 0 {
			t[name] = int32(number)
		}
	}
	if m.Headers != nil {
		t["headers"] = m.Headers
	}
	if m.Expiration != 0 {
		t["expiration"] = strconv.FormatInt(max(m.Expiration, 0).Milliseconds(), 10)
	}
	if !m.Timestamp.IsZero() {
		t["timestamp"] = int32(m.Timestamp.Unix())
	}
	return t
}
