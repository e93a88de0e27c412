package conformance

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/frame"
)

// knownDifferences are those that a script cannot steer clear of. Each is named by
// its row in docs/rabbitmq.md, and needs both its cause and its symptom.
var knownDifferences = []struct {
	name    string
	matches func(evidence) bool
}{
	{"A client requeues a delivery after its queue was deleted and declared again", func(e evidence) bool {
		return e.settledStale && e.onlyMessagesDiffer()
	}},
	{"A global prefetch is lifted, or has room again", func(e evidence) bool {
		ours, theirs := consumersIn(e.ours), consumersIn(e.theirs)
		return e.hadGlobalPrefetch && len(ours) > 0 && len(theirs) > 0 && e.onlyMessagesDiffer() &&
			len(slices.Compact(slices.Sorted(slices.Values(append(ours, theirs...))))) > 1
	}},
	{"Deliveries of several consumers are requeued at once under a global prefetch", func(e evidence) bool {
		ofAnother := func(h held) bool { return h.consumer != e.released[0].consumer }
		overflowedOnlyHere := func(h held) bool {
			body := " <" + h.body + ">"
			return h.queue.hasLengthLimit() && strings.Contains(e.theirs, body) && !strings.Contains(e.ours, body)
		}
		reordered := slices.Equal(sortedLines(e.ours), sortedLines(e.theirs))
		return e.hadGlobalPrefetch && slices.ContainsFunc(e.released, ofAnother) &&
			(reordered || e.onlyMessagesDiffer() && slices.ContainsFunc(e.released, overflowedOnlyHere))
	}},
	{"One commit both publishes to a classic queue and settles its deliveries", func(e evidence) bool {
		return e.step.id == frame.TxCommit && e.committedPublishes && e.onlyMessagesDiffer() && len(consumersIn(e.theirs)) > 0 &&
			slices.ContainsFunc(e.released, func(h held) bool { return !h.queue.isQuorum() && h.consumer != "" })
	}},
	{"A dead letter had a key in `BCC` that it also had in the open", func(e evidence) bool {
		sorted := func(said string) string {
			return routingKeys.ReplaceAllStringFunc(said, func(keys string) string {
				return strings.Join(slices.Sorted(strings.SplitSeq(routingKeys.FindStringSubmatch(keys)[1], " ")), " ")
			})
		}
		return e.hadCCAndBCC && sorted(e.ours) == sorted(e.theirs)
	}},
	{"A channel closes with the last consumer of an auto-delete queue", func(e evidence) bool {
		// If the dead letter pushes another message out of a full queue, no count shows it, but a later delivery does.
		const letter = `reason:"maxlen"`
		showsLater := e.autoDeleted && strings.Count(e.ours, letter) > strings.Count(e.theirs, letter)
		showsNow := slices.ContainsFunc(e.released, func(h held) bool { return h.queue.wentWithDeadLetters() })
		return e.onlyMessagesDiffer() && (showsNow || showsLater)
	}},
	{"A channel closes, and its requeues cause a dead letter for another queue that it consumes", func(e evidence) bool {
		living := func(said string) []string {
			lines := strings.Split(said, lineStart)
			return slices.DeleteFunc(lines[:len(lines)-1], isDeadLetter)
		}
		return e.closedOverDeadLetters && slices.Equal(living(e.ours), living(e.theirs)) &&
			!slices.Equal(consumersIn(e.ours), consumersIn(e.theirs))
	}},
	{"One commit takes a queue with `reject-publish` over its limit", func(e evidence) bool {
		refuses := func(q *declaredQueue) bool { return q.isQuorum() && q.args["x-overflow"] == "reject-publish" }
		return e.step.id == frame.TxCommit && slices.ContainsFunc(e.declared, refuses) &&
			strings.Contains(e.ours, "partial tx completion") && strings.Contains(e.theirs, "tx.commit-ok")
	}},
	{"One commit both publishes to a queue and requeues to it", func(e evidence) bool {
		showsNow := e.step.id == frame.TxCommit && e.committedPublishes && e.onlyMessagesDiffer() && len(consumersIn(e.ours)) > 0 &&
			slices.ContainsFunc(e.released, func(h held) bool { return h.queue.isQuorum() })
		return showsNow || slices.ContainsFunc(e.committedTogether, func(r rivals) bool { return e.overtook(r[1], r[0]) })
	}},
	{"An auto-ack consumer has a prefetch, and several messages are ready at once", func(e evidence) bool {
		ours, theirs := consumersIn(e.ours), consumersIn(e.theirs)
		return e.onlyMessagesDiffer() && slices.ContainsFunc(e.filledAutoAckConsumers(ours), func(tag string) bool {
			return e.autoAckPrefetch[tag] <= occurrences(theirs, tag) && occurrences(theirs, tag) < occurrences(ours, tag)
		})
	}},
	{"An auto-ack consumer has just been sent as many messages as its prefetch", func(e evidence) bool {
		anonymous := func(said string) []string {
			lines := strings.Split(said, lineStart)
			for i, line := range lines {
				if d := delivery.FindStringSubmatch(line); d != nil && e.consumed[d[1]] != nil && e.consumed[d[1]].filledAutoAck {
					lines[i] = e.consumed[d[1]].name + line[len(d[0]):]
				}
			}
			slices.Sort(lines)
			return lines
		}
		sameLines := slices.Equal(sortedLines(e.ours), sortedLines(e.theirs))
		return !sameLines && slices.Equal(anonymous(e.ours), anonymous(e.theirs))
	}},
	{"A connection error closes two channels that both hold deliveries of the queue", func(e evidence) bool {
		return slices.ContainsFunc(e.closedTogether, func(r rivals) bool { return e.overtook(r[0], r[1]) || e.overtook(r[1], r[0]) })
	}},
	{"A single active consumer that was to yield to a higher priority, which has left again", func(e evidence) bool {
		return e.onlyMessagesDiffer() && slices.ContainsFunc(consumersIn(e.ours), func(tag string) bool {
			q := e.consumed[tag]
			return q != nil && q.wasToYield && !slices.Contains(consumersIn(e.theirs), tag)
		})
	}},
	{"A connection error, on a channel that holds deliveries", func(e evidence) bool {
		countedAgain := deliveryCount.ReplaceAllString(e.ours, "") == deliveryCount.ReplaceAllString(e.theirs, "")
		return e.closedInARace && (e.onlyMessagesDiffer() || countedAgain)
	}},
	{"One commit publishes to a stream, and causes a dead letter for it", func(e evidence) bool {
		e.ours, e.theirs = withoutStreamedParts(e.ours), withoutStreamedParts(e.theirs)
		var letters []string
		for line := range strings.SplitSeq(e.theirs, lineStart) {
			if isStreamedLetter(line) {
				letters = append(letters, bodyOf(line))
			}
		}
		return slices.ContainsFunc(e.commits, func(bodies []string) bool {
			early := slices.DeleteFunc(slices.Clone(bodies), func(body string) bool { return !slices.Contains(letters, body) })
			return e.overtook(early, bodies)
		})
	}},
	{"A message that is dead-lettered to a stream", func(e evidence) bool {
		return withoutStreamedParts(e.ours) == withoutStreamedParts(e.theirs)
	}},
}

