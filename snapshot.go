package warren

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/warren/warren/internal/field"
)

// Snapshot is the broker's topology and counters. It shares nothing with the
// broker. Each queue's part is of one moment; under load, two queues' parts may
// be of slightly different ones.
type Snapshot struct {
	Totals
	VirtualHosts []VirtualHostInfo
	Connections  []ConnectionInfo
}

// Totals are the sums over a whole broker. Its counters never go down.
type Totals struct {
	QueueStats
	// Published counts messages from publishers that some queue took, once each.
	Published uint64
	// Refused counts those that no queue took because of a length limit, a fault
	// or a failing store.
	Refused uint64
	// Discards counts all that the broker dropped, in a queue or before any.
	Discards map[Reason]uint64
	// Memory is what counts towards the memory limit. Far below the limit it
	// includes a little room that queues with messages have set aside.
	Memory int64
	// Blocked reports whether publishers are waiting for memory, or would have to.
	Blocked bool
	// LowOnDisk reports whether that is because of [Options.DiskFreeLimit].
	LowOnDisk bool
}

// VirtualHostInfo describes a virtual host. Its lists are sorted by name.
type VirtualHostInfo struct {
	Name string
	VirtualHostOptions
	Exchanges []ExchangeInfo
	Queues    []QueueInfo
	Bindings  []BindingSpec
	Policies  []Policy // by priority
}

// ExchangeInfo describes an exchange.
type ExchangeInfo struct {
	Name                          string
	Type                          ExchangeType
	Durable, AutoDelete, Internal bool
	Args                          Table
	Policy                        string
	AlternateExchange             *string // from Args or the policy
	Delayed                       int     // messages that it holds
}

// QueueInfo describes a queue.
type QueueInfo struct {
	Name                           string
	Type                           QueueType
	Durable, AutoDelete, Exclusive bool
	Args                           Table
	Policy, OperatorPolicy         string
	EffectivePolicy                Table   // the two policies merged
	DeadLetterExchange             *string // from Args or the policy, as is the key
	DeadLetterRoutingKey           *string
	DeliveryLimit                  int // of a quorum queue: the one in force, or -1 for none
	QueueStats
	ReadyBodyBytes int64
	NextOffset     int64        // of a stream, whose oldest message has the offset NextOffset - Ready
	Holders        []HolderInfo // oldest first
}

// HolderInfo describes a consumer, or whoever else has unacked messages: one
// that was cancelled, or a caller of Get.
type HolderInfo struct {
	Tag        string // empty for gets
	Connection string // its label, if it is on a channel
	Channel    int    // or 0
	Unacked    int
	Consuming  bool
	Active     bool // consuming, and not waiting behind a single active consumer
	Exclusive  bool
	AutoAck    bool
	Prefetch   int
	Priority   int
	Offset     int64 // in a stream: of the oldest message that it has not settled or passed
}

// ConnectionInfo describes a connection.
type ConnectionInfo struct {
	Label, VirtualHost, User string
	Properties               Table
	Network                  Network
	Opened                   time.Time
	Blocked                  bool
	Channels                 []ChannelInfo
}

// ChannelInfo describes a channel.
type ChannelInfo struct {
	Number                 int
	Confirm, Transactional bool
	Consumers              int
	Unacked                int // received, and not settled
	Unconfirmed            int
	Uncommitted            int // publishes
	SharedPrefetch         int
}

// Snapshot describes the whole broker. It disturbs nothing.
func (b *Broker) Snapshot() Snapshot {
	s := Snapshot{Totals: b.Totals()}
	for _, v := range b.VirtualHosts() {
		s.VirtualHosts = append(s.VirtualHosts, v.Info())
	}
	for _, c := range b.Connections() {
		s.Connections = append(s.Connections, c.Info())
	}
	return s
}

// Totals returns just the sums of a [Snapshot], which is much cheaper.
func (b *Broker) Totals() Totals {
	t := b.totals.sum(b.queues)
	t.Memory = b.memory.Used()
	t.Blocked, _ = b.memory.Blocked()
	t.LowOnDisk = b.diskAlarm.isRaised()
	return t
}

func (v *VirtualHost) sum() Totals { return v.totals.sum(slices.Values(v.Queues())) }

// sum takes the queues that count towards these totals.
func (all *totals) sum(queues iter.Seq[*Queue]) (t Totals) {
	for q := range queues {
		q.mu.Lock()
		s := q.statsLocked()
		q.vhost.addToTotals(&q.counters)
		q.unlock()
		t.Ready, t.Unacked, t.Consumers = t.Ready+s.Ready, t.Unacked+s.Unacked, t.Consumers+s.Consumers
		t.DeadLetters, t.Bytes = t.DeadLetters+s.DeadLetters, t.Bytes+s.Bytes
	}
	t.Counters, t.Published = all.read()
	t.Refused = all.refused.Load()
	for reason := range all.discarded {
		if count := all.discarded[reason].Load(); count > 0 {
			insert(&t.Discards, Reason(reason), count)
		}
	}
	return t
}

