package bus

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/warren/warren"
	"github.com/warren/warren/bus/internal/relay"
	"github.com/warren/warren/bus/internal/transport"
	"github.com/warren/warren/internal/match"
)

// This file is how an outbox passes events to the bus. What the bus tells the
// outbox in return is in relay_reports.go.

func init() { relay.Register(attachOutbox) }

// outboxLink implements [relay.Link].
type outboxLink struct {
	bus    *Bus
	outbox relay.Outbox
	// droppedAt is, by group, the time of the last [Bus.dropOutdatedParked].
	droppedAt sync.Map
	// withdrawing keeps consumers from starting during Withdraw, as they would get later events first.
	withdrawing chan struct{}
}

func attachOutbox(ctx context.Context, b *Bus, o relay.Outbox) (relay.Link[*Bus], error) {
	l := &outboxLink{bus: b, outbox: o, withdrawing: make(chan struct{}, 1)}
	return l, b.change(ctx, func() error {
		if b.outbox.Load() != nil {
			return invalid("the bus has an outbox already")
		}
		if !b.transport.Durable() {
			if !memoryOutboxes.add(l) {
				return invalid("another bus on this broker has an outbox, and a broker in memory can have only one")
			}
			queues, err := b.transport.List(ctx, transport.Group)
			for _, q := range queues {
				err = errors.Join(err, o.DeclareGroup(ctx, strings.TrimPrefix(q.Name, groupPrefix), q.Patterns))
			}
			if err != nil {
				memoryOutboxes.remove(l)
				return err
			}
		}
		b.outbox.Store(l)
		return nil
	})
}

func (l *outboxLink) Recorder() *Bus {
	r := &Bus{options: l.bus.options, transport: recorder{outbox: l.outbox, broker: l.bus.Broker()}, idPrefix: l.bus.newID() + "-"}
	r.topics = l.bus.topics.withoutCompactForm()
	r.monitor.armed.Store(true) // it has no groups to look at
	return r
}

// recorder is the transport of a bus that does nothing but publish.
type recorder struct {
	Transport
	outbox relay.Outbox
	broker *warren.Broker // of the real bus, or nil
}

func (r recorder) Publish(ctx context.Context, key string, m transport.Message) error {
	if r.broker != nil && len(m.Body) > r.broker.Options().MaxBodySize { // it would hold up all that follow
		return invalid("an event may have %d bytes, not %d", r.broker.Options().MaxBodySize, len(m.Body))
	}
	e := relay.Event{Key: key, ID: m.ID, ContentType: m.ContentType, Headers: map[string]string{}, Body: m.Body, Time: m.Time}
	for name, value := range m.Headers {
		if text, ok := value.(string); ok {
			e.Headers[name] = text
		}
	}
	return r.outbox.Record(ctx, e)
}

func (l *outboxLink) Durable() bool  { return l.bus.transport.Durable() }
func (l *outboxLink) Draining() bool { return l.bus.draining.Load() }

func (l *outboxLink) Crowded(held int64) bool { return l.bus.transport.Crowded(held) }

func (l *outboxLink) Wiring() bool { return l.bus.wiring.Load() > 0 }

func (l *outboxLink) Subscribed() (patterns map[string][]string, hasPrivate bool) {
	patterns = map[string][]string{}
	for _, g := range l.bus.currentGroups() {
		hasPrivate = hasPrivate || g.kind == transport.Private
		if g.kind != transport.Group {
			continue
		}
		if wanted := g.wantedPatterns(); len(wanted) > 0 {
			patterns[g.name] = wanted
		}
	}
	return patterns, hasPrivate
}

func (g *group) wantedPatterns() (patterns []string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for s := range g.members {
		if !s.paused || g.kind == transport.Private {
			for _, h := range s.handlers {
				patterns = append(patterns, h.pattern)
			}
		}
	}
	slices.Sort(patterns)
	return slices.Compact(patterns)
}

func (l *outboxLink) Ready(ctx context.Context, group string) (int, error) {
	state, err := l.bus.transport.Inspect(ctx, groupQueue(group))
	return state.Ready, err
}

func relayedMessage(e relay.Event) transport.Message {
	m := transport.Message{ID: e.ID, ContentType: e.ContentType, Headers: warren.Table{}, Body: e.Body, Time: e.Time}
	for name, value := range e.Headers {
		m.Headers[name] = value
	}
	return m
}

func (l *outboxLink) Patterns(ctx context.Context) (patterns []string, err error) {
	groups, err := l.bus.transport.List(ctx, transport.Group)
	for _, q := range groups {
		patterns = append(patterns, q.Patterns...)
	}
	return patterns, err
}

