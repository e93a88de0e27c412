package warren

import (
	"cmp"
	"strings"
	"sync/atomic"

	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/internal/rabbit"
)

// ExchangeType is the rule by which an exchange matches its bindings: one of the
// constants, or a name in [Options.ExchangeTypes].
type ExchangeType string

const (
	// Direct matches a binding whose key is the routing key.
	Direct ExchangeType = "direct"
	// Fanout matches every binding.
	Fanout ExchangeType = "fanout"
	// Topic matches keys of words between dots. In a binding key, * stands for
	// exactly one word and # for any number.
	Topic ExchangeType = "topic"
	// Headers matches a message's headers against a binding's arguments: all of
	// them, or any one if "x-match" is "any". As in RabbitMQ, a time in a header
	// matches its Unix milliseconds, and not the same time in a binding.
	Headers ExchangeType = "headers"
	// ConsistentHash sends each routing key to one binding, always the same, and
	// the one that RabbitMQ's plugin picks. A binding key is a weight, such as "1".
	// The argument "hash-header" or "hash-property" names something to hash
	// instead of the key.
	ConsistentHash ExchangeType = "x-consistent-hash"
	// ModulusHash sends each routing key to one binding, the same one for as long
	// as the bindings stay the same, in whatever order they were made. It ignores
	// binding keys.
	ModulusHash ExchangeType = "x-modulus-hash"
	// Random sends each message to one binding at random. It ignores keys.
	Random ExchangeType = "x-random"
	// LocalRandom is Random, but takes only bindings to classic queues, with the
	// empty key.
	LocalRandom ExchangeType = "x-local-random"
)

// router is what differs between exchange types. Its route runs at any time,
// on any goroutine; the other methods run under the virtual host's lock.
type router interface {
	// bind returns an error, and changes nothing, if the binding makes no sense.
	bind(b *Binding) error
	unbind(b *Binding)
	// route adds what matches to w.
	route(w *walk)
}

// keyedRouter is a router that can often do without a walk, which takes a quarter off
// the time from publish to ack.
type keyedRouter interface {
	// lookUp returns the queues that key alone leads to. It returns nil if there are
	// none, if there is an exchange too, or if it cannot tell at once.
	lookUp(key string) []*Queue
}

// exchangeTypes are the built-in types, apart from the delaying one.
var exchangeTypes = map[ExchangeType]func(exchangeSpec) (router, error){
	Direct:         func(exchangeSpec) (router, error) { return new(directRouter), nil },
	Fanout:         func(exchangeSpec) (router, error) { return new(fanoutRouter), nil },
	Topic:          func(exchangeSpec) (router, error) { return new(topicTrie), nil },
	Headers:        func(exchangeSpec) (router, error) { return new(headersRouter), nil },
	ConsistentHash: newHashRouter,
	ModulusHash:    func(exchangeSpec) (router, error) { return new(modulusRouter), nil },
	Random:         func(exchangeSpec) (router, error) { return new(randomRouter), nil },
	LocalRandom:    func(exchangeSpec) (router, error) { return new(localRandomRouter), nil },
}

func (b *Broker) checkExchangeType(kind ExchangeType) error {
	_, custom := b.options.ExchangeTypes[kind]
	if custom || kind.builtIn() {
		return nil
	}
	err := refusal(rabbit.PreconditionFailed, ErrInvalid, "unknown exchange type '%s'", kind)
	if strings.HasPrefix(string(kind), "x-") {
		return err.and(ErrNotImplemented)
	}
	return err
}

func (kind ExchangeType) builtIn() bool { return exchangeTypes[kind] != nil || kind == delayedMessage }

// ExchangeOptions configure an exchange. The zero value gives the defaults.
type ExchangeOptions struct {
	// Durable must match on a redeclare. As in RabbitMQ 4.2, an exchange
	// survives a restart with or without it.
	Durable bool
	// AutoDelete deletes the exchange when its last binding goes.
	AutoDelete bool
	// Internal refuses publishers: only bindings and dead letters reach it.
	Internal bool
	// AlternateExchange takes the messages that match none of the bindings.
	AlternateExchange string
	// Delayed makes it hold each message for its [Message.Delay] before routing
	// it. That is RabbitMQ's type "x-delayed-message", which can also be given
	// as the type, with the argument "x-delayed-type".
	Delayed bool
	// Args are RabbitMQ's own arguments. They may not contradict a field.
	Args Table
}

