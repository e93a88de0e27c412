package warren

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"strconv"
	"time"

	"github.com/warren/warren/internal/clock"
	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/property"
	"github.com/warren/warren/internal/rabbit"
)

const (
	delayedMessage      ExchangeType = "x-delayed-message"
	delayedTypeArgument              = "x-delayed-type"
	delayHeader                      = "x-delay"
	maxDelay                         = math.MaxUint32 * time.Millisecond // the plugin's, about 49 days
)

// routingType returns the type whose bindings the exchange has.
func (s exchangeSpec) routingType() ExchangeType {
	if s.kind != delayedMessage {
		return s.kind
	}
	name, _ := s.args.Get(delayedTypeArgument).Text()
	return ExchangeType(name)
}

func (b *Broker) checkDelayedType(s exchangeSpec) error {
	kind := s.routingType()
	if kind == "" || kind == delayedMessage {
		return invalid("Invalid argument, 'x-delayed-type' must be an existing exchange type")
	}
	return b.checkExchangeType(kind)
}

// delay reports whether x, a delaying exchange, is to hold the message.
func (w *walk) delay(x *Exchange) bool {
	header := w.contents.Properties.Headers().Get(delayHeader)
	delay, readable := parseDelay(header)
	if w.overAMQP && !readable {
		w.err = refusal(codeInternalError, ErrInvalid, "the header x-delay is not an integer: %s", rabbit.Term(header))
	}
	if delay == 0 || !canDelay(header, w.overAMQP) {
		return false
	}
	w.result.delayers = append(w.result.delayers, x.delayer)
	// The plugin says that it routed the message nowhere, so an alternate exchange gets a copy.
	w.matched, w.result.delayedOverAMQP = !w.overAMQP, w.overAMQP
	return true
}

// canDelay reports whether a header is of a type that counts. The plugin and the
// Go API differ in that.
func canDelay(header field.Value, overAMQP bool) bool {
	switch header.Type() {
	case "byte":
		return !overAMQP
	case "float", "double", "binary":
		return overAMQP
	}
	return true
}

// parseDelay returns 0 unless the header is a number in the plugin's range. It is
// not readable if it is text, but no integer.
func parseDelay(header field.Value) (_ time.Duration, readable bool) {
	n, isInteger := header.Int()
	milliseconds := float64(n) // exact within the range
	var err error
	if !isInteger {
		switch value := header.Decode().(type) {
		case string, []byte:
			n, err = strconv.ParseInt(fmt.Sprintf("%s", value), 10, 64)
			milliseconds = float64(n)
		case float32:
			milliseconds = float64(value)
		case float64:
			milliseconds = value
		}
	}
	if milliseconds >= 1 && milliseconds < 1<<32 {
		return clock.Duration(int64(milliseconds)), true
	}
	return 0, !errors.Is(err, strconv.ErrSyntax)
}

// delayOf returns the delay of a message that an exchange has chosen to hold.
func delayOf(properties property.List) time.Duration {
	delay, _ := parseDelay(properties.Headers().Get(delayHeader))
	return delay
}

func withDelay(headers Table, delay time.Duration) (Table, error) {
	if delay < 0 || delay > maxDelay {
		return nil, invalid("the message's Delay must be between 0 and %v, not %v", maxDelay, delay)
	}
	headers = maps.Clone(headers)
	insert(&headers, delayHeader, any(clock.Milliseconds(delay)))
	return headers, nil
}

// markDelayServed negates the header, as the plugin does.
func markDelayServed(c *message.Contents) {
	if delay := delayOf(c.Properties); delay > 0 {
		c.Properties = withHeaders(c.Properties, Table{delayHeader: -delay.Milliseconds()})
	}
}
