package warren

import (
	"maps"
	"math"
	"strconv"
	"time"

	"github.com/warren/warren/internal/clock"
	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/property"
)

const (
	delayedMessage      ExchangeType = "x-delayed-message"
	delayedTypeArgument              = "x-delayed-type"
	delayHeader                      = "x-delay"
	maxDelay                         = math.MaxUint32 * time.Millisecond // the plugin's, about 49 days
)

// routingType returns the type whose bindings the exchange has.
func (s exchangeSpec) routingType() (ExchangeType, error) {
	if s.kind != delayedMessage {
		return s.kind, nil
	}
	name, _ := s.args.Get(delayedTypeArgument).Text()
	if _, known := exchangeTypes[ExchangeType(name)]; !known {
		return "", invalid("Invalid argument, 'x-delayed-type' must be an existing exchange type")
	}
	return ExchangeType(name), nil
}

func withDelay(headers Table, delay time.Duration) (Table, error) {
	if delay < 0 || delay > maxDelay {
		return nil, invalid("the message's Delay must be between 0 and %v, not %v", maxDelay, delay)
	}
	headers = maps.Clone(headers)
	insert(&headers, delayHeader, any(clock.Milliseconds(delay)))
	return headers, nil
}

// delayOf returns 0 unless the header asks for a delay that the plugin honours.
func delayOf(properties property.List) time.Duration {
	value := properties.Headers().Get(delayHeader)
	n, _ := value.Int()
	if text, ok := value.Text(); ok {
		n, _ = strconv.ParseInt(text, 10, 64)
	}
	if n <= 0 || n > math.MaxUint32 {
		return 0
	}
	return clock.Duration(n)
}

// markDelayServed negates the header, as the plugin does.
func markDelayServed(c *message.Contents) {
	if delay := delayOf(c.Properties); delay > 0 {
		c.Properties = withHeaders(c.Properties, Table{delayHeader: -delay.Milliseconds()})
	}
}