var routingKeys = regexp.MustCompile(`routing-keys:\[([^]]*)]`)

var deliveryCount = regexp.MustCompile(`x-delivery-count:int64\(\d+\)`)

// delivery is the start of such a line, up to the consumer tag.
var delivery = regexp.MustCompile(`^[AB]\d basic.deliver "(\w+)"`)

// streamedParts are what RabbitMQ may change in a dead letter that it puts in a stream.
var streamedParts = regexp.MustCompile(` (delivery-mode|expiration)="[^"]*"|\b(x-h|h|i):(\[\]uint8\(\[49\]\)|\[?"1"\]?) `)

func isStreamedLetter(line string) bool {
	return isDeadLetter(line) && strings.Contains(line, "x-stream-offset:")
}

func withoutStreamedParts(said string) string {
	lines := strings.Split(said, lineStart)
	for i, line := range lines {
		if isStreamedLetter(line) {
			lines[i] = streamedParts.ReplaceAllString(line, "")
		}
	}
	return strings.Join(lines, lineStart)
}

// evidence is a step at which the brokers differ, with what each said.
type evidence struct {
	*scriptHistory
	step         step
	ours, theirs string
}

// knownName returns "" for a difference that is new.
func (e evidence) knownName() string {
	for _, known := range knownDifferences {
		if known.matches(e) {
			return known.name
		}
	}
	return ""
}

