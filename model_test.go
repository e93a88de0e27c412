package warren_test

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/warren/warren"
)

// For a long run: go test -run TestRandomOperations -rapid.checks 20000 -rapid.seed 0
func TestRandomOperationsAgreeWithTheModel(t *testing.T) {
	modelDefaultFlags(t, map[string]string{"rapid.seed": "1", "rapid.checks": "300", "rapid.steps": "120", "rapid.nofailfile": "true"})
	var compared, contested, unfitted int
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			r := newModelRun(t)
			defer r.broker.Close()
			operations := r.operations()
			names := slices.Sorted(maps.Keys(operations))
			// The commonest operations come more than once.
			names = append(names, "declare", "declare", "bind", "consume", "receive", "receiveNotices", "get", "settle", "settleTag")
			names = append(names, slices.Repeat([]string{"publish", "settle", "settleTag"}, 3)...)
			t.Repeat(map[string]func(*rapid.T){"step": func(t *rapid.T) {
				r.T = t
				name := modelPick(r, "operation", names...)
				if r.contested {
					contested++
					return
				}
				operations[name]()
				r.routeDeadLetters()
				r.sleep(time.Microsecond) // so that deadlines from two steps differ
				r.compare()
				compared++
			}})
			r.finish()
			unfitted += r.unfitted
		})
	})
	t.Logf("compared %d steps, passed over %d; %d publishes found no room", compared, contested, unfitted)
	require.LessOrEqual(t, contested, compared, "the model gave up on most steps")
}

// modelDefaultFlags sets, for one test, the flags that the command line left alone.
func modelDefaultFlags(t *testing.T, values map[string]string) {
	flag.Visit(func(f *flag.Flag) { delete(values, f.Name) })
	for name, value := range values {
		f := flag.Lookup(name).Value
		before := f.String()
		require.NoError(t, f.Set(value))
		t.Cleanup(func() { require.NoError(t, f.Set(before)) })
	}
}

// modelRun does each operation to a broker and to the model.
type modelRun struct {
	*rapid.T
	*model
	broker    *warren.Broker
	serial    int
	published int
	unfitted  int                                           // publishes that found no room
	unnoticed bool                                          // a read may stay counted until a timer rings, or the memory is needed
	limit     int                                           // of memory, or 0 for the default
	consumers []modelPair[*modelConsumer, *warren.Consumer] // of plain handles, as are the deliveries
	received  []modelPair[*modelDelivery, warren.Delivery]
	links     []modelPair[*modelConnection, *warren.Connection]
	handles   map[*modelChannel]*warren.Channel
}

type modelPair[M, R any] struct {
	model M
	real  R
}

var (
	modelHosts     = []string{"/", "/", "/", "other"}
	modelExchanges = []string{"amq.direct", "amq.fanout", "later"}
	modelVerdicts  = []modelVerdict{modelAck, modelNack, modelReject}
	// A queue dead-letters to itself or its partner, and only "a" and "b" are
	// bound, so that the copies of one publish seldom race for a queue.
	modelPartners = map[string]string{"a": "a.dead", "a.dead": "a", "b": "b.dead", "b.dead": "b"}
)

func newModelRun(t *rapid.T) *modelRun {
	r := &modelRun{
		T:       t,
		model:   &model{now: time.Now(), policies: map[modelPolicyKey]modelLimits{}, stirred: map[*modelQueue]bool{}},
		handles: map[*modelChannel]*warren.Channel{},
	}
	r.limit = modelPick(r, "memory limit", 0, 0, 0, 0, 16<<10, 96<<10)
	r.broker = must(warren.Open(&warren.Options{MemoryLimit: r.limit, Logger: slog.New(slog.DiscardHandler)}))
	for _, host := range modelHosts {
		r.declareHost(host)
	}
	r.declareNamed("/", "a", nil)
	r.declareNamed("/", "a.dead", nil)
	r.openChannel()
	return r
}

