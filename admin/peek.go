package admin

import (
	"cmp"
	"fmt"
	"hash/crc32"
	"net/http"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/frontend"
)

const (
	mostPeeked    = 500
	longestPeeked = 64 << 10
)

// messageID names a ready message in its queue. A queue that is declared again may
// number its messages afresh, so the checksum keeps an old name from meaning a new one.
type messageID struct {
	sequence uint64
	checksum uint32
}

func idOf(d warren.Delivery) messageID {
	content := d.RoutingKey() + frontend.Broker.EncodedProperties(d) + d.BodyString()[:min(len(d.BodyString()), longestPeeked)]
	return messageID{frontend.Inspection.Sequence(d), crc32.ChecksumIEEE([]byte(content))}
}

func (id messageID) MarshalText() ([]byte, error) {
	return fmt.Appendf(nil, "%d-%08x", id.sequence, id.checksum), nil
}

func (id *messageID) UnmarshalText(text []byte) error {
	if _, err := fmt.Sscanf(string(text), "%d-%x\n", &id.sequence, &id.checksum); err != nil {
		return fmt.Errorf("%q is not an id that a peek gave", text)
	}
	return nil
}

type peekedMessage struct {
	ID messageID `json:"id"`
	messageHead
	Payload string `json:"payload"`
}

// readableQueue returns the path's queue, if the user may read it.
func (c *call) readableQueue() (*warren.Queue, error) {
	q, err := c.queue()
	if err != nil {
		return nil, err
	}
	return q, c.checkRead(q.Name())
}

func (c *call) peek() (any, error) {
	query := c.r.URL.Query()
	q, queueErr := c.readableQueue()
	count, countErr := natural("count", cmp.Or(query.Get("count"), "20"))
	skip, skipErr := natural("skip", cmp.Or(query.Get("skip"), "0"))
	if err := cmp.Or(queueErr, countErr, skipErr); err != nil {
		return nil, err
	}
	peeked, err := frontend.Inspection.Peek(q, skip, min(count, mostPeeked))
	ready := max(q.Stats().Ready, skip+len(peeked))
	messages := make([]peekedMessage, len(peeked))
	for i, d := range peeked {
		head := describeHead(d, ready-skip-i-1, false)
		messages[i] = peekedMessage{idOf(d), head, head.encode(d.BodyString()[:min(head.PayloadBytes, longestPeeked)])}
	}
	return messages, err
}

// peekBody answers with the whole body of one ready message.
func (c *call) peekBody() (any, error) {
	var id messageID
	q, err := c.readableQueue()
	if err := cmp.Or(err, id.UnmarshalText([]byte(c.part("message")))); err != nil {
		return nil, err
	}
	d, found, err := frontend.Inspection.Find(q, id.sequence)
	if err != nil {
		return nil, err
	}
	if !found || idOf(d) != id {
		return nil, &problem{http.StatusNotFound, errNotFound.Kind, "the message is no longer ready in this queue"}
	}
	c.w.Header().Set("Content-Disposition", "attachment")
	return document{"application/octet-stream", d.Body()}, nil
}
