package admin

import (
	"cmp"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/record"
)

type queue struct {
	record.Queue
	depths
	Exclusive       bool         `json:"exclusive"`
	State           string       `json:"state"`
	Node            string       `json:"node"`
	Policy          string       `json:"policy,omitempty"`
	OperatorPolicy  string       `json:"operator_policy,omitempty"`
	EffectivePolicy record.Table `json:"effective_policy_definition"`
	Consumers       int          `json:"consumers"`
	Memory          int64        `json:"memory"`
	ReadyBytes      int64        `json:"message_bytes_ready"`
	DeadLetters     int          `json:"messages_dlx,omitempty"`
	DeliveryLimit   any          `json:"delivery_limit,omitempty"` // a number, or "unlimited"
	NextOffset      *int64       `json:"next_offset,omitempty"`    // of a stream
	Leader          string       `json:"leader,omitempty"`
	Members         []string     `json:"members,omitempty"`
	Online          []string     `json:"online,omitempty"`
	MessageStats    messageStats `json:"message_stats"`
	ConsumerDetails []consumer   `json:"consumer_details,omitzero"`
}

func describeQueue(vhost string, handle *warren.Queue, info *warren.QueueInfo, since baseline) queue {
	q := queue{
		Queue: record.FromQueue(vhost, info), Exclusive: info.Exclusive, State: "running", Node: node,
		Policy: info.Policy, OperatorPolicy: info.OperatorPolicy, EffectivePolicy: info.EffectivePolicy,
		Consumers: info.Consumers, Memory: info.Bytes, ReadyBytes: info.ReadyBodyBytes, DeadLetters: info.DeadLetters,
	}
	q.depths, q.MessageStats = since.describe(figuresOf(info.QueueStats), since.queues[handle])
	if info.Type != warren.Classic {
		q.Leader, q.Members, q.Online = node, []string{node}, []string{node}
	}
	if info.Type == warren.Stream {
		next := info.NextOffset
		q.NextOffset = &next
	}
	if info.Type == warren.Quorum {
		q.DeliveryLimit = info.DeliveryLimit
		if info.DeliveryLimit < 0 {
			q.DeliveryLimit = "unlimited"
		}
	}
	return q
}

// figure spares the page's orders a trip through JSON.
func (q *queue) figure(field string) (n int64, known bool) {
	switch field {
	case "messages":
		return q.Messages, true
	case "messages_ready":
		return q.Ready, true
	case "messages_unacknowledged":
		return q.Unacked, true
	case "consumers":
		return int64(q.Consumers), true
	}
	return 0, false
}

// queues yields those in the call's virtual hosts, with the host's name.
func (c *call) queues(yield func(string, *warren.QueueInfo) bool) {
	for _, v := range c.virtualHosts() {
		for _, q := range v.Queues() {
			if info := q.Info(); !yield(v.Name(), &info) {
				return
			}
		}
	}
}

func (c *call) listQueues() (any, error) {
	var all []*queue
	since := c.baseline()
	for _, v := range c.virtualHosts() {
		for _, handle := range v.Queues() {
			info := handle.Info()
			q := describeQueue(v.Name(), handle, &info, since)
			all = append(all, &q)
		}
	}
	return list(c, all, func(q **queue) string { return (*q).Name })
}

func (c *call) queue() (*warren.Queue, error) { return c.vhost.Queue(c.part("queue")) }

func (c *call) getQueue() (any, error) {
	q, err := c.queue()
	if err != nil {
		return nil, err
	}
	info := q.Info()
	described := describeQueue(c.vhost.Name(), q, &info, c.baseline())
	described.ConsumerDetails = orEmpty(describeConsumers(c.vhost.Name(), &info))
	return described, nil
}

// transient is the API's default, whereas that of a definitions file is durable.
func transient() record.Declaration { return record.Declaration{Durable: new(record.Bool)} }

func (c *call) putQueue() (any, error) {
	r := record.Queue{Declaration: transient()}
	ch, err := withBody(c, &r)
	if err != nil {
		return nil, err
	}
	_, missing := c.queue()
	_, err = ch.DeclareQueue(c.part("queue"), r.Options())
	return createdUnless(missing == nil), err
}

// onQueue is for a change to the path's queue, which must exist.
func (c *call) onQueue(change func(ch *warren.Channel, name string) (int, error)) (any, error) {
	ch, err := c.channel()
	if _, missing := c.queue(); err != nil || missing != nil {
		return nil, cmp.Or(missing, err)
	}
	_, err = change(ch, c.part("queue"))
	return done, err
}

func (c *call) purge() (any, error) { return c.onQueue((*warren.Channel).Purge) }

func (c *call) deleteQueue() (any, error) {
	return c.onQueue(func(ch *warren.Channel, name string) (int, error) {
		return ch.DeleteQueue(name, &warren.DeleteOptions{IfUnused: c.flag("if-unused"), IfEmpty: c.flag("if-empty")})
	})
}