func (r *modelRun) operations() map[string]func() {
	rarely := func(operation func()) func() {
		return func() {
			if r.chance("really", 4) {
				operation()
			}
		}
	}
	onQueue := func(operation func(*modelQueue)) func() {
		return func() { modelWithOne(r, "queue", r.queues, operation) }
	}
	onChannel := func(operation func(*modelChannel)) func() {
		return func() { modelWithOne(r, "channel", r.channels, operation) }
	}
	return map[string]func(){
		"declare": r.declare, "bind": onQueue(r.bind), "policy": r.setPolicy,
		"delete": rarely(onQueue(r.deleteQueue)), "purge": rarely(onQueue(r.purge)),
		"publish": r.publishSome, "get": onQueue(r.getOne), "consume": onQueue(r.consume),
		"receive": r.receive, "settle": r.settleOne, "stop": r.stopConsumer,
		"openChannel": r.openChannel, "receiveNotices": onChannel(r.receiveNotices), "settleTag": onChannel(r.settleTag),
		"cancel": rarely(onChannel(r.cancel)), "recover": rarely(onChannel(r.recoverAll)), "share": onChannel(r.sharePrefetch),
		"endTransaction": onChannel(r.endTransaction), "closeChannel": rarely(onChannel(r.closeChannel)),
		"closeConnection": rarely(r.closeConnection), "restart": rarely(r.restartBroker), "deleteHost": rarely(r.deleteHost),
		"sleep": func() { r.sleep(time.Duration(modelPick(r, "milliseconds", 40, 100, 250, 1000)) * time.Millisecond) },
	}
}

// modelPick scatters its draws, since rapid favours small numbers.
func modelPick[T any](r *modelRun, label string, choices ...T) T {
	draw := rapid.Uint32().Draw(r.T, label)
	choice := choices[uint64(draw*2654435761)*uint64(len(choices))>>32]
	r.Logf("%s = %v", label, choice)
	return choice
}

func modelWithOne[T any](r *modelRun, label string, choices []T, do func(T)) {
	if len(choices) > 0 {
		do(modelPick(r, label, choices...))
	}
}

func (q *modelQueue) String() string { return q.host + " " + q.name }

func (r *modelRun) chance(label string, oneIn int) bool {
	return modelPick(r, label, append(make([]bool, oneIn-1), true)...)
}

// via returns a channel in that virtual host, or nil for plain handles.
func (r *modelRun) via(host string) *modelChannel {
	inside := modelWhere(r.channels, func(ch *modelChannel) bool { return ch.connection.host == host })
	return modelPick(r, "via", append([]*modelChannel{nil}, inside...)...)
}

func (r *modelRun) host(name string) *warren.VirtualHost { return must(r.broker.VirtualHost(name)) }
func (r *modelRun) real(q *modelQueue) *warren.Queue     { return must(r.host(q.host).Queue(q.name)) }

func (r *modelRun) sleep(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
	r.advance(time.Now())
}

func (r *modelRun) declareHost(name string) {
	v := must(r.broker.DeclareVirtualHost(name, nil))
	must(v.DeclareExchange("later", warren.Direct, &warren.ExchangeOptions{Delayed: true}))
}

func (r *modelRun) declare() {
	host, name := modelPick(r, "host", modelHosts...), modelPick(r, "name", "a", "a.dead", "b", "b.dead")
	if r.queue(host, name) == nil {
		r.declareNamed(host, name, r.via(host))
	}
}

func (r *modelRun) drawLimits() modelLimits {
	return modelLimits{
		length: modelPick(r, "max-length", modelNone, modelNone, modelNone, 0, 1, 3, 6),
		ttl:    modelPick(r, "ttl", modelNone, modelNone, modelNone, modelNone, 0, 130*time.Millisecond, 470*time.Millisecond),
	}
}

func (l modelLimits) table(prefix string) warren.Table {
	table := warren.Table{}
	if l.length != modelNone {
		table[prefix+"max-length"] = l.length
	}
	if l.ttl != modelNone {
		table[prefix+"message-ttl"] = l.ttl.Milliseconds()
	}
	return table
}

func (r *modelRun) declareNamed(host, name string, ch *modelChannel) {
	q := &modelQueue{model: r.model, host: host, name: name, limits: r.drawLimits(), bindings: map[modelRoute]bool{}}
	o := &q.options
	o.Args, o.SingleActiveConsumer = q.limits.table("x-"), r.chance("single active", 4)
	o.Overflow = modelPick(r, "overflow", "", "", warren.RejectPublish, warren.RejectPublishDLX)
	if q.deadLetter = modelPick(r, "dead letters", "", modelPartners[name], modelPartners[name], name); q.deadLetter != "" {
		o.Args["x-dead-letter-exchange"], o.DeadLetterRoutingKey = "", q.deadLetter
	}
	switch modelPick(r, "kind", "durable", "transient", "priority", "quorum", "auto-delete", "exclusive") {
	case "durable":
		o.Durable = true
	case "priority":
		o.Durable, o.MaxPriority = true, 5
	case "quorum":
		o.Durable, o.Type, o.DeliveryLimit = true, warren.Quorum, modelPick(r, "delivery limit", 0, 1, 2)
		if o.Overflow == warren.RejectPublishDLX { // which only Args can ask of it
			o.Overflow, o.Args["x-overflow"] = "", string(o.Overflow)
		}
	case "auto-delete":
		o.AutoDelete = true
	case "exclusive":
		if o.Exclusive = ch != nil; o.Exclusive {
			q.owner = ch.connection
		}
	}
	if ch != nil {
		must(r.handles[ch].DeclareQueue(name, o))
	} else {
		must(r.host(host).DeclareQueue(name, o))
	}
	r.queues = append(r.queues, q)
}