// exchangeSpec is a declaration in its one internal form.
type exchangeSpec struct {
	kind                          ExchangeType
	durable, autoDelete, internal bool
	args                          field.Table
}

const alternateExchangeArgument = "alternate-exchange"

func (o ExchangeOptions) spec(r resource, kind ExchangeType) (spec exchangeSpec, err error) {
	a := newArguments(r, o.Args)
	option(&a, "AlternateExchange", alternateExchangeArgument, o.AlternateExchange)
	if o.Delayed && kind != delayedMessage {
		option(&a, "Delayed", delayedTypeArgument, string(kind))
		kind = delayedMessage
	}
	spec = exchangeSpec{kind: kind, durable: o.Durable, autoDelete: o.AutoDelete, internal: o.Internal}
	spec.args, err = a.table()
	return spec, cmp.Or(checkName("exchange name", r.name), checkName("alternate exchange", o.AlternateExchange), err)
}

// Exchange routes messages to queues and other exchanges. It is safe for
// concurrent use. Once it is deleted, its methods give [ErrNotFound].
type Exchange struct {
	vhost *VirtualHost
	name  string
	exchangeSpec
	router     router
	delayer    *delayer                // or nil
	alternate  atomic.Pointer[string]  // from the arguments or a policy
	writableBy atomic.Pointer[grant]   // the last permissions that allowed a publish
	barrier    atomic.Pointer[barrier] // or nil
	gone       tombstone
	storedAs   recordID // never changes

	// Guarded by vhost.mu.
	outgoing map[bindingID]*Binding
	incoming bindings
	policy   *policy
}

func newExchange(v *VirtualHost, name string, spec exchangeSpec, r router) *Exchange {
	return &Exchange{vhost: v, name: name, exchangeSpec: spec, router: r}
}

// DeclareExchange creates an exchange, or returns the one that exists if it is
// the same. Options may be nil.
//
// It returns [ErrConflict], naming the field, if one exists that differs,
// [ErrInvalid] for bad options, and [ErrAccessRefused] for the empty name and
// for a new one that starts with "amq.". An unknown type is [ErrInvalid] and, if it
// starts with "x-" as a plugin's does, [ErrNotImplemented] too.
func (v *VirtualHost) DeclareExchange(name string, kind ExchangeType, options *ExchangeOptions) (*Exchange, error) {
	return v.declareExchange(name, kind, orZero(options), nil)
}

var errDefaultExchange = forbidden("operation not permitted on the default exchange")

