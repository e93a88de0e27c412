package conformance

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/frame"
	"github.com/warren/warren/internal/property"
)

type step struct {
	at place
	method
	unanswered bool
}

// nthDelivery stands for the tag of one of the channel's outstanding deliveries.
type nthDelivery int

const (
	scriptLength = 120
	autoAckTag   = "auto"  // starts the tag of each auto-ack consumer
	spareName    = "spare" // of a queue or an exchange that is seldom there
	anHour       = 3_600_000
)

var (
	queueNames    = []string{"q0", "q1", "q2"}
	exchangeNames = []string{"x0", "x1", "x2"}
)

// author writes the script of one seed. Each script has its own mix of features
// and operations, since rare meetings come up more often among few.
type author struct {
	*rand.Rand
	prefix                                     string
	quorum, instant, sharedLimit, transactions bool              // features that are in the mix
	stream                                     bool              // the last queue is one
	overflowing                                bool              // a publish may cause a dead letter
	mistakes                                   int               // in a hundred choices
	usual                                      map[string]method // the declaration of each name
	bindings                                   []method
	published                                  int
	places                                     []place
	at                                         place
	steps                                      []step
}

// script returns the same steps for a seed, whatever the prefix of their names.
func script(seed uint64, prefix string) []step {
	a := &author{Rand: rand.New(rand.NewPCG(seed, 0)), prefix: prefix, usual: map[string]method{}}
	a.quorum, a.mistakes = a.chance(30), oneOf(a, 0, 2, 5, 25)
	// In RabbitMQ a quorum queue races the clock for a message with a TTL of 0.
	a.instant, a.sharedLimit = !a.quorum && a.chance(40), !a.quorum && a.chance(25)
	a.transactions = !a.sharedLimit && a.chance(50)
	a.overflowing = a.instant || a.chance(40)
	a.stream = seed%5 == 0 && !a.sharedLimit
	a.places = []place{{0, 1}, {1, 1}, {0, 2}, {1, 2}}[:1+a.IntN(4)]
	a.at = a.places[0]
	for _, name := range exchangeNames {
		a.usual[prefix+name] = a.newExchange(prefix + name)
		a.add(a.usual[prefix+name])
	}
	for _, name := range queueNames {
		a.usual[prefix+name] = a.newQueue(prefix + name)
		a.add(a.usual[prefix+name])
	}
	for range 5 {
		a.bind()
	}
	var mix []func()
	for _, o := range a.operations() {
		mix = append(mix, slices.Repeat([]func(){o.write}, o.weight*oneOf(a, 0, 1, 1, 2))...)
	}
	mix = append(mix, slices.Repeat([]func(){a.publish}, 20)...)
	for len(a.steps) < scriptLength {
		a.at = oneOf(a, a.places...)
		oneOf(a, mix...)()
	}
	a.drain()
	return a.steps
}

type operation struct {
	weight int
	write  func()
}

func (a *author) operations() []operation {
	plain := func(id frame.Method, fields ...any) func() { return func() { a.add(call(id, fields...)) } }
	return []operation{
		{15, a.publish}, {10, a.get}, {6, a.consume}, {2, a.cancel}, {4, a.qos},
		{5, func() { a.settle(frame.BasicAck, a.chance(30)) }},
		{8, func() { a.settle(frame.BasicNack, a.chance(30), a.chance(60)) }},
		{8, func() { a.settle(frame.BasicReject, a.chance(40)) }},
		{1, plain(frame.BasicRecover, bits{true})},
		{4, a.redeclareQueue}, {2, a.redeclareExchange}, {4, a.bind}, {1, a.unbind}, {2, a.remove},
		{2, plain(frame.ConfirmSelect, bits{})}, {2, a.transact},
		{1, func() { a.add(closing(oneOf(a, frame.ChannelClose, frame.ChannelClose, frame.ConnectionClose))) }},
	}
}

func oneOf[T any](a *author, choices ...T) T { return choices[a.IntN(len(choices))] }

func (a *author) chance(percent int) bool { return a.IntN(100) < percent }
func (a *author) errs() bool              { return a.chance(a.mistakes) }
func (a *author) add(m method)            { a.steps = append(a.steps, step{at: a.at, method: m}) }
func (a *author) tell(m method)           { a.steps = append(a.steps, step{a.at, m, true}) }