func (r *modelRun) bind(q *modelQueue) {
	if q.name != "a" && q.name != "b" {
		return
	}
	route := modelRoute{q.host, modelPick(r, "exchange", modelExchanges...), modelPick(r, "key", "a", "b")}
	binding := must(r.real(q).Bind(must(r.host(q.host).Exchange(route.exchange)), route.key, nil))
	if q.bindings[route] = true; r.chance("unbind", 4) {
		require.NoError(r, binding.Unbind())
		delete(q.bindings, route)
	}
}

func (r *modelRun) setPolicy() {
	key := modelPolicyKey{modelPick(r, "host", modelHosts...), modelPick(r, "name", "a", "b"), r.chance("operator", 2)}
	limits, v := r.drawLimits(), r.host(key.host)
	_, exists := r.policies[key]
	if definition := limits.table(""); len(definition) > 0 && !exists {
		require.NoError(r, v.SetPolicy(warren.Policy{Name: key.queue, Pattern: "^" + key.queue + "$", Definition: definition, Operator: key.operator}))
		r.policies[key] = limits
	} else {
		remove := map[bool]func(string) error{false: v.DeletePolicy, true: v.DeleteOperatorPolicy}[key.operator]
		r.expect(remove(key.queue), !exists, warren.ErrNotFound)
		delete(r.policies, key)
	}
	if q := r.queue(key.host, key.queue); q != nil {
		q.run()
	}
}

// expect requires that error if the operation is to fail, and else none.
func (r *modelRun) expect(err error, fails bool, cause error) bool {
	if !fails {
		cause = nil
	}
	require.ErrorIs(r, err, cause)
	return !fails
}

func (r *modelRun) deleteQueue(q *modelQueue) {
	o := warren.DeleteOptions{IfEmpty: !q.quorum() && r.chance("if empty", 4), IfUnused: !q.quorum() && r.chance("if unused", 4)}
	count, err := r.real(q).Delete(&o)
	if r.expect(err, o.IfEmpty && q.length() > 0 || o.IfUnused && len(q.consumers) > 0, warren.ErrConflict) {
		require.Equal(r, q.length(), count)
		r.delete(q)
	}
}

func (r *modelRun) purge(q *modelQueue) { require.Equal(r, len(q.purge()), must(r.real(q).Purge())) }

func (r *modelRun) publishSome() {
	host := modelPick(r, "host", modelHosts...)
	route := modelRoute{host, modelPick(r, "exchange", append([]string{"", "", ""}, modelExchanges...)...), modelPick(r, "key", "a", "a", "b")}
	ch := r.via(host)
	// Past a Go channel's 256, Cancel requeues, which the model leaves out.
	for n := modelPick(r, "messages", 1, 2, 4); n > 0 && r.published < 256 && !r.contested; n-- {
		r.publishOne(route, ch)
	}
}

func (r *modelRun) publishOne(route modelRoute, ch *modelChannel) {
	r.published++
	p := modelPublish{route: route, queues: r.route(route), modelMessage: modelMessage{
		body: r.drawBody(), priority: modelPick(r, "priority", 0, 1, 5, 9), persistent: r.chance("persistent", 2),
		ttl: modelPick(r, "expiration", modelNone, modelNone, modelNone, modelNone, 70*time.Millisecond, 310*time.Millisecond),
	}}
	if route.exchange == "later" {
		p.delay = modelPick[time.Duration](r, "delay", 0, 53, 211) * time.Millisecond
	}
	m := warren.Message{Body: []byte(p.body), Priority: uint8(p.priority), Expiration: max(p.ttl, 0), Delay: p.delay}
	m.DeliveryMode = warren.Transient
	if p.persistent {
		m.DeliveryMode = warren.Persistent
	}
	sequence, fitted, err := r.publishIfItFits(p, ch, m)
	if !fitted {
		return
	}
	if ch == nil {
		causes := map[warren.NoticeKind]error{warren.NoticeUnroutable: warren.ErrUnroutable, warren.NoticeRefused: warren.ErrQueueFull}
		if cause := causes[r.publish(p)]; !r.contested {
			require.ErrorIs(r, err, cause)
		}
		return
	}
	if ch.transacts {
		ch.publishes = append(ch.publishes, p)
	} else {
		ch.report(r.publish(p))
	}
	require.NoError(r, err)
	require.Equal(r, ch.lastSequence, sequence)
}