// Publish waits for RabbitMQ's confirm itself. A full queue there may refuse one event
// and take the next, and AMQP tells of that only after both have been sent.
func (l *outboxLink) Publish(ctx context.Context, e relay.Event) (confirm func() error, err error) {
	b, m := l.bus, relayedMessage(e)
	b.monitor.arm(b)
	if t, ok := b.transport.(*embedded); ok {
		var out warren.Message
		fillMessage(&out, &m)
		confirm, err = brokerHooks.BeginPublish(ctx, t.events, e.Key, out)
	} else {
		confirm, err = func() error { return nil }, b.transport.Publish(ctx, e.Key, m)
	}
	if errors.Is(err, warren.ErrUnroutable) {
		return nil, relay.ErrUnclaimed
	}
	if err != nil {
		return nil, l.markTooLarge(e, err)
	}
	b.published.Add(1)
	return confirm, nil
}

func (l *outboxLink) CountUnrouted(events int) {
	l.bus.published.Add(uint64(events))
	l.bus.unrouted.Add(uint64(events))
}

// markTooLarge has to read RabbitMQ's text, since faults that hit all events have the same code.
func (l *outboxLink) markTooLarge(e relay.Event, err error) error {
	if errors.Is(err, warren.ErrInvalid) && (l.bus.inProcess && len(e.Body) > l.bus.maxBodySize || strings.Contains(err.Error(), "message size")) {
		return fmt.Errorf("%w: %w", relay.ErrTooLarge, err)
	}
	return err
}

func (l *outboxLink) DeclareGroup(ctx context.Context, group string, patterns []string) error {
	return l.bus.DeclareGroup(ctx, group, patterns...)
}

func (l *outboxLink) Listeners() func(key string) bool {
	var patterns []string
	for _, g := range l.bus.currentGroups() {
		if g.kind == transport.Private {
			patterns = append(patterns, g.wantedPatterns()...)
		}
	}
	return func(key string) bool { return l.bus.options.History.mayRetain(key) || matchesAny(patterns, key) }
}

func matchesAny(patterns []string, key string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool { return match.Topic(pattern, key) })
}

func (l *outboxLink) Announce(events []relay.Event) {
	b := l.bus
	b.published.Add(uint64(len(events)))
	for _, e := range events {
		if !b.options.History.mayRetain(e.Key) {
			continue
		}
		if err := b.retainRelayed(relayedMessage(e), e.Key, e.Groups); err != nil {
			b.options.Logger.Error("bus: cannot retain an event from the outbox", "key", e.Key, "id", e.ID, "error", err)
		}
	}
	for _, g := range b.currentGroups() {
		if g.kind != transport.Private {
			continue
		}
		patterns := g.wantedPatterns()
		for _, e := range events {
			if matchesAny(patterns, e.Key) {
				m := relayedMessage(e)
				m.Headers[keyHeader], m.Origin = e.Key, transport.Replacement // one that falls behind is ended, which bounds this
				if err := b.transport.Send(b.alive, groupQueue(g.name), m); err != nil && !errors.Is(err, warren.ErrUnroutable) {
					g.warn(&g.troubles, "bus: cannot pass an event from the outbox to a private subscription", "key", e.Key, "error", err)
				}
			}
		}
	}
}

func (l *outboxLink) Deliver(ctx context.Context, group string, row int64, e relay.Event, f *relay.Failure) error {
	m, queue := relayedMessage(e), groupQueue(group)
	m.Headers[keyHeader] = e.Key
	if !l.Durable() {
		m.Headers[rowHeader] = l.bus.idPrefix + strconv.FormatInt(row, 10)
	}
	if f != nil {
		markParked(&m, queue, f.Attempts, f.Error, f.Time)
		queue = parkedQueue(group)
	}
	return l.markTooLarge(e, l.bus.transport.Send(ctx, queue, m))
}

func (l *outboxLink) Withdraw(ctx context.Context, group string) (bool, error) {
	l.withdrawing <- struct{}{}
	defer func() { <-l.withdrawing }()
	t, queues := l.bus.transport, []string{groupQueue(group)}
	aside, err := t.List(ctx, transport.Aside)
	if err != nil {
		return false, err
	}
	for _, pattern := range asidePatterns(aside, group) {
		queues = append(queues, asideQueue(group, pattern).Name)
	}
	for _, queue := range queues {
		if state, err := t.Inspect(ctx, queue); err != nil || state.Consumers+state.Unacked > 0 {
			return false, unlessNotFound(err)
		}
	}
	for _, queue := range queues {
		err = errors.Join(err, t.Browse(ctx, queue, func(d transport.Delivery) bool {
			if owner, row := l.bus.outbox.rowOf(d); owner == l && d.Ack() == nil {
				l.outbox.Left(row)
			}
			return true
		}))
	}
	return err == nil, err
}

// holdWithdrawals keeps an outbox from beginning one, until release is called.
func (b *Bus) holdWithdrawals() (release func()) {
	l := memoryOutboxes.on(b.Broker())
	if l == nil {
		return func() {}
	}
	l.withdrawing <- struct{}{}
	return func() { <-l.withdrawing }
}