func (a *author) queue() string {
	if a.errs() {
		return oneOf(a, "", a.prefix+spareName, "amq."+a.prefix)
	}
	return a.prefix + oneOf(a, queueNames...)
}

func (a *author) exchange() string {
	if a.errs() {
		return oneOf(a, "", a.prefix+spareName, "amq."+a.prefix)
	}
	return a.prefix + oneOf(a, exchangeNames...)
}

// mortal is the one queue with a dead-letter exchange, since the dead letters of
// two would race. So would a message and the dead letter that it causes: in an
// overflowing script, what is published to this queue goes to no other.
func (a *author) mortal() string { return a.prefix + queueNames[0] }

func (a *author) isStream(queue string) bool { return a.stream && queue == a.prefix+queueNames[2] }

func (a *author) key() string {
	return oneOf(a, "a", "a", "a.b", "", "a..b", a.prefix+oneOf(a, queueNames...), a.prefix+oneOf(a, queueNames...))
}

// oddValue is a value of any type, which few arguments will take.
func (a *author) oddValue() any {
	return oneOf[any](a, nil, true, false, int8(-1), uint8(200), int16(300), int32(anHour), int64(1)<<40,
		1.5, float32(2), "", "some", "lazy", "classic", []byte("some"), []any{"a", int32(1)}, warren.Table{"a": "b"})
}

var oddQueueArguments = strings.Fields(`x-expires x-message-ttl x-dead-letter-exchange x-dead-letter-routing-key
	x-dead-letter-strategy x-max-length x-max-length-bytes x-max-in-memory-length x-max-priority x-overflow x-queue-mode
	x-queue-version x-single-active-consumer x-queue-type x-queue-leader-locator x-max-age x-stream-filter-size-bytes x-unknown`)

func declareQueue(name string, flags bits, args warren.Table) method {
	return call(frame.QueueDeclare, reserved, name, flags, args)
}

func (a *author) newQueue(name string) method {
	args := warren.Table{}
	set := func(percent int, argument string, values ...any) {
		if a.chance(percent) {
			args[argument] = oneOf(a, values...)
		}
	}
	flags := bits{false, a.chance(30), a.chance(8), a.chance(12)}
	if a.isStream(name) {
		args["x-queue-type"] = "stream"
		set(20, "x-max-age", "1h", "7D")
		set(20, "x-max-length-bytes", 1<<30)
		if a.errs() {
			args[oneOf(a, "x-max-length", "x-message-ttl", "x-overflow", "x-max-priority")] = a.oddValue()
		}
		return declareQueue(name, bits{false, !a.errs(), a.errs(), a.errs()}, args)
	}
	if a.quorum && a.chance(60) {
		args["x-queue-type"], flags = "quorum", bits{false, !a.errs(), a.errs(), a.errs()}
		set(50, "x-delivery-limit", 0, 1, int32(2), -1)
	} else if !a.instant { // RabbitMQ may deliver a message that has expired in a priority queue
		set(30, "x-max-priority", 0, 1, int16(5), uint8(9))
	}
	set(30, "x-max-length", 0, 1, int32(2), int8(4))
	set(12, "x-max-length-bytes", 0, 8, 20)
	set(35, "x-overflow", "drop-head", "reject-publish", "reject-publish-dlx")
	if args["x-queue-type"] == "quorum" && args["x-overflow"] == "reject-publish" {
		// A known difference: just under the limit, RabbitMQ refuses only some channels.
		delete(args, "x-max-length-bytes")
		args["x-max-length"] = oneOf(a, 0, 1000)
	}
	if args["x-delivery-limit"] == nil { // a known difference: together they can stall RabbitMQ's queue
		set(20, "x-single-active-consumer", true, true, false)
	}
	set(15, "x-message-ttl", a.ttl())
	set(5, "x-expires", anHour)
	if name == a.mortal() {
		if set(90, "x-dead-letter-exchange", "", a.exchange(), a.exchange()); args["x-dead-letter-exchange"] != nil {
			set(60, "x-dead-letter-routing-key", a.key())
		}
		if !a.overflowing {
			delete(args, "x-max-length")
			delete(args, "x-max-length-bytes")
		}
	}
	if a.errs() {
		args[oneOf(a, oddQueueArguments...)] = a.oddValue()
		if a.instant { // as above, since an odd value may be a valid one
			delete(args, "x-max-priority")
		}
		if n, short := args["x-expires"]; short && n != anHour {
			args["x-expires"] = oneOf[any](a, 0, -1, "1", 1.5)
		}
		if n, short := args["x-message-ttl"]; short && (n == uint8(200) || n == int16(300)) {
			args["x-message-ttl"] = anHour
		}
	}
	return declareQueue(name, flags, args)
}