func (q *modelQueue) lockedFor(ch *modelChannel) bool {
	return ch != nil && q.owner != nil && q.owner != ch.connection
}

func (r *modelRun) getOne(q *modelQueue) {
	var got warren.Delivery
	var found, autoAck bool
	var err error
	ch := r.via(q.host)
	if ch == nil {
		got, found, err = r.real(q).Get()
	} else {
		autoAck = r.chance("auto-ack", 4)
		got, _, found, err = r.handles[ch].Get(q.name, autoAck)
	}
	if !r.expect(err, q.lockedFor(ch) || q.quorum() && q.options.SingleActiveConsumer, warren.ErrAccessRefused) {
		return
	}
	d := r.get(q, ch)
	if require.Equal(r, d != nil, found); found {
		if r.accept(d, got); autoAck {
			q.settle(d, modelAck)
		}
	}
}

// accept checks a delivery as the application receives it.
func (r *modelRun) accept(d *modelDelivery, got warren.Delivery) {
	require.Equal(r, d.String(), modelDescribe(got))
	if count, _ := got.Header("x-delivery-count"); d.queue.quorum() && d.returns > 0 {
		require.EqualValues(r, d.returns, count)
	}
	if d.received = true; d.channel != nil {
		d.channel.lastTag++
		d.tag = d.channel.lastTag
	} else {
		r.received = append(r.received, modelPair[*modelDelivery, warren.Delivery]{d, got})
	}
	require.Equal(r, d.tag, got.Tag())
}

func modelDescribe(d warren.Delivery) string {
	m := modelMessage{body: d.BodyString()}
	if d.Redelivered() {
		m.returns = 1
	}
	for _, death := range d.Deaths() {
		m.deaths = append(m.deaths, modelDeath{death.Queue, death.Reason, death.Count})
	}
	return m.String()
}

func (r *modelRun) consume(q *modelQueue) {
	r.serial++
	c := &modelConsumer{
		tag: fmt.Sprint("consumer ", r.serial), queue: q, channel: r.via(q.host), autoAck: r.chance("auto-ack", 8),
		prefetch: modelPick(r, "prefetch", 1, 1, 2, 2, 3, warren.Unlimited), priority: modelPick(r, "priority", 0, 0, 0, 1, -1),
	}
	o := &warren.ConsumeOptions{Tag: c.tag, Prefetch: c.prefetch, Priority: c.priority, AutoAck: c.autoAck}
	if ch := c.channel; ch == nil {
		r.consumers = append(r.consumers, modelPair[*modelConsumer, *warren.Consumer]{c, must(r.real(q).Consume(context.Background(), o))})
	} else if ch.shared > 0 && (len(ch.consumers()) > 0 || q.quorum()) {
		return // who wins shared room is left open
	} else if _, err := r.handles[ch].Consume(q.name, o); !r.expect(err, q.lockedFor(ch), warren.ErrAccessRefused) {
		return
	}
	c.credit = c.prefetch
	if c.autoAck && c.channel == nil {
		c.credit = warren.Unlimited
	}
	q.subscribe(c)
}

func (r *modelRun) unread(c *modelConsumer) []*modelDelivery {
	return modelWhere(r.heldBy(c), func(d *modelDelivery) bool { return !d.received })
}

func (r *modelRun) receive() {
	waiting := modelWhere(r.consumers, func(c modelPair[*modelConsumer, *warren.Consumer]) bool { return len(r.unread(c.model)) > 0 })
	modelWithOne(r, "consumer", waiting, func(c modelPair[*modelConsumer, *warren.Consumer]) {
		d := r.unread(c.model)[0]
		if r.accept(d, <-c.real.Deliveries()); c.model.autoAck {
			r.broker.Totals() // makes the broker notice, if it still has the queue
			r.unnoticed = r.unnoticed || c.model.queue.deleted
			r.settle([]modelClaim{{d, modelAck}})
		}
	})
}

