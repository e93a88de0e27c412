package conformance

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/frame"
	"github.com/warren/warren/internal/property"
)

// A script uses two channels on each of two connections. One more on each
// connection looks at the queues.
const (
	connections, channelsEach = 2, 2
	probeChannel              = channelsEach + 1
)

type place struct {
	connection int
	channel    uint16
}

func (p place) String() string { return fmt.Sprintf("%c%d", 'A'+p.connection, p.channel) }

// player sends a script's steps to one broker, and notes what comes back. It
// reopens whatever the broker closes.
type player struct {
	t        *testing.T
	url      string
	prefix   string
	wires    [connections]*wire
	channels map[place]*channelState
	queues   map[string]int  // that may exist, and a connection that may look at each
	quorum   map[string]bool // names that have been declared so
	streams  map[string]bool // likewise
	steps    int
	heard    []heard // since the step began
	missing  []string
	*scriptHistory
}

type channelState struct {
	lastTag     uint64
	outstanding []held
	settled     []held   // since the last commit or rollback
	requeued    []held   // those of settled that are to go back to their queues
	published   []string // the bodies, since the last commit or rollback
	transacted  bool
	lastQueue   string
	prefetch    int              // of the next consumer
	consumed    []*declaredQueue // at any time
}

// held is a delivery. Two queues race for a channel's tags, so it is known by
// its step and its consumer instead.
type held struct {
	step     int
	consumer string
	tag      uint64
	queue    *declaredQueue
	body     string
}

// heard is one method. Order is certain only within a stream.
type heard struct {
	stream, text string
}

func newPlayer(t *testing.T, url, prefix string) *player {
	p := &player{t: t, url: url, prefix: prefix, channels: map[place]*channelState{}, queues: map[string]int{}, quorum: map[string]bool{}}
	p.scriptHistory, p.streams = newScriptHistory(), map[string]bool{}
	for connection := range connections {
		p.connect(connection)
	}
	return p
}

func (p *player) connect(connection int) {
	p.wires[connection], _ = dialWire(p.t, p.url)
	for channel := uint16(1); channel <= probeChannel; channel++ {
		p.open(place{connection, channel})
	}
}

func (p *player) open(at place) {
	p.channels[at] = new(channelState)
	p.request(at, call(frame.ChannelOpen, ""))
}

// request sends a method, and reads up to its reply or to a refusal.
func (p *player) request(at place, m method) method {
	w := p.wires[at.connection]
	w.send(at.channel, m)
	for {
		channel, got := w.read()
		from := place{at.connection, channel}
		if channel != probeChannel && got.id != frame.ChannelOpenOK && !isBarrierReply(got) {
			p.note(from, got)
		}
		switch got.id {
		case frame.BasicDeliver, frame.BasicReturn, frame.BasicAck, frame.BasicNack, frame.BasicCancel:
			continue
		case frame.ConnectionClose:
			w.send(0, call(frame.ConnectionCloseOK))
			fallthrough
		case frame.ConnectionCloseOK:
			w.socket.Close()
			p.connect(at.connection)
		case frame.ChannelClose:
			w.send(channel, call(frame.ChannelCloseOK))
			fallthrough
		case frame.ChannelCloseOK:
			p.open(from)
		}
		return got
	}
}

// The barrier cancels a consumer that does not exist, which changes nothing.
const barrierTag = "barrier"

var barrier = call(frame.BasicCancel, barrierTag, bits{false})

func isBarrierReply(m method) bool { return m.id == frame.BasicCancelOK && m.fields[0] == barrierTag }

var (
	replyAddress = regexp.MustCompile(`reply-to\.[^"]+`)
	unknownTag   = regexp.MustCompile(`unknown delivery tag [1-9]\d?"`)
)