// Info describes the virtual host and all that is in it.
func (v *VirtualHost) Info() VirtualHostInfo {
	info := VirtualHostInfo{Name: v.name}
	v.mu.Lock()
	info.VirtualHostOptions = v.options.clone()
	for _, p := range v.policies.sorted() {
		info.Policies = append(info.Policies, p.describe())
	}
	v.mu.Unlock()
	for _, x := range v.Exchanges() {
		info.Exchanges = append(info.Exchanges, x.Info())
		info.Bindings = append(info.Bindings, x.Bindings()...)
	}
	queues := v.Queues()
	info.Queues = make([]QueueInfo, len(queues))
	for i, q := range queues {
		info.Queues[i] = q.Info()
	}
	return info
}

func (p *policy) describe() Policy {
	described := p.Policy
	described.Definition = p.definition.Decode()
	return described
}

// Info describes the exchange.
func (x *Exchange) Info() ExchangeInfo {
	info := ExchangeInfo{
		Name: x.name, Type: x.kind, Durable: x.durable, AutoDelete: x.autoDelete, Internal: x.internal, Args: x.args.Decode(),
	}
	info.Delayed, _ = x.delayer.load()
	if alternate := x.alternate.Load(); alternate != nil {
		name := *alternate
		info.AlternateExchange = &name
	}
	x.vhost.mu.Lock()
	defer x.vhost.mu.Unlock()
	info.Policy = orZero(x.policy).Name
	return info
}

// Bindings lists the bindings whose source the exchange is, by destination and key.
func (x *Exchange) Bindings() []BindingSpec {
	x.vhost.mu.Lock()
	all := slices.Collect(maps.Values(x.outgoing))
	x.vhost.mu.Unlock()
	slices.SortFunc(all, func(a, b *Binding) int {
		to, other := a.resource(), b.resource()
		return cmp.Or(cmp.Compare(to.name, other.name), cmp.Compare(a.key, b.key), cmp.Compare(a.args, b.args), cmp.Compare(to.kind, other.kind))
	})
	specs := make([]BindingSpec, len(all))
	for i, b := range all {
		specs[i] = b.describe()
	}
	return specs
}

func (b *Binding) describe() BindingSpec {
	return BindingSpec{
		Source: b.source.name, Destination: b.resource().name, ToExchange: b.exchange != nil, Key: b.key, Args: b.args.Decode(),
	}
}

// Info describes the queue, with who holds its unacked messages.
func (q *Queue) Info() QueueInfo {
	info := QueueInfo{
		Name: q.name, Type: q.queueType(), Durable: q.durable, AutoDelete: q.autoDelete, Exclusive: q.owner != nil, Args: q.args.Decode(),
	}
	q.vhost.mu.Lock()
	info.Policy, info.OperatorPolicy = orZero(q.policy).Name, orZero(q.operatorPolicy).Name
	info.EffectivePolicy = q.effectivePolicyLocked().Decode()
	q.vhost.mu.Unlock()

	q.mu.Lock()
	defer q.unlock()
	info.QueueStats, info.ReadyBodyBytes = q.statsLocked(), q.ready.BodyBytes()
	info.NextOffset = orZero(q.stream).next
	info.DeliveryLimit = int(max(q.settings.deliveryLimit, -1))
	info.DeadLetterExchange = optionalText(q.settings.deadLetterExchange)
	info.DeadLetterRoutingKey = optionalText(q.settings.deadLetterKey)
	for u := range q.consumers.unackedSets.all {
		if u.consumer != nil || u.count > 0 {
			info.Holders = append(info.Holders, u.describeLocked())
		}
	}
	return info
}

func optionalText(v field.Value) *string {
	if v == "" {
		return nil
	}
	text, _ := v.Text()
	return &text
}

func (u *unackedSet) describeLocked() HolderInfo {
	info := HolderInfo{AutoAck: u.autoAck}
	if !u.autoAck {
		info.Unacked = u.count
	}
	if ch := u.channel; ch != nil {
		info.Connection, info.Channel = ch.connection.options.Label, ch.number
	}
	if c := u.consumer; c != nil {
		info.Tag, info.Prefetch, info.Priority = c.tag, c.prefetch, int(c.priority)
		if c.reader != nil {
			info.Offset = c.placeLocked()
		}
		info.Consuming, info.Active, info.Exclusive = !c.ended, c.served, u.queue.consumers.exclusive() == c
	}
	return info
}

// Info describes the connection and its channels.
func (c *Connection) Info() ConnectionInfo {
	info := ConnectionInfo{
		Label: c.options.Label, VirtualHost: c.vhost.name, User: c.user, Network: c.options.Network,
		Properties: c.properties.Decode(), Opened: c.opened, Blocked: c.blocked.isBlocked(),
	}
	c.mu.Lock()
	channels := c.channelsLocked()
	c.mu.Unlock()
	for _, ch := range channels {
		info.Channels = append(info.Channels, ch.describe())
	}
	return info
}

func (ch *Channel) describe() ChannelInfo {
	ch.mu.Lock()
	defer ch.mu.Unlock()
	mode := ch.mode.Load()
	return ChannelInfo{
		Number: ch.number, Confirm: mode == confirmMode, Transactional: mode == transactionMode,
		Consumers: len(ch.consumers), Unacked: len(ch.tags.acks) - ch.tags.holes + len(ch.tx.acks),
		Unconfirmed: int(ch.published - ch.reported), Uncommitted: len(ch.tx.publishes), SharedPrefetch: ch.shared.limit,
	}
}
