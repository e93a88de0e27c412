package warren

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/warren/warren/internal/clock"
	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/property"
	"github.com/warren/warren/internal/rabbit"
)

// scratchBuffers stand in for the caller's stack, which a recursive encoder would
// force onto the heap.
var scratchBuffers = sync.Pool{New: func() any { return new([]byte) }}

// composePlain is compose for a plain handle, which keeps a message unless told not to.
func (p *publication) composePlain(x *Exchange, key string, m *Message) error {
	err := p.compose(x, key, m)
	if err == nil && m.ReplyTo == DirectReplyTo {
		return errNoReplyConsumer
	}
	if m.DeliveryMode == 0 {
		p.Flags |= message.Persistent
	}
	if p.compact {
		p.Flags |= message.Compact
	}
	return err
}

// compose checks a message for an exchange, and makes it p's contents.
func (p *publication) compose(x *Exchange, key string, m *Message) error {
	p.OtherKeys, p.Priority, p.Flags = "", m.Priority, 0
	if !m.hasProperties() {
		return x.fill(&p.Contents, key, nil, m.Body)
	}
	if p.scratch == nil {
		p.scratch = scratchBuffers.Get().(*[]byte)
	}
	return x.composeInto(&p.Contents, p.scratch, key, m)
}

// composeInto fills c, whose properties it encodes into scratch.
func (x *Exchange) composeInto(c *message.Contents, scratch *[]byte, key string, m *Message) error {
	if m.Delay > 0 && x.delayer == nil {
		return invalid("the message has a Delay, but %s does not delay: declare it with ExchangeOptions.Delayed", x.resource())
	}
	properties, err := m.appendProperties((*scratch)[:0])
	if err != nil {
		return err
	}
	if cap(properties) > cap(*scratch) {
		*scratch = properties
	}
	if err := x.fill(c, key, properties, m.Body); err != nil {
		return err
	}
	if m.Expiration != 0 || strings.Contains(string(c.Properties), "CC") {
		return readProperties(c)
	}
	c.Priority = m.Priority
	if m.DeliveryMode == Persistent {
		c.Flags |= message.Persistent
	}
	return nil
}

// composeEncoded is composeInto for properties that come from the wire.
func (x *Exchange) composeEncoded(c *message.Contents, key string, properties, body []byte) error {
	if err := x.fill(c, key, properties, body); err != nil || len(properties) == 0 {
		return err
	}
	if err := c.Properties.Check(); err != nil {
		return refusal(rabbit.FrameError, ErrInvalid, "invalid message properties: %v", err)
	}
	return readProperties(c)
}

func (x *Exchange) fill(c *message.Contents, key string, properties, body []byte) error {
	switch limit := x.vhost.broker.options.MaxBodySize; {
	case len(key) > maxName:
		return nameTooLong("routing key", key)
	case len(body) > limit:
		return invalid("message size %d is larger than configured max size %d", len(body), limit)
	case len(properties) > field.MaxSize:
		return invalid("the message's properties and headers have %d bytes, over the limit of %d", len(properties), field.MaxSize)
	}
	c.Body, c.Key, c.Exchange, c.Properties = message.View(body), key, x.name, property.List(message.View(properties))
	return nil
}

// readProperties notes those of a new message's properties that the broker acts on.
func readProperties(c *message.Contents) error {
	if mode, ok := c.Properties.Get(property.DeliveryMode); ok && mode[0] == Persistent {
		c.Flags |= message.Persistent
	}
	if priority, ok := c.Properties.Get(property.Priority); ok {
		c.Priority = priority[0]
	}
	if text, ok := c.Properties.Get(property.Expiration); ok {
		ttl, err := parseExpiration(text)
		if err != nil {
			return err
		}
		c.Flags |= message.Expires
		if len(text) > 1 && text[0] <= '0' { // RabbitMQ drops a sign and leading zeros
			c.Properties = c.Properties.With(property.Expiration, strconv.FormatInt(ttl.Milliseconds(), 10))
		}
	}
	if headers := c.Properties.Headers(); strings.Contains(string(headers), "CC") {
		return readOtherKeys(c, headers)
	}
	return nil
}

// readOtherKeys takes further routing keys from the CC and BCC headers, and
// removes BCC.
func readOtherKeys(c *message.Contents, headers field.Table) error {
	cc, bcc := headers.Get("CC"), headers.Get("BCC")
	if cc == "" && bcc == "" {
		return nil
	}
	if err := cmp.Or(checkKeyList("CC", cc), checkKeyList("BCC", bcc)); err != nil {
		return err
	}
	c.OtherKeys = field.Texts(slices.Concat(texts(cc), texts(bcc)))
	if bcc != "" {
		c.Properties = c.Properties.With(property.Headers, string(headers.Without("BCC")))
	}
	return nil
}

// expirationOf returns the TTL of a message that was checked when it was published.
func expirationOf(properties property.List) time.Duration {
	text, ok := properties.Get(property.Expiration)
	if !ok {
		return clock.Never
	}
	ttl, _ := parseExpiration(text)
	return ttl
}

func checkKeyList(header string, list field.Value) error {
	if list != "" && list.Type() != "array" {
		return invalid("invalid message: {unacceptable_type_in_header,%q,%s}", header, list.Type())
	}
	return nil
}

// texts returns the strings in an array.
func texts(list field.Value) (all []string) {
	for item := range list.Items() {
		if text, ok := item.Text(); ok {
			all = append(all, text)
		}
	}
	return all
}

func parseExpiration(text string) (time.Duration, error) {
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || n < 0 || n > clock.MaxMilliseconds {
		return 0, invalid("invalid expiration '%s': %s", text, expirationProblem(text))
	}
	return clock.Duration(n), nil
}

// expirationProblem says, in RabbitMQ's words, what is wrong with a bad one.
func expirationProblem(text string) string {
	digits := text
	if strings.IndexAny(text, "+-") == 0 {
		digits = text[1:]
	}
	switch rest := strings.TrimLeft(digits, "0123456789"); {
	case rest == digits:
		return "no_integer"
	case rest != "":
		return "{leftover_string," + strconv.Quote(rest) + "}"
	case text[0] == '-':
		return "{value_negative," + text + "}"
	}
	return "{value_too_large," + digits + "}"
}

// withHeaders returns properties with the given headers added or replaced. They
// are the broker's own, so they always encode, and no size limit applies.
func withHeaders(properties property.List, headers Table) property.List {
	merged, _ := properties.Headers().With(headers)
	return properties.With(property.Headers, string(merged))
}