func (p *player) note(from place, m method) {
	stream := ""
	if headers := m.properties.Headers(); len(p.quorum) > 0 && headers.Get("x-last-death-queue") != "" {
		// A known difference: RabbitMQ carries a count from one quorum queue to the next.
		m.properties = m.properties.With(property.Headers, string(headers.Without("x-delivery-count")))
		m.fields[slices.IndexFunc(m.fields, func(f any) bool { return f == true || f == false })] = "redelivered?"
	}
	switch m.id {
	case frame.ChannelClose, frame.ConnectionClose:
		// A known difference: which word it is depends on the atoms that the Erlang node has seen.
		m.fields[1] = strings.Replace(unwrapped(m.fields[1].(string)), "invalid exchange type", "unknown exchange type", 1)
		if m.fields[0] == uint16(541) && strings.Contains(m.fields[1].(string), "invalid_stream_offset_arg") {
			m = call(m.id, m.fields[0], "INTERNAL_ERROR", uint16(0), uint16(0)) // another: RabbitMQ does not say what has failed
		}
	case frame.BasicConsumeOK, frame.BasicCancelOK, frame.BasicCancel:
		stream = m.fields[0].(string)
	case frame.BasicDeliver:
		stream = m.fields[0].(string)
		m.fields[1] = p.hold(from, stream, m.fields[1].(uint64), m.body)
	case frame.BasicGetOK:
		m.fields[0] = p.hold(from, "", m.fields[0].(uint64), m.body)
	case frame.BasicAck, frame.BasicNack:
		m.fields = m.fields[:1] // with one publish in flight, "multiple" means nothing
	case frame.QueueDeclareOK:
		p.queues[m.fields[0].(string)] = from.connection
		p.channels[from].lastQueue = m.fields[0].(string)
		m.fields = p.comparableCounts(m.fields)
	case frame.TxSelectOK, frame.TxCommitOK:
		if state := p.channels[from]; m.id == frame.TxCommitOK || !state.transacted {
			state.transacted, state.settled = true, nil
		}
	case frame.TxRollbackOK:
		state := p.channels[from]
		state.outstanding, state.settled = append(state.outstanding, state.settled...), nil
	}
	text := replyAddress.ReplaceAllString(m.String(), "reply-to.*")
	text = unknownTag.ReplaceAllString(text, `unknown delivery tag *"`)
	p.heard = append(p.heard, heard{from.String() + stream, fmt.Sprint(from, " ", text)})
}

// comparableCounts leaves out a quorum queue's consumers and all of a stream's counts,
// which the brokers count differently: see docs/rabbitmq.md.
func (p *player) comparableCounts(declareOK []any) []any {
	if p.streams[declareOK[0].(string)] {
		return declareOK[:1]
	}
	if p.quorum[declareOK[0].(string)] {
		return declareOK[:2]
	}
	return declareOK
}

// hold remembers a delivery, and returns by how much its tag has gone up.
func (p *player) hold(at place, consumer string, tag uint64, body string) (increase uint64) {
	state := p.channels[at]
	increase, state.lastTag = tag-state.lastTag, tag
	if !strings.HasPrefix(consumer, autoAckTag) {
		state.outstanding = append(state.outstanding, held{p.steps, consumer, tag, p.consumed[consumer], body})
	}
	return increase
}

// settle chooses the tag for an ack, nack or reject, or reports false if there
// is nothing to choose from.
func (s *channelState) settle(choice nthDelivery, multiple bool) (uint64, bool) {
	if len(s.outstanding) == 0 {
		return 0, false
	}
	slices.SortFunc(s.outstanding, func(a, b held) int {
		return cmp.Or(a.step-b.step, cmp.Compare(a.consumer, b.consumer), cmp.Compare(a.tag, b.tag))
	})
	chosen := s.outstanding[int(choice)%len(s.outstanding)]
	tag := chosen.tag
	s.outstanding = slices.DeleteFunc(s.outstanding, func(h held) bool {
		taken := h == chosen || multiple && h.step <= chosen.step
		if taken {
			tag, s.settled = max(tag, h.tag), append(s.settled, h)
		}
		return taken
	})
	return tag, true
}

// unsettled returns the deliveries that the broker still counts as the channels'.
func (p *player) unsettled() (all []held) {
	for _, state := range p.channels {
		all = append(all, state.unsettled()...)
	}
	return all
}

func (s *channelState) unsettled() []held {
	if s.transacted {
		return slices.Concat(s.outstanding, s.settled)
	}
	return s.outstanding
}

func (p *player) play(s step) {
	before, channel := p.unsettled(), p.channels[s.at]
	p.send(s)
	p.noteReleased(before, p.unsettled())
	p.closedOverDeadLetters = p.channels[s.at] != channel && channel.couldGetItsDeadLetters()
}