// onlyMessagesDiffer reports whether all is alike but for deliveries and the counts
// of queues, which are the last line.
func (e evidence) onlyMessagesDiffer() bool {
	rest := func(said string) []string {
		lines := strings.Split(said, lineStart)
		return slices.DeleteFunc(lines[:len(lines)-1], func(line string) bool { return strings.Contains(line, " basic.deliver ") })
	}
	return slices.Equal(rest(e.ours), rest(e.theirs))
}

// overtook reports whether RabbitMQ gave one of the early bodies where Warren gave one of
// the late, and all is alike but for which of those bodies comes where.
func (e evidence) overtook(early, late []string) bool {
	both, began := slices.Concat(early, late), false
	return slices.EqualFunc(strings.Split(e.ours, lineStart), strings.Split(e.theirs, lineStart), func(ourLine, theirLine string) bool {
		ours, theirs := bodyOf(ourLine), bodyOf(theirLine)
		if ours == theirs {
			return ourLine == theirLine
		}
		began = began || slices.Contains(early, theirs) && slices.Contains(late, ours)
		return began && slices.Contains(both, ours) && slices.Contains(both, theirs)
	})
}

// consumersIn returns the consumer tag of each delivery.
func consumersIn(said string) (tags []string) {
	for line := range strings.SplitSeq(said, lineStart) {
		if d := delivery.FindStringSubmatch(line); d != nil {
			tags = append(tags, d[1])
		}
	}
	return tags
}

func sortedLines(said string) []string { return slices.Sorted(strings.SplitSeq(said, lineStart)) }

func isDeadLetter(line string) bool { return strings.Contains(line, "x-death:") }

// bodyOf returns "" for a line with no message.
func bodyOf(line string) string {
	if start := strings.LastIndex(line, " <"); start >= 0 && strings.HasSuffix(line, ">") {
		return line[start+len(" <") : len(line)-len(">")]
	}
	return ""
}

func TestEachKnownDifferenceIsDocumented(t *testing.T) {
	page, err := os.ReadFile("../docs/rabbitmq.md")
	require.NoError(t, err)
	for _, known := range knownDifferences {
		assert.True(t, strings.Contains(string(page), "\n| "+known.name), known.name)
	}
}

func TestAKnownDifferenceNeedsItsCauseAndItsSymptom(t *testing.T) {
	const counts = "[q0 0 2]"
	first, second := `A1 basic.deliver "c1" <1>`+lineStart+counts, `A1 basic.deliver "c2" <1>`+lineStart+counts
	limited := &scriptHistory{hadGlobalPrefetch: true}
	assert.Contains(t, evidence{scriptHistory: limited, ours: first, theirs: second}.knownName(), "global prefetch")
	assert.Empty(t, evidence{scriptHistory: new(scriptHistory), ours: first, theirs: second}.knownName())
	assert.Empty(t, evidence{scriptHistory: limited, ours: first, theirs: counts}.knownName())
	assert.Empty(t, evidence{scriptHistory: limited, ours: first, theirs: "A1 basic.cancel" + lineStart + second}.knownName())
}

// said is a step's lines, with counts that never change.
func said(lines ...string) string { return strings.Join(append(lines, "[q0 0]"), lineStart) }

func delivered(tag, body string) string { return fmt.Sprintf("A1 basic.deliver %q 1 <%s>", tag, body) }

// quorumHistory has a quorum queue with those consumers, each with a prefetch of 1.
func quorumHistory(tags ...string) (*scriptHistory, *declaredQueue) {
	h, q := newScriptHistory(), &declaredQueue{name: "q0", args: warren.Table{"x-queue-type": "quorum"}}
	h.declared = append(h.declared, q)
	for _, tag := range tags {
		h.consumed[tag] = q
		h.noteConsuming(tag, 1, nil)
	}
	return h, q
}

func (h *scriptHistory) nameOf(ours, theirs string) string {
	return evidence{scriptHistory: h, ours: ours, theirs: theirs}.knownName()
}

