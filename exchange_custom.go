package warren

import (
	"fmt"
	"maps"
	"runtime/debug"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/warren/warren/internal/rabbit"
)

// Router is an exchange type of the program's own, for [Options.ExchangeTypes].
// The broker keeps the bindings, so a Router needs no state.
//
// Its functions run on any goroutine, several at once, under no lock, and may
// call the broker, except that [Broker.Close] may wait for them. They may keep and
// change all that they are given. A panic in one is logged, and fails only the
// call that led to it, with [ErrRouter].
type Router struct {
	// Route returns those of the exchange's bindings that a message matches. They
	// come sorted by destination. The first key is the routing key, and any others
	// are from the CC and BCC headers.
	Route func(x *Exchange, keys []string, m Message, bindings []*Binding) []*Binding
	// CheckExchange, if set, may refuse a declaration's arguments. The caller gets
	// its error together with [ErrInvalid]. What a store holds is not checked again.
	CheckExchange func(args Table) error
	// CheckBinding, if set, may refuse a binding in the same way.
	CheckBinding func(key string, args Table) error
}

func checkRouters(routers map[ExchangeType]Router) error {
	for _, kind := range slices.Sorted(maps.Keys(routers)) {
		switch {
		case kind.builtIn():
			return invalid("option ExchangeTypes has '%s', which is a built-in type", kind)
		case routers[kind].Route == nil:
			return invalid("option ExchangeTypes has no Route for '%s'", kind)
		}
		if err := checkRequiredName("name of an exchange type", string(kind)); err != nil {
			return err
		}
	}
	return nil
}

// customRouter is one exchange of a [Router]'s type.
type customRouter struct {
	Router
	sortedBindings
	exchange *Exchange
	failures failureLog
}

func (r Router) checkExchange(b *Broker, exchange resource, spec exchangeSpec) (err error) {
	if r.CheckExchange == nil {
		return nil
	}
	defer new(failureLog).catch(b, exchange, spec.routingType(), &err)
	if err := r.CheckExchange(spec.args.Decode()); err != nil {
		return refusal(rabbit.PreconditionFailed, ErrInvalid, "invalid arguments for %s: %v", exchange, err).and(err)
	}
	return nil
}

func (r *customRouter) checkBinding(id bindingID) (err error) {
	x := r.exchange
	if r.CheckBinding == nil {
		return nil
	}
	defer r.failures.catch(x.vhost.broker, x.resource(), x.routingType(), &err)
	if err := r.CheckBinding(id.key, id.args.Decode()); err != nil {
		return refusal(rabbit.PreconditionFailed, ErrInvalid, "invalid binding '%s' from %s: %v", id.key, x.resource(), err).and(err)
	}
	return nil
}

func (r *customRouter) route(w *walk) {
	x := r.exchange
	r.mu.RLock()
	bindings := slices.Clone(r.sorted)
	r.mu.RUnlock()
	if len(bindings) == 0 {
		return
	}
	// The contents point into the publisher's buffers, and the Router may keep what it gets.
	var keys []string
	for key := range w.keys {
		keys = append(keys, strings.Clone(key))
	}
	m := decodeMessage(cloneText(w.contents.Properties), visibleBody(w.contents.Body, w.contents.Flags))

	defer r.failures.catch(x.vhost.broker, x.resource(), x.routingType(), &w.err)
	for _, b := range r.Route(x, keys, m, bindings) {
		if b == nil || b.source != x {
			panic("Route returned a binding that is not one of the exchange's")
		}
		w.add(b)
	}
}

func cloneText[T ~string](text T) T { return T(strings.Clone(string(text))) }

// failureLog logs a Router's panics, but at most one in a second, since a mass of
// dead letters can cause one each.
type failureLog struct {
	count      atomic.Int64
	quietUntil atomic.Pointer[time.Time]
}

// catch is deferred. It turns a panic into an error.
func (l *failureLog) catch(b *Broker, exchange resource, kind ExchangeType, err *error) {
	cause := recover()
	if cause == nil {
		return
	}
	// The code is one that closes only the channel of an AMQP client.
	*err = refusal(rabbit.PreconditionFailed, ErrRouter, "the type '%s' of %s failed: %v", kind, exchange, cause)
	count, now := l.count.Add(1), time.Now()
	if until := l.quietUntil.Load(); until != nil && now.Before(*until) {
		return
	}
	until := now.Add(time.Second)
	l.quietUntil.Store(&until)
	b.logger().Error("warren: exchange type failed", "type", kind, "exchange", exchange.name, "vhost", exchange.vhost,
		"failures", count, "panic", fmt.Sprint(cause), "stack", string(debug.Stack()))
}