func (p *player) send(s step) {
	for _, queue := range p.missing {
		delete(p.queues, queue)
	}
	p.steps++
	p.heard = nil
	m, state := s.method, p.channels[s.at]
	p.noteRequest(m, state.lastQueue)
	switch m.id {
	case frame.ConnectionClose:
		// RabbitMQ closes a connection's channels in no fixed order.
		for channel := uint16(1); channel <= channelsEach; channel++ {
			p.request(place{s.at.connection, channel}, closing(frame.ChannelClose))
			p.look()
		}
		s.at.channel = 0
	case frame.QueueDeclare:
		switch m.fields[3].(warren.Table)["x-queue-type"] {
		case "quorum":
			p.quorum[m.fields[1].(string)] = true
		case "stream":
			p.streams[m.fields[1].(string)] = true
		}
	case frame.BasicPublish:
		if state.transacted {
			state.published = append(state.published, m.body)
		}
	case frame.TxCommit:
		p.noteCommitted(state.published, state.requeued)
		fallthrough
	case frame.TxRollback:
		state.published, state.requeued = nil, nil
	case frame.BasicRecover:
		state.outstanding = nil
	case frame.BasicAck, frame.BasicNack, frame.BasicReject:
		if choice, relative := m.fields[0].(nthDelivery); relative {
			flags, earlier := m.fields[1].(bits), len(state.settled)
			tag, ok := state.settle(choice, m.id != frame.BasicReject && flags[0])
			if !ok {
				return
			}
			if requeues := m.id != frame.BasicAck && flags[len(flags)-1]; requeues && state.transacted {
				state.requeued = append(state.requeued, state.settled[earlier:]...)
			}
			m.fields = []any{tag, m.fields[1]}
		}
	}
	siblings := [channelsEach]*channelState{p.channels[place{s.at.connection, 1}], p.channels[place{s.at.connection, 2}]}
	if s.unanswered {
		p.wires[s.at.connection].send(s.at.channel, m)
		m = barrier
	}
	switch p.request(s.at, m).id {
	case frame.QueueDeclareOK:
		p.noteDeclared(m)
	case frame.BasicQosOK:
		if global := m.fields[2].(bits)[0]; !global {
			state.prefetch = int(m.fields[1].(uint16))
		}
	case frame.BasicConsumeOK:
		p.noteConsuming(m.fields[2].(string), state.prefetch, p.unsettled())
		state.consumed = append(state.consumed, p.consumed[m.fields[2].(string)])
	case frame.ConnectionClose:
		p.closedInARace = p.closedInARace || couldPass(siblings[0], siblings[1]) || couldPass(siblings[1], siblings[0])
		p.noteClosedTogether(siblings[0].unsettled(), siblings[1].unsettled())
	}
}

// couldPass reports whether what one channel gives back, or its dead letter, could reach the other.
func couldPass(from, to *channelState) bool {
	return slices.ContainsFunc(from.unsettled(), func(d held) bool {
		return slices.Contains(to.consumed, d.queue) || len(to.consumed) > 0 && d.queue.args["x-dead-letter-exchange"] != nil
	})
}

// couldGetItsDeadLetters reports whether the channel holds messages that may die when it
// gives them back, and has consumed from another queue.
func (s *channelState) couldGetItsDeadLetters() bool {
	return slices.ContainsFunc(s.unsettled(), func(d held) bool {
		return d.queue.args["x-dead-letter-exchange"] != nil && slices.ContainsFunc(s.consumed, func(q *declaredQueue) bool { return q != d.queue })
	})
}

func closing(id frame.Method) method { return call(id, uint16(200), "", uint32(0)) }

const lineStart = "\n\t\t"

// look returns all that has been heard since the step began, and the counts of
// each queue.
func (p *player) look() string {
	var counts, lines []string
	p.missing = nil
	for _, queue := range slices.Sorted(maps.Keys(p.queues)) {
		reply := p.request(place{p.queues[queue], probeChannel}, declareQueue(queue, bits{true}, nil))
		if reply.id != frame.QueueDeclareOK {
			p.missing = append(p.missing, queue)
			reply.fields = reply.fields[:1]
			if reply.fields[0] == uint16(404) {
				p.noteDeleted(queue)
			}
		} else {
			reply.fields = p.comparableCounts(reply.fields)
		}
		counts = append(counts, fmt.Sprint(reply.fields))
	}
	for connection := range connections {
		for channel := uint16(1); channel <= channelsEach; channel++ {
			p.request(place{connection, channel}, barrier)
		}
	}
	slices.SortStableFunc(p.heard, func(a, b heard) int { return cmp.Compare(a.stream, b.stream) })
	for _, h := range p.heard {
		lines = append(lines, h.text)
	}
	return strings.ReplaceAll(strings.Join(append(lines, strings.Join(counts, "")), lineStart), p.prefix, "")
}

// leave deletes what a script may have declared.
func (p *player) leave() {
	for _, queue := range append(queueNames, spareName) {
		p.request(place{p.queues[p.prefix+queue], probeChannel}, call(frame.QueueDelete, reserved, p.prefix+queue, bits{}))
	}
	for _, exchange := range append(exchangeNames, spareName) {
		p.request(place{0, probeChannel}, call(frame.ExchangeDelete, reserved, p.prefix+exchange, bits{}))
	}
	for _, w := range p.wires {
		w.send(0, closing(frame.ConnectionClose))
		for _, m := w.read(); m.id != frame.ConnectionCloseOK; {
			_, m = w.read()
		}
		w.socket.Close()
	}
}
