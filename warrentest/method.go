package warrentest

import (
	"fmt"
	"slices"
	"strings"

	"github.com/warren/warren/internal/frame"
)

// method is what the kit needs to know of one that a client has sent.
type method struct {
	subject
	id       frame.Method
	channel  uint16
	confirms bool // its channel does
	consumes bool // some channel of its connection has
	requeue  bool
	tag      uint64
}

type channelState struct {
	confirms, consumes bool
	queues             []string // that it has consumed or got from
}

// parse reads a method's first fields. The server is the one to refuse bad ones.
func (t *tap) parse(id frame.Method, channel uint16, a *frame.Arguments) *method {
	if id == frame.ChannelOpen || t.channels[channel] == nil {
		t.channels[channel] = new(channelState)
	}
	m, state := &method{id: id, channel: channel}, t.channels[channel]
	firstName := func() []string {
		a.Uint16() // reserved
		return []string{a.Short()}
	}
	switch id {
	case frame.ConfirmSelect:
		state.confirms = true
	case frame.BasicPublish:
		m.exchanges, m.keys = firstName(), []string{a.Short()}
	case frame.ExchangeDeclare, frame.ExchangeDelete:
		m.exchanges = firstName()
	case frame.ExchangeBind, frame.ExchangeUnbind:
		m.exchanges, m.keys = append(firstName(), a.Short()), []string{a.Short()}
	case frame.QueueDeclare, frame.QueuePurge, frame.QueueDelete:
		m.queues = firstName()
	case frame.QueueBind, frame.QueueUnbind:
		m.queues, m.exchanges, m.keys = firstName(), []string{a.Short()}, []string{a.Short()}
	case frame.BasicConsume, frame.BasicGet:
		m.queues = firstName()
		state.consumes = state.consumes || id == frame.BasicConsume
		if !slices.Contains(state.queues, m.queues[0]) {
			state.queues = append(state.queues, m.queues[0])
		}
	case frame.BasicAck, frame.BasicReject, frame.BasicNack:
		m.queues, m.tag = state.queues, a.Uint64()
		flags := a.Bits()
		m.requeue = id == frame.BasicReject && flags.At(0) || id == frame.BasicNack && flags.At(1)
	case frame.BasicCancel, frame.BasicRecover, frame.ChannelClose:
		m.queues = state.queues
	case frame.ConnectionClose:
		for _, other := range t.channels {
			m.queues = append(m.queues, other.queues...)
		}
	}
	m.confirms = state.confirms
	for _, other := range t.channels {
		m.consumes = m.consumes || other.consumes
	}
	return m
}

func (m *method) settles() bool {
	return m.id == frame.BasicAck || m.id == frame.BasicNack || m.id == frame.BasicReject
}

func (m *method) stops() bool {
	return m.id == frame.BasicCancel || m.id == frame.ChannelClose || m.id == frame.ConnectionClose
}

func (m *method) String() string {
	switch {
	case m.requeue:
		return fmt.Sprintf("%v of delivery %d, with requeue", m.id, m.tag)
	case m.settles():
		return fmt.Sprintf("%v of delivery %d", m.id, m.tag)
	case m.stops():
		return m.id.String()
	}
	var names []string
	for i, group := range [][]string{m.queues, m.exchanges, m.keys} {
		for _, name := range group {
			names = append(names, fmt.Sprintf(" %s %q", [...]string{"queue", "exchange", "key"}[i], name))
		}
	}
	return m.id.String() + strings.Join(names, ",")
}
