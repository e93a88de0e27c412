package admin

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strconv"

	"github.com/warren/warren"
)

// largestAnswer is where a get stops taking messages, in bytes.
const largestAnswer = 64 << 20

var ackModes = map[string]func(*warren.Channel, uint64, bool) error{
	"ack_requeue_true":     (*warren.Channel).Nack,
	"reject_requeue_true":  (*warren.Channel).Nack,
	"ack_requeue_false":    (*warren.Channel).Ack,
	"reject_requeue_false": (*warren.Channel).Reject,
}

func (c *call) getMessages() (any, error) {
	var r struct {
		Count    json.Number `json:"count"`
		AckMode  string      `json:"ackmode"`
		Encoding string      `json:"encoding"`
		Truncate json.Number `json:"truncate"`
	}
	ch, err := withBody(c, &r)
	if _, missing := c.queue(); err != nil || missing != nil {
		return nil, cmp.Or(missing, err)
	}
	count, countErr := natural("count", string(r.Count))
	limit, limitErr := natural("truncate", cmp.Or(string(r.Truncate), strconv.Itoa(math.MaxInt32)))
	settle := ackModes[r.AckMode]
	switch {
	case countErr != nil || limitErr != nil:
		return nil, cmp.Or(countErr, limitErr)
	case settle == nil:
		return nil, errors.New(`"ackmode" must be ack_requeue_true, reject_requeue_true, ack_requeue_false or reject_requeue_false`)
	case r.Encoding != "auto" && r.Encoding != "base64":
		return nil, errors.New(`"encoding" must be "auto" or "base64"`)
	}
	messages := []message{}
	for size := 0; len(messages) < count && size < largestAnswer; {
		d, left, ok, err := ch.Get(c.part("queue"), false)
		if err != nil {
			return nil, err
		}
		if !ok {
			break
		}
		messages = append(messages, describeMessage(d, left, limit, r.Encoding == "base64"))
		size += 256 + len(d.EncodedProperties()) + min(len(d.BodyString()), limit)
	}
	return messages, settle(ch, 0, true)
}

func natural(name, text string) (int, error) {
	n, err := strconv.ParseUint(text, 10, 31)
	if err != nil {
		return 0, fmt.Errorf("%q must be a whole number, 0 or more, not %q", name, text)
	}
	return int(n), nil
}

const (
	mostPeeked    = 500
	longestPeeked = 64 << 10
)

func (c *call) peek() (any, error) {
	q, missing := c.queue()
	count, err := natural("count", cmp.Or(c.r.URL.Query().Get("count"), "20"))
	if err := cmp.Or(missing, err); err != nil {
		return nil, err
	}
	if readable, _ := c.granted(); !readable(q.Name()) {
		return nil, c.refusal("read", "queue '"+q.Name()+"'")
	}
	ready := q.Stats().Ready
	peeked, err := q.Peek(min(count, mostPeeked))
	messages := make([]message, len(peeked))
	for i, d := range peeked {
		messages[i] = describeMessage(d, max(ready-i-1, 0), longestPeeked, false)
	}
	return messages, err
}
