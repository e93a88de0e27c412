package conformance

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/frame"
)

// scriptHistory is what a player remembers so that a known difference can be told by its cause.
type scriptHistory struct {
	declared              []*declaredQueue          // that exist
	consumed              map[string]*declaredQueue // by consumer tag; "" is for the latest get
	released              []held                    // what this step has settled or given back
	settledStale          bool                      // a delivery was settled after another queue took its queue's name
	priorities            map[string]int            // by consumer tag
	autoAckPrefetch       map[string]int            // by tag, of the auto-ack consumers that have one
	closedTogether        []rivals                  // held by the two channels that a connection error closed
	committedTogether     []rivals                  // published, and requeued, by one commit
	commits               [][]string                // the bodies that each has published
	hadCCAndBCC           bool                      // in one message
	hadGlobalPrefetch     bool
	committedPublishes    bool // in the latest commit
	closedInARace         bool // a connection error closed two channels, and one had a consumer for what the other held
	closedOverDeadLetters bool // this step closed a channel whose requeues could send it dead letters
	autoDeleted           bool // a queue with a dead-letter exchange went as it got messages back
}

// rivals are the bodies of two lots of messages that raced for a place in a quorum queue.
type rivals [2][]string

func newScriptHistory() *scriptHistory {
	return &scriptHistory{consumed: map[string]*declaredQueue{}, priorities: map[string]int{}, autoAckPrefetch: map[string]int{}}
}

type declaredQueue struct {
	name                string
	args                warren.Table
	autoDelete, deleted bool
	wasToYield          bool // its single active consumer held messages when one of a higher priority came
	filledAutoAck       bool // in one step, it filled an auto-ack consumer's prefetch and delivered to another consumer
}

func (q *declaredQueue) isQuorum() bool { return q.args["x-queue-type"] == "quorum" }

func (q *declaredQueue) hasLengthLimit() bool {
	return q.args["x-max-length"] != nil || q.args["x-max-length-bytes"] != nil
}

func (q *declaredQueue) wentWithDeadLetters() bool {
	return q.autoDelete && q.deleted && q.args["x-dead-letter-exchange"] != nil
}

// queueNamed returns nil if there is none.
func (h *scriptHistory) queueNamed(name string) *declaredQueue {
	if i := slices.IndexFunc(h.declared, func(q *declaredQueue) bool { return q.name == name }); i >= 0 {
		return h.declared[i]
	}
	return nil
}

// noteRequest comes before a method is sent. lastQueue is what the channel means by "".
func (h *scriptHistory) noteRequest(m method, lastQueue string) {
	source := func() *declaredQueue {
		if name := m.fields[1].(string); name != "" {
			lastQueue = name
		}
		if q := h.queueNamed(lastQueue); q != nil {
			return q
		}
		return new(declaredQueue) // for direct replies
	}
	switch m.id {
	case frame.BasicGet:
		h.consumed[""] = source()
	case frame.BasicConsume:
		h.consumed[m.fields[2].(string)] = source()
		h.priorities[m.fields[2].(string)], _ = strconv.Atoi(fmt.Sprint(m.fields[4].(warren.Table)["x-priority"]))
	case frame.BasicPublish:
		headers := m.properties.Headers()
		h.hadCCAndBCC = h.hadCCAndBCC || headers.Get("CC") != "" && headers.Get("BCC") != ""
	case frame.BasicQos:
		h.hadGlobalPrefetch = h.hadGlobalPrefetch || m.fields[2].(bits)[0]
	}
}

// noteDeclared is for a queue.declare that has succeeded.
func (h *scriptHistory) noteDeclared(m method) {
	if name, flags := m.fields[1].(string), m.fields[2].(bits); !flags[0] && h.queueNamed(name) == nil {
		h.declared = append(h.declared, &declaredQueue{name: name, args: m.fields[3].(warren.Table), autoDelete: flags[3]})
	}
}

// noteConsuming is for a basic.consume that has succeeded.
func (h *scriptHistory) noteConsuming(tag string, prefetch int, unsettled []held) {
	if prefetch > 0 && strings.HasPrefix(tag, autoAckTag) {
		h.autoAckPrefetch[tag] = prefetch
	}
	q := h.consumed[tag]
	outranked := func(d held) bool { return d.queue == q && h.priorities[d.consumer] < h.priorities[tag] }
	if q.isQuorum() && q.args["x-single-active-consumer"] == true && slices.ContainsFunc(unsettled, outranked) {
		q.wasToYield = true
	}
}

func (h *scriptHistory) noteDeleted(name string) {
	if q := h.queueNamed(name); q != nil {
		q.deleted = true
		if q.wentWithDeadLetters() && slices.ContainsFunc(h.released, func(d held) bool { return d.queue == q }) {
			h.autoDeleted = true
		}
		h.declared = slices.DeleteFunc(h.declared, func(other *declaredQueue) bool { return other == q })
	}
}

// noteReleased takes what the channels held before a step, and what they hold after it.
func (h *scriptHistory) noteReleased(before, after []held) {
	h.released = slices.DeleteFunc(before, func(d held) bool { return slices.Contains(after, d) })
	for _, d := range h.released {
		h.settledStale = h.settledStale || d.queue.deleted && h.queueNamed(d.queue.name) != nil
	}
}

// filledAutoAckConsumers takes the consumer tag of each delivery of one step. It returns
// those of quorum queues' auto-ack consumers that got as many as their prefetch.
func (h *scriptHistory) filledAutoAckConsumers(tags []string) (filled []string) {
	for tag, prefetch := range h.autoAckPrefetch {
		if h.consumed[tag].isQuorum() && occurrences(tags, tag) >= prefetch {
			filled = append(filled, tag)
		}
	}
	return filled
}

// noteDeliveries takes the consumer tag of each delivery of a step.
func (h *scriptHistory) noteDeliveries(tags []string) {
	for _, filled := range h.filledAutoAckConsumers(tags) {
		q := h.consumed[filled]
		if slices.ContainsFunc(tags, func(tag string) bool { return tag != filled && h.consumed[tag] == q }) {
			q.filledAutoAck = true
		}
	}
}

// noteClosedTogether takes what each of two channels held when a connection error closed them.
func (h *scriptHistory) noteClosedTogether(one, other []held) {
	for _, q := range h.declared {
		if q.isQuorum() {
			h.closedTogether = append(h.closedTogether, rivals{bodiesFrom(q, one), bodiesFrom(q, other)})
		}
	}
}

// noteCommitted takes the bodies that a commit has published, and what it has requeued.
func (h *scriptHistory) noteCommitted(published []string, requeued []held) {
	h.committedPublishes, h.commits = len(published) > 0, append(h.commits, published)
	for _, q := range h.declared {
		if q.isQuorum() {
			h.committedTogether = append(h.committedTogether, rivals{published, bodiesFrom(q, requeued)})
		}
	}
}

func bodiesFrom(q *declaredQueue, deliveries []held) (bodies []string) {
	for _, d := range deliveries {
		if d.queue == q {
			bodies = append(bodies, d.body)
		}
	}
	return bodies
}

func occurrences(tags []string, tag string) (count int) {
	for _, other := range tags {
		if other == tag {
			count++
		}
	}
	return count
}