// declareExchange acts for a connection, or with full trust if that is nil.
func (v *VirtualHost) declareExchange(name string, kind ExchangeType, o ExchangeOptions, by *Connection) (_ *Exchange, err error) {
	defer v.broker.journal.AwaitDefinitions(&err)
	r := v.exchangeNamed(name)
	spec, err := o.spec(r, kind)
	if err := cmp.Or(v.broker.checkExchangeType(kind), err, checkNotDefault(name), by.may(configure, r)); err != nil {
		return nil, err
	}
	if custom, ok := v.broker.options.ExchangeTypes[spec.routingType()]; ok {
		if err := custom.checkExchange(v.broker, r, spec); err != nil {
			return nil, err
		}
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	x := v.exchanges.Get(name)
	if x == nil {
		err := cmp.Or(v.gone.err(), checkNotReserved(r), by.mayForward(r, spec.args, alternateExchangeArgument), v.broker.checkDelayedType(spec))
		if err != nil {
			return nil, err
		}
		return v.addExchangeLocked(name, spec)
	}
	if err := x.checkEquivalent(spec, by); err != nil {
		return nil, err
	}
	return x, nil
}

func (v *VirtualHost) addExchangeLocked(name string, spec exchangeSpec) (*Exchange, error) {
	x := newExchange(v, name, spec, nil)
	if err := x.makeRouter(); err != nil {
		return nil, err
	}
	if spec.kind == delayedMessage {
		x.delayer = newDelayer(x)
	}
	v.broker.save(&x.storedAs, x)
	x.choosePolicyLocked()
	v.exchanges.Set(name, x)
	v.announce(Event{Change: "exchange declared", Exchange: name})
	return x, nil
}

func (x *Exchange) makeRouter() (err error) {
	kind := x.routingType()
	if custom, ok := x.vhost.broker.options.ExchangeTypes[kind]; ok {
		x.router = &customRouter{exchange: x, Router: custom}
		return nil
	}
	if exchangeTypes[kind] == nil { // it comes from the store
		return invalid("%s has the type '%s', which is not in Options.ExchangeTypes", x.resource(), kind)
	}
	x.router, err = exchangeTypes[kind](x.exchangeSpec)
	return err
}

func checkNotDefault(exchange string) error {
	if exchange == "" {
		return errDefaultExchange
	}
	return nil
}

const reservedPrefix = "amq."

func checkNotReserved(r resource) error {
	if strings.HasPrefix(r.name, reservedPrefix) {
		return forbidden("%s name '%s' contains reserved prefix 'amq.*'", r.kind, r.name)
	}
	return nil
}

func (x *Exchange) checkEquivalent(spec exchangeSpec, by *Connection) error {
	r := x.resource()
	compared := []string{alternateExchangeArgument}
	if x.delayer != nil && by == nil { // the plugin does not compare it
		compared = append(compared, delayedTypeArgument)
	}
	return cmp.Or(
		checkEquivalent(r, "type", spec.kind, x.kind),
		checkEquivalent(r, "durable", spec.durable, x.durable),
		checkEquivalent(r, "auto_delete", spec.autoDelete, x.autoDelete),
		checkEquivalent(r, "internal", spec.internal, x.internal),
		checkEquivalentArguments(r, spec.args, x.args, compared...),
	)
}

// Name returns the exchange's name.
func (x *Exchange) Name() string { return x.name }

func (x *Exchange) resource() resource { return x.vhost.exchangeNamed(x.name) }

// DeleteOptions make a delete conditional. If a condition fails, the error is
// [ErrConflict].
type DeleteOptions struct {
	// IfUnused spares a queue with consumers, or an exchange that is the source
	// of a binding.
	IfUnused bool
	// IfEmpty spares a queue with ready messages, or an exchange with delayed ones.
	IfEmpty bool
}

// Delete removes the exchange and its bindings. Options may be nil. It returns
// [ErrAccessRefused] for a predeclared exchange.
func (x *Exchange) Delete(options *DeleteOptions) (err error) {
	defer x.vhost.broker.journal.AwaitDefinitions(&err)
	o := orZero(options)
	x.vhost.mu.Lock()
	defer x.vhost.mu.Unlock()
	if err := cmp.Or(x.gone.err(), checkDeletable(x.resource())); err != nil {
		return err
	}
	if o.IfUnused && len(x.outgoing) > 0 {
		return conflict("%s in use", x.resource())
	}
	if delayed, _ := x.delayer.load(); o.IfEmpty && delayed > 0 {
		return conflict("%s not empty", x.resource())
	}
	x.deleteLocked()
	return nil
}

func checkDeletable(exchange resource) error {
	if strings.HasPrefix(exchange.name, reservedPrefix) {
		return forbidden("deletion of system %s not allowed", exchange)
	}
	return checkNotDefault(exchange.name)
}

func (x *Exchange) deleteLocked() {
	x.vhost.broker.journal.DeleteDefinition(x.storedAs)
	x.shut(notFound(x.resource()), ReasonExchangeDeleted)
	x.vhost.exchanges.Delete(x.name)
	for _, b := range x.outgoing {
		b.removeLocked()
	}
	x.incoming.removeAllLocked()
	x.vhost.announce(Event{Change: "exchange deleted", Exchange: x.name})
}

func (x *Exchange) shut(cause error, reason Reason) {
	x.gone.set(cause)
	if x.delayer != nil {
		x.delayer.discardAll(reason)
	}
}
