package admin

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/frontend"
)

// largestAnswer is where a get stops taking messages, in bytes.
const largestAnswer = 64 << 20

var ackModes = map[string]func(*warren.Channel, uint64, bool) error{
	"ack_requeue_true":     (*warren.Channel).Nack,
	"reject_requeue_true":  failAll,
	"ack_requeue_false":    (*warren.Channel).Ack,
	"reject_requeue_false": (*warren.Channel).Reject,
}

// failAll requeues all that a new channel has got, as failed deliveries.
func failAll(ch *warren.Channel, last uint64, _ bool) error {
	for tag := range last {
		if err := ch.Fail(tag + 1); err != nil {
			return err
		}
	}
	return nil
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
	var taken []takenMessage
	for size := 0; len(taken) < count && size < largestAnswer; {
		d, left, ok, err := ch.Get(c.part("queue"), false)
		if err != nil {
			return nil, err
		}
		if !ok {
			break
		}
		taken = append(taken, takenMessage{d, left})
		size += 256 + len(frontend.Broker.EncodedProperties(d)) + min(len(d.BodyString()), limit)
	}
	// The messages stay unacked while they are written, so they count towards the
	// broker's memory, and go back to the queue if the client does not take them.
	return stream(func() {
		c.out.writeHeader(http.StatusOK, jsonType)
		c.out.write([]byte("["))
		for i := 0; i < len(taken) && c.out.err == nil; i++ {
			if i > 0 {
				c.out.write([]byte(","))
			}
			c.writeMessage(taken[i], limit, r.Encoding == "base64")
		}
		if c.out.err == nil && settle(ch, uint64(len(taken)), true) == nil { // or else the JSON stays incomplete
			c.out.write([]byte("]\n"))
		}
	}), nil
}

type takenMessage struct {
	warren.Delivery
	left int // in the queue
}

// writeMessage encodes the payload piece by piece, as it may grow sixfold in JSON.
func (c *call) writeMessage(t takenMessage, limit int, alwaysBase64 bool) {
	head := describeHead(t.Delivery, t.left, alwaysBase64)
	fields, err := json.Marshal(c.columns(head))
	if err != nil {
		c.out.err = err
		return
	}
	if columns := c.r.URL.Query().Get("columns"); columns != "" && !slices.Contains(strings.Split(columns, ","), "payload") {
		c.out.write(fields)
		return
	}
	fields = fields[:len(fields)-1] // reopens the object
	if len(fields) > 1 {
		fields = append(fields, ',')
	}
	c.out.write(append(fields, `"payload":"`...))
	const pieceSize = 3 << 12 // base64 needs no padding after a multiple of 3
	for rest := t.BodyString()[:min(head.PayloadBytes, limit)]; rest != "" && c.out.err == nil; {
		end := min(len(rest), pieceSize)
		for head.PayloadEncoding == "string" && end < len(rest) && !utf8.RuneStart(rest[end]) {
			end++
		}
		quoted, _ := json.Marshal(head.encode(rest[:end])) // a string always encodes
		c.out.write(quoted[1 : len(quoted)-1])
		rest = rest[end:]
	}
	c.out.write([]byte(`"}`))
}

func natural(name, text string) (int, error) {
	n, err := strconv.ParseUint(text, 10, 31)
	if err != nil {
		return 0, fmt.Errorf("%q must be a whole number, 0 or more, not %q", name, text)
	}
	return int(n), nil
}
