package warren

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/internal/property"
)

// compose checks a message for this exchange and makes its parcel.
func (x *Exchange) compose(key string, m *Message) (*parcel, error) {
	if !m.hasProperties() {
		return x.seal(key, nil, m.Body)
	}
	if m.Delay > 0 && x.delayer == nil {
		return nil, invalid("the message has a Delay, but %s does not delay: declare it with ExchangeOptions.Delayed", x.resource())
	}
	var scratch [512]byte
	properties, err := m.appendProperties(scratch[:0])
	if err != nil {
		return nil, err
	}
	p, err := x.seal(key, properties, m.Body)
	if err != nil {
		return nil, err
	}
	return readProperties(p)
}

// composeEncoded is compose for properties that come from the wire.
func (x *Exchange) composeEncoded(key string, properties, body []byte) (*parcel, error) {
	p, err := x.seal(key, properties, body)
	if err != nil || len(properties) == 0 {
		return p, err
	}
	if err := p.properties().Check(); err != nil {
		return nil, refusal(codeFrameError, ErrInvalid, "invalid message properties: %v", err)
	}
	return readProperties(p)
}

func (x *Exchange) seal(key string, properties, body []byte) (*parcel, error) {
	switch limit := x.vhost.broker.options.MaxBodySize; {
	case len(key) > maxName:
		return nil, nameTooLong("routing key", key)
	case len(body) > limit:
		return nil, invalid("message size %d is larger than configured max size %d", len(body), limit)
	case len(properties) > field.MaxSize:
		return nil, invalid("the message's properties and headers have %d bytes, over the limit of %d", len(properties), field.MaxSize)
	}
	var c contents // a literal would be built aside, and copied
	c.body, c.key, c.exchange, c.properties = view(body), key, x.name, property.List(view(properties))
	return c.seal(), nil
}

// readProperties notes those of a new parcel's properties that the broker acts on.
func readProperties(p *parcel) (*parcel, error) {
	properties := p.properties()
	if mode, ok := properties.Get(property.DeliveryMode); ok && mode[0] == Persistent {
		p.flags |= persistentFlag
	}
	if priority, ok := properties.Get(property.Priority); ok {
		p.priority = priority[0]
	}
	if text, ok := properties.Get(property.Expiration); ok {
		ttl, err := parseExpiration(text)
		if err != nil {
			return nil, err
		}
		if p.flags |= expiresFlag; len(text) > 1 && text[0] <= '0' { // RabbitMQ drops a sign and leading zeros
			p = p.withProperties(properties.With(property.Expiration, strconv.FormatInt(ttl.Milliseconds(), 10)))
		}
	}
	if headers := properties.Headers(); strings.Contains(string(headers), "CC") {
		return readOtherKeys(p, headers)
	}
	return p, nil
}

// readOtherKeys takes further routing keys from the CC and BCC headers, and
// removes BCC.
func readOtherKeys(p *parcel, headers field.Table) (*parcel, error) {
	cc, bcc := headers.Get("CC"), headers.Get("BCC")
	if cc == "" && bcc == "" {
		return p, nil
	}
	if err := cmp.Or(checkKeyList("CC", cc), checkKeyList("BCC", bcc)); err != nil {
		return nil, err
	}
	c := p.open()
	c.otherKeys = field.Texts(slices.Concat(texts(cc), texts(bcc)))
	if bcc != "" {
		c.properties = c.properties.With(property.Headers, string(headers.Without("BCC")))
	}
	return c.seal(), nil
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
	if err != nil || n < 0 || n > maxMilliseconds {
		return 0, invalid("invalid expiration '%s': %s", text, expirationProblem(text))
	}
	return duration(n), nil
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
// are the broker's own, so they always encode, and no size limit applies: a
// history of deaths that was left out could not cut a cycle.
func withHeaders(properties property.List, headers Table) property.List {
	merged, _ := properties.Headers().With(headers)
	return properties.With(property.Headers, string(merged))
}