func (r *modelRun) settleOne() {
	candidates := r.received
	if !r.chance("perhaps again", 8) {
		candidates = modelWhere(candidates, func(d modelPair[*modelDelivery, warren.Delivery]) bool { return slices.Contains(r.held, d.model) })
	}
	modelWithOne(r, "delivery", candidates, func(d modelPair[*modelDelivery, warren.Delivery]) {
		verdict := modelPick(r, "verdict", modelVerdicts...)
		settle := map[modelVerdict]func() error{modelAck: d.real.Ack, modelNack: d.real.Nack, modelReject: d.real.Reject}[verdict]
		if r.expect(settle(), !slices.Contains(r.held, d.model), warren.ErrAlreadySettled) {
			r.settle([]modelClaim{{d.model, verdict}})
		}
	})
}

func (r *modelRun) stopConsumer() {
	modelWithOne(r, "consumer", r.consumers, func(c modelPair[*modelConsumer, *warren.Consumer]) {
		closing := r.chance("close", 2)
		if r.stop(c.model, closing); closing {
			require.NoError(r, c.real.Close())
			r.consumers = modelWithout(r.consumers, c)
		} else {
			require.NoError(r, c.real.Cancel())
		}
	})
}

// releaseOrphans lets go of what plain handles hold of auto-deleted queues.
func (r *modelRun) releaseOrphans() {
	for _, c := range r.consumers {
		if c.model.queue.deleted {
			require.NoError(r, c.real.Close())
			r.stop(c.model, true)
		}
	}
	for _, d := range r.received {
		if d.model.queue.deleted && slices.Contains(r.held, d.model) {
			require.NoError(r, d.real.Ack())
			d.model.queue.settle(d.model, modelAck)
		}
	}
}

func (r *modelRun) restartBroker() {
	r.releaseOrphans()
	require.NoError(r, r.broker.Restart())
	r.restart()
	r.links = nil
	// The order in which a quorum queue got its messages back is left open.
	for _, q := range modelWhere(r.queues, (*modelQueue).quorum) {
		want, got := r.contents(q)
		if r.contested = r.contested || slices.ContainsFunc(q.peek(), func(m modelMessage) bool { return m.expired(r.now) }); !r.contested {
			require.ElementsMatch(r, want, got)
		}
		must(r.real(q).Delete(nil))
		r.delete(q)
	}
}

func (r *modelRun) deleteHost() {
	const host = "other"
	require.NoError(r, r.host(host).Delete())
	r.declareHost(host)
	contested := r.contested // whatever happens inside it is gone with it
	r.closeChannels(func(ch *modelChannel) bool { return ch.connection.host == host })
	for _, q := range modelWhere(r.queues, func(q *modelQueue) bool { return q.host == host }) {
		r.delete(q)
	}
	r.contested = contested
	r.links = modelWhere(r.links, func(l modelPair[*modelConnection, *warren.Connection]) bool { return l.model.host != host })
	r.delayed = modelWhere(r.delayed, func(p modelPublish) bool { return p.route.host != host })
	maps.DeleteFunc(r.policies, func(key modelPolicyKey, _ modelLimits) bool { return key.host == host })
}

func (r *modelRun) contents(q *modelQueue) (want, got []string) {
	for _, m := range q.peek() {
		want = append(want, m.String())
	}
	for _, d := range must(r.real(q).Peek(warren.Unlimited)) {
		got = append(got, modelDescribe(d))
	}
	return want, got
}

func (r *modelRun) compare() {
	require.NoError(r, r.broker.CheckInvariants())
	if r.contested {
		return
	}
	r.compareMemory()
	require.Equal(r, len(r.queues), len(r.host("/").Queues())+len(r.host("other").Queues()), "queues")
	for _, q := range r.queues {
		want, got := r.contents(q)
		require.Equal(r, want, got, "ready in %s", q)
		unacked := modelWhere(r.held, func(d *modelDelivery) bool { return d.queue == q && (d.consumer == nil || !d.consumer.autoAck) })
		stats := r.real(q).Stats()
		require.Equal(r, [3]int{q.length(), len(unacked), len(q.consumers)}, [3]int{stats.Ready, stats.Unacked, stats.Consumers},
			"ready, unacked and consumers of %s", q)
	}
	for _, c := range r.consumers {
		require.Equal(r, len(r.unread(c.model)), len(c.real.Deliveries()), "waiting for %s", c.model.tag)
	}
}

// finish checks that the books balance once everything is let go.
func (r *modelRun) finish() {
	for _, c := range r.consumers {
		require.NoError(r, c.real.Close())
	}
	for _, d := range r.received {
		_ = d.real.Ack() // most are settled already
	}
	require.NoError(r, r.broker.Close())
	synctest.Wait()
	totals := r.broker.Totals()
	require.Zero(r, totals.Memory)
	require.Equal(r, totals.Enqueued, totals.Acked+totals.DeadLettered+totals.Discarded)
}