func TestAnAutoAckConsumersPrefetchExplainsOnlyWhoGetsAMessage(t *testing.T) {
	h, _ := quorumHistory("auto", "c1")
	h.consumed["elsewhere"] = new(declaredQueue)
	first := delivered("auto", "1")
	burst := said(first, delivered("auto", "2"))
	assert.Contains(t, h.nameOf(burst, said(first, delivered("c1", "2"))), "several messages are ready")
	assert.Empty(t, h.nameOf(burst, said()), "it has room for one")

	h.noteDeliveries([]string{"auto", "elsewhere"})
	assert.Empty(t, h.nameOf(said(first), said(delivered("c1", "1"))), "nobody has passed it")
	h.noteDeliveries([]string{"auto", "c1"})
	assert.Contains(t, h.nameOf(said(first), said(delivered("c1", "1"))), "has just been sent")
	assert.Empty(t, h.nameOf(said(first), said(delivered("c1", "2"))), "it is another message")
	assert.Empty(t, h.nameOf(said(first), said(delivered("elsewhere", "1"))), "it is another queue")
	assert.Empty(t, h.nameOf(burst, said(delivered("auto", "2"), first)), "the order has changed")
}

func TestARaceExplainsOnlyTheOrderOfItsOwnMessages(t *testing.T) {
	got := func(body string) string { return said("A1 basic.get-ok 1 <" + body + ">") }
	h, q := quorumHistory()
	h.noteClosedTogether([]held{{queue: q, body: "1"}, {queue: q, body: "2"}}, []held{{queue: q, body: "3"}})
	assert.Contains(t, h.nameOf(got("1"), got("3")), "closes two channels")
	assert.Contains(t, h.nameOf(got("3"), got("1")), "closes two channels")
	assert.Empty(t, h.nameOf(got("1"), got("2")), "one channel held both")
	assert.Empty(t, h.nameOf(got("1"), got("4")), "neither held it")
	assert.Empty(t, h.nameOf(got("1"), got("3")+"[q1 1]"), "the counts differ")

	h.noteCommitted([]string{"5"}, []held{{queue: q, body: "6"}})
	assert.Contains(t, h.nameOf(got("5"), got("6")), "requeues to it")
	assert.Empty(t, h.nameOf(got("6"), got("5")), "Warren never requeues first")
}

func TestACommitExplainsOnlyADeadLetterThatComesEarlyInAStream(t *testing.T) {
	letter, other := `A1 basic.deliver "c1" 1 [x-death:[] x-stream-offset:int64(0)] <1>`, delivered("c1", "2")
	h := newScriptHistory()
	assert.Empty(t, h.nameOf(said(other, letter), said(letter, other)), "there was no commit")
	h.noteCommitted([]string{"1", "2"}, nil)
	assert.Contains(t, h.nameOf(said(other, letter), said(letter, other)), "causes a dead letter for it")
	assert.Empty(t, h.nameOf(said(letter, other), said(other, letter)), "Warren never has the dead letter first")
}

func TestAClosingChannelExplainsOnlyWhoGetsItsDeadLetters(t *testing.T) {
	letter := said(`A1 basic.deliver "c1" 1 [x-death:[]] <1>`)
	h := &scriptHistory{closedOverDeadLetters: true}
	assert.Contains(t, h.nameOf(said(), letter), "its requeues cause a dead letter")
	assert.Empty(t, new(scriptHistory).nameOf(said(), letter))
	assert.Empty(t, h.nameOf(said(), said(delivered("c1", "1"))), "it is no dead letter")
	assert.Empty(t, h.nameOf(strings.Replace(letter, "[]", "[1]", 1), letter), "it is its contents that differ")
}

func TestARequeueUnderAGlobalPrefetchExplainsALossOnlyFromALimitedQueue(t *testing.T) {
	q := new(declaredQueue)
	h := &scriptHistory{hadGlobalPrefetch: true, released: []held{{consumer: "c1", queue: q, body: "1"}, {consumer: "c2", queue: q, body: "2"}}}
	one, both := said(delivered("c2", "2")), said(delivered("c2", "1"), delivered("c2", "2"))
	assert.Empty(t, h.nameOf(one, both))
	q.args = warren.Table{"x-max-length": 1}
	assert.Contains(t, h.nameOf(one, both), "requeued at once")
	assert.Empty(t, h.nameOf(both, one), "it is RabbitMQ that lost one")
}