// ttl is over at once or never, so that no result depends on the clock.
func (a *author) ttl() int {
	if a.instant && a.chance(60) {
		return 0
	}
	return anHour
}

func (a *author) newExchange(name string) method {
	kind, args := oneOf(a, "direct", "fanout", "fanout", "topic", "topic", "headers"), warren.Table{}
	if a.chance(25) {
		args["alternate-exchange"] = oneOf(a, a.exchange(), a.exchange(), "")
	}
	if a.errs() {
		args[oneOf(a, "alternate-exchange", "x-unknown")] = a.oddValue()
	}
	if a.errs() {
		kind = oneOf(a, "Direct", "x-unknown")
	}
	return call(frame.ExchangeDeclare, reserved, name, kind, bits{false, a.chance(30), a.chance(15), a.chance(7)}, args)
}

func (a *author) redeclareQueue() {
	name := a.queue()
	switch usual, known := a.usual[name]; {
	case name == "" || a.chance(15): // the two brokers would make up different names
		a.add(declareQueue(name, bits{true}, nil))
	case !known || a.errs() || a.errs():
		a.add(a.newQueue(name))
	default:
		a.add(usual)
	}
}

func (a *author) redeclareExchange() {
	name := a.exchange()
	switch usual, known := a.usual[name]; {
	case a.chance(30):
		a.add(call(frame.ExchangeDeclare, reserved, name, "", bits{true}, warren.Table{}))
	case !known || a.errs() || a.errs():
		a.add(a.newExchange(name))
	default:
		a.add(usual)
	}
}

func (a *author) headers() warren.Table {
	headers := warren.Table{}
	for range a.IntN(3) {
		headers[oneOf(a, "h", "i", "x-h")] = oneOf[any](a, "1", "1", []byte("1"), 1, int8(1), 1.0, float32(1), true, nil, []any{"1"})
	}
	return headers
}

func (a *author) newBinding() method {
	args := warren.Table{}
	if a.chance(40) {
		if args = a.headers(); a.chance(60) {
			args["x-match"] = oneOf(a, "all", "any", "all-with-x", "any-with-x")
		}
	}
	if a.errs() {
		args["x-match"] = a.oddValue()
	}
	key := oneOf(a, a.key(), oneOf(a, "#", "*", "a.*", "a.#", "#.b", "*.#", "a.*.b"))
	if a.chance(20) {
		return call(frame.ExchangeBind, reserved, a.exchange(), a.exchange(), key, bits{}, args)
	}
	queue := a.queue()
	for a.overflowing && (queue == a.mortal() || queue == "") {
		queue = a.queue()
	}
	return call(frame.QueueBind, reserved, queue, a.exchange(), key, bits{}, args)
}

func (a *author) bind() {
	a.bindings = append(a.bindings, a.newBinding())
	a.add(a.bindings[len(a.bindings)-1])
}

func (a *author) unbind() {
	if m := oneOf(a, append(a.bindings, a.newBinding())...); m.id == frame.ExchangeBind {
		a.add(call(frame.ExchangeUnbind, m.fields...))
	} else {
		a.add(call(frame.QueueUnbind, slices.Concat(m.fields[:4], m.fields[5:])...))
	}
}

func (a *author) remove() {
	a.add(oneOf(a,
		call(frame.QueuePurge, reserved, a.queue(), bits{}),
		call(frame.QueueDelete, reserved, a.queue(), bits{a.chance(30), a.chance(30)}),
		call(frame.ExchangeDelete, reserved, a.exchange(), bits{a.chance(60)}),
	))
}

