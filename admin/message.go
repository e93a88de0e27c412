package admin

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/record"
)

type properties struct {
	ContentType     string       `json:"content_type,omitempty"`
	ContentEncoding string       `json:"content_encoding,omitempty"`
	Headers         record.Table `json:"headers,omitempty"`
	DeliveryMode    uint8        `json:"delivery_mode,omitempty"`
	Priority        uint8        `json:"priority,omitempty"`
	CorrelationID   string       `json:"correlation_id,omitempty"`
	ReplyTo         string       `json:"reply_to,omitempty"`
	Expiration      string       `json:"expiration,omitempty"`
	MessageID       string       `json:"message_id,omitempty"`
	Timestamp       int64        `json:"timestamp,omitempty"`
	Type            string       `json:"type,omitempty"`
	UserID          string       `json:"user_id,omitempty"`
	AppID           string       `json:"app_id,omitempty"`
}

// MarshalJSON writes an empty list for none, as RabbitMQ does.
func (p properties) MarshalJSON() ([]byte, error) {
	type plain properties
	data, err := json.Marshal(plain(p))
	if string(data) == "{}" {
		return []byte("[]"), nil
	}
	return data, err
}

// UnmarshalJSON takes that list too.
func (p *properties) UnmarshalJSON(data []byte) error {
	type plain properties
	if string(data) == "[]" {
		return nil
	}
	return json.Unmarshal(data, (*plain)(p))
}

func propertiesOf(m warren.Message) properties {
	p := properties{
		ContentType: m.ContentType, ContentEncoding: m.ContentEncoding, Headers: m.Headers, DeliveryMode: m.DeliveryMode,
		Priority: m.Priority, CorrelationID: m.CorrelationID, ReplyTo: m.ReplyTo, MessageID: m.MessageID,
		Type: m.Type, UserID: m.UserID, AppID: m.AppID,
	}
	if m.Expiration != 0 {
		p.Expiration = strconv.FormatInt(max(m.Expiration, 0).Milliseconds(), 10)
	}
	if !m.Timestamp.IsZero() {
		p.Timestamp = m.Timestamp.Unix()
	}
	return p
}

func (p properties) message(body []byte) (m warren.Message, err error) {
	m = warren.Message{
		Body: body, ContentType: p.ContentType, ContentEncoding: p.ContentEncoding, Headers: p.Headers, DeliveryMode: p.DeliveryMode,
		Priority: p.Priority, CorrelationID: p.CorrelationID, ReplyTo: p.ReplyTo, MessageID: p.MessageID,
		Type: p.Type, UserID: p.UserID, AppID: p.AppID,
	}
	if p.Timestamp != 0 {
		m.Timestamp = time.Unix(p.Timestamp, 0)
	}
	if p.Expiration == "" {
		return m, nil
	}
	milliseconds, err := strconv.ParseUint(p.Expiration, 10, 43) // as many as a Duration holds
	if err != nil {
		return m, fmt.Errorf("invalid expiration '%s': it must be a number of milliseconds", p.Expiration)
	}
	m.Expiration = time.Duration(milliseconds) * time.Millisecond
	if milliseconds == 0 {
		m.Expiration = warren.Immediately
	}
	return m, nil
}

// messageHead is all of a message but its payload.
type messageHead struct {
	Exchange        string     `json:"exchange"`
	RoutingKey      string     `json:"routing_key"`
	Redelivered     bool       `json:"redelivered"`
	Left            int        `json:"message_count"`
	Properties      properties `json:"properties"`
	PayloadBytes    int        `json:"payload_bytes"`
	PayloadEncoding string     `json:"payload_encoding"`
}

func describeHead(d warren.Delivery, left int, alwaysBase64 bool) messageHead {
	body := d.BodyString()
	h := messageHead{
		Exchange: d.Exchange(), RoutingKey: d.RoutingKey(), Redelivered: d.Redelivered(), Left: left, Properties: propertiesOf(d.Message()),
		PayloadBytes: len(body), PayloadEncoding: "string",
	}
	if alwaysBase64 || !utf8.ValidString(body) {
		h.PayloadEncoding = "base64"
	}
	return h
}

// encode returns a part of the payload in the message's encoding.
func (h messageHead) encode(part string) string {
	if h.PayloadEncoding == "base64" {
		return base64.StdEncoding.EncodeToString([]byte(part))
	}
	return part
}
