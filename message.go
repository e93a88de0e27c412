package warren

import (
	"encoding/binary"
	"math"
	"strconv"
	"time"

	"github.com/warren/warren/internal/clock"
	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/internal/property"
)

// The values of [Message.DeliveryMode].
const (
	Transient  uint8 = 1
	Persistent uint8 = 2
)

// Immediately is the [Message.Expiration] that AMQP writes as "0": the message
// is delivered only if a consumer has room for it at once.
const Immediately time.Duration = math.MinInt64

// Message is a body with AMQP's basic properties. The broker copies what it
// needs during a publish, so the caller may reuse Body and Headers at once.
//
// Each string property holds at most 255 bytes, and the properties and headers
// together at most 131,052.
type Message struct {
	Body []byte
	// Headers are the application's own, except that "CC" and "BCC" hold lists
	// of further routing keys. Consumers do not see "BCC".
	Headers Table

	ContentType     string
	ContentEncoding string
	// DeliveryMode says whether the message survives a restart in a durable queue.
	// Through a plain handle it does unless it is [Transient]. Through a [Channel],
	// as over AMQP, it does only if it is [Persistent].
	DeliveryMode  uint8
	Priority      uint8 // counts in priority and quorum queues
	CorrelationID string
	ReplyTo       string
	// Expiration is how long the message may wait in a queue, rounded up to
	// milliseconds. Zero is for ever; see also [Immediately]. A message expires
	// only at the head of its queue, and never once it is prefetched.
	Expiration time.Duration
	MessageID  string
	Timestamp  time.Time // kept in whole seconds
	Type       string
	UserID     string // on a connection with a user, it must be that user's name
	AppID      string

	// Optional says that it is normal for this message to match no queue, so
	// that is not an error. It is the opposite of AMQP's mandatory flag.
	Optional bool
	// Delay is how long a delaying exchange holds the message before it routes
	// it: the "x-delay" header. On any other exchange it is an error.
	Delay time.Duration
}

func (m *Message) hasProperties() bool {
	lengths := len(m.Headers) | len(m.ContentType) | len(m.ContentEncoding) | len(m.CorrelationID) | len(m.ReplyTo) |
		len(m.MessageID) | len(m.Type) | len(m.UserID) | len(m.AppID)
	return lengths != 0 || m.DeliveryMode|m.Priority != 0 || m.Expiration|m.Delay != 0 || !m.Timestamp.IsZero()
}

// appendProperties encodes the properties onto dst, which is empty.
func (m *Message) appendProperties(dst []byte) (_ []byte, err error) {
	text := func(id property.ID, name, value string) {
		if value != "" {
			dst, err = appendText(dst, err, id, name, value)
		}
	}
	text(property.ContentType, "ContentType", m.ContentType)
	text(property.ContentEncoding, "ContentEncoding", m.ContentEncoding)
	if err == nil && (len(m.Headers) > 0 || m.Delay != 0) {
		dst, err = m.appendHeaders(dst)
	}
	if m.DeliveryMode != 0 {
		dst = property.Append(dst, property.DeliveryMode, []byte{m.DeliveryMode})
	}
	if m.Priority != 0 {
		dst = property.Append(dst, property.Priority, []byte{m.Priority})
	}
	text(property.CorrelationID, "CorrelationID", m.CorrelationID)
	text(property.ReplyTo, "ReplyTo", m.ReplyTo)
	switch {
	case m.Expiration == Immediately:
		dst = property.Append(dst, property.Expiration, "0")
	case m.Expiration < 0:
		return nil, invalid("the message's Expiration is negative: %v", m.Expiration)
	case m.Expiration > 0:
		dst = property.Append(dst, property.Expiration, strconv.AppendInt(make([]byte, 0, 20), clock.Milliseconds(m.Expiration), 10))
	}
	text(property.MessageID, "MessageID", m.MessageID)
	if !m.Timestamp.IsZero() {
		dst = property.Append(dst, property.Timestamp, binary.BigEndian.AppendUint64(make([]byte, 0, 8), uint64(m.Timestamp.Unix())))
	}
	text(property.Type, "Type", m.Type)
	text(property.UserID, "UserID", m.UserID)
	text(property.AppID, "AppID", m.AppID)
	return dst, err
}

// appendText passes on an earlier error.
func appendText(dst []byte, err error, id property.ID, name, value string) ([]byte, error) {
	if len(value) > maxName {
		return dst, nameTooLong("property "+name, value)
	}
	return property.Append(dst, id, value), err
}

func (m *Message) appendHeaders(dst []byte) ([]byte, error) {
	headers := m.Headers
	if m.Delay != 0 {
		var err error
		if headers, err = withDelay(headers, m.Delay); err != nil {
			return nil, err
		}
	}
	dst, err := property.AppendHeaders(dst, headers)
	if err != nil {
		return nil, invalid("invalid message headers: %v", err)
	}
	return dst, nil
}

// decodeMessage returns a Message that shares nothing mutable with the broker.
func decodeMessage(properties property.List, body string) Message {
	m := Message{Body: []byte(body)}
	for id, value := range properties.All() {
		switch id {
		case property.ContentType:
			m.ContentType = value
		case property.ContentEncoding:
			m.ContentEncoding = value
		case property.Headers:
			m.Headers = field.Table(value).Decode()
		case property.DeliveryMode:
			m.DeliveryMode = value[0]
		case property.Priority:
			m.Priority = value[0]
		case property.CorrelationID:
			m.CorrelationID = value
		case property.ReplyTo:
			m.ReplyTo = value
		case property.Expiration:
			if m.Expiration, _ = parseExpiration(value); m.Expiration == 0 {
				m.Expiration = Immediately
			}
		case property.MessageID:
			m.MessageID = value
		case property.Timestamp:
			m.Timestamp = time.Unix(int64(field.Uint(value)), 0)
		case property.Type:
			m.Type = value
		case property.UserID:
			m.UserID = value
		case property.AppID:
			m.AppID = value
		}
	}
	return m
}