func (a *author) publish() {
	m := call(frame.BasicPublish, reserved, a.exchange(), a.key(), bits{a.chance(40)})
	if a.chance(50) {
		m.fields[1], m.fields[2] = "", a.queue()
	}
	a.published++
	m.body = fmt.Sprint(a.published, strings.Repeat(".", a.IntN(6)))
	set := func(when bool, id property.ID, value string) {
		if when {
			m.properties = m.properties.With(id, value)
		}
	}
	headers := a.headers()
	for _, name := range []string{"CC", "BCC"} {
		if a.chance(12) {
			headers[name] = []any{a.key(), a.key()}[:a.IntN(3)]
		}
	}
	// One mistake at most: of two, the brokers may name different ones.
	wrong, mistake := a.errs(), a.IntN(4)
	if wrong && mistake == 3 {
		headers[oneOf(a, "CC", "BCC", "x-death", "x-delivery-count", "x-first-death-queue")] = a.oddValue()
	}
	if a.overflowing && (m.fields[2] == a.mortal() || strings.Contains(fmt.Sprint(headers), a.mortal())) {
		delete(headers, "CC")
		delete(headers, "BCC")
	}
	set(len(headers) > 0 || a.chance(10), property.Headers, string(encode(headers)))
	set(a.chance(30), property.DeliveryMode, oneOf(a, "\x01", "\x02"))
	set(a.chance(50), property.Priority, oneOf(a, "\x00", "\x01", "\x04", "\x05", "\x09", "\xc8"))
	set(a.chance(20), property.Expiration, fmt.Sprint(a.ttl()))
	switch mistake {
	case 0:
		set(wrong, property.Expiration, oneOf(a, "", "soon", "-1", "1.5", "1 ", "+3600000", "315360000001", "99999999999999999999"))
	case 1:
		set(wrong, property.UserID, oneOf(a, "guest", "other", ""))
	case 2:
		set(wrong, property.ReplyTo, warren.DirectReplyTo)
	}
	a.tell(m)
}

func (a *author) get() { a.add(call(frame.BasicGet, reserved, a.queue(), bits{a.chance(20)})) }

func (a *author) consume() {
	queue, tag, autoAck, args := a.queue(), fmt.Sprint("c", len(a.steps)), a.chance(15), warren.Table{}
	if a.sharedLimit { // or else queues and channels would race for the room
		a.at, queue = a.places[0], a.prefix+queueNames[1]
	}
	if a.isStream(queue) {
		args["x-stream-offset"] = oneOf[any](a, "first", "first", "next", 0, int32(2))
	}
	if a.chance(30) {
		args["x-priority"] = oneOf[any](a, int8(-1), 0, int32(5))
	}
	if a.errs() {
		args[oneOf(a, "x-priority", "x-cancel-on-ha-failover", "x-stream-offset", "x-unknown")] = a.oddValue()
	}
	if a.errs() {
		queue, autoAck = warren.DirectReplyTo, a.chance(80)
	}
	if autoAck {
		tag = autoAckTag + tag
	}
	if a.chance(60) {
		a.qos()
	}
	a.add(call(frame.BasicConsume, reserved, queue, tag, bits{false, autoAck, a.chance(8)}, args))
}

func (a *author) cancel() {
	tags := []any{"unknown"}
	for _, s := range a.steps {
		if s.id == frame.BasicConsume && s.at == a.at {
			tags = append(tags, s.fields[2])
		}
	}
	a.add(call(frame.BasicCancel, oneOf(a, tags...), bits{}))
}

func (a *author) qos() {
	a.add(call(frame.BasicQos, uint32(0), oneOf[uint16](a, 0, 1, 1, 1, 2, 3), bits{a.sharedLimit && a.chance(50)}))
}

func (a *author) settle(id frame.Method, flags ...bool) {
	var tag any = nthDelivery(a.IntN(12))
	if a.errs() {
		tag = oneOf[uint64](a, 0, 1000)
	}
	a.tell(call(id, tag, bits(flags)))
}

func (a *author) transact() {
	if !a.transactions {
		return
	}
	if !a.errs() {
		a.add(call(frame.TxSelect))
	}
	for range a.IntN(4) {
		oneOf(a, a.publish, a.get, func() { a.settle(frame.BasicNack, false, a.chance(50)) })()
	}
	a.add(call(oneOf(a, frame.TxCommit, frame.TxCommit, frame.TxRollback)))
}

// drain ends a script by showing what is left in the queues.
func (a *author) drain() {
	for _, a.at = range a.places {
		a.add(closing(frame.ChannelClose))
	}
	for _, name := range queueNames {
		if a.isStream(a.prefix + name) {
			a.add(call(frame.BasicQos, uint32(0), uint16(1000), bits{false}))
			a.add(call(frame.BasicConsume, reserved, a.prefix+name, name, bits{}, warren.Table{"x-stream-offset": "first"}))
			continue
		}
		a.add(call(frame.BasicConsume, reserved, a.prefix+name, autoAckTag+name, bits{false, true}, warren.Table{}))
	}
}
