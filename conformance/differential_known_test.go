package conformance

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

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
		sorted := func(said string) []string { return slices.Sorted(strings.SplitSeq(said, lineStart)) }
		return e.hadGlobalPrefetch && slices.ContainsFunc(e.released, func(h held) bool { return h.consumer != e.released[0].consumer }) &&
			slices.Equal(sorted(e.ours), sorted(e.theirs))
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
	{"One commit takes a queue with `reject-publish` over its limit", func(e evidence) bool {
		refuses := func(q *declaredQueue) bool { return q.isQuorum() && q.args["x-overflow"] == "reject-publish" }
		return e.step.id == frame.TxCommit && slices.ContainsFunc(e.declared, refuses) &&
			strings.Contains(e.ours, "partial tx completion") && strings.Contains(e.theirs, "tx.commit-ok")
	}},
	{"One commit both publishes to a queue and requeues to it", func(e evidence) bool {
		return e.step.id == frame.TxCommit && e.onlyMessagesDiffer() && len(consumersIn(e.ours)) > 0 &&
			slices.ContainsFunc(e.released, func(h held) bool { return h.queue.isQuorum() })
	}},
	{"A closing channel requeues several messages while an auto-ack consumer is waiting", func(e evidence) bool {
		return e.releasedOfQuorum() > 1 && e.onlyMessagesDiffer() &&
			strings.Count(e.ours, `deliver "`+autoAckTag) > strings.Count(e.theirs, `deliver "`+autoAckTag)
	}},
	{"Several messages are requeued at once while several auto-ack consumers are waiting", func(e evidence) bool {
		anonymous := func(said string) []string {
			return slices.Sorted(strings.SplitSeq(autoAckDelivery.ReplaceAllString(said, ""), lineStart))
		}
		return e.releasedSeveral && slices.Equal(anonymous(e.ours), anonymous(e.theirs)) && !slices.Equal(consumersIn(e.ours), consumersIn(e.theirs))
	}},
	{"A single active consumer that was to yield to a higher priority, which has left again", func(e evidence) bool {
		return e.onlyMessagesDiffer() && slices.ContainsFunc(consumersIn(e.ours), func(tag string) bool {
			q := e.consumed[strings.Trim(tag, `"`)]
			return q != nil && q.wasToYield && !slices.Contains(consumersIn(e.theirs), tag)
		})
	}},
	{"A connection error, on a channel that holds deliveries", func(e evidence) bool {
		return e.closedInARace && e.onlyMessagesDiffer()
	}},
	{"A message that is dead-lettered to a stream", func(e evidence) bool {
		return slices.EqualFunc(strings.Split(e.ours, lineStart), strings.Split(e.theirs, lineStart), func(ours, theirs string) bool {
			isLetter := strings.Contains(ours, "x-death:") && strings.Contains(ours, "x-stream-offset:")
			return ours == theirs || isLetter && streamedParts.ReplaceAllString(ours, "") == streamedParts.ReplaceAllString(theirs, "")
		})
	}},
}

var routingKeys = regexp.MustCompile(`routing-keys:\[([^]]*)]`)

var autoAckDelivery = regexp.MustCompile(`[AB]\d basic.deliver "` + autoAckTag + `\w+"`)

// streamedParts are what RabbitMQ may change in a dead letter that it puts in a stream.
var streamedParts = regexp.MustCompile(` (delivery-mode|expiration)="[^"]*"|\b(x-h|h|i):(\[\]uint8\(\[49\]\)|\[?"1"\]?) `)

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

// consumersIn returns the consumer tag of each delivery.
func consumersIn(said string) (tags []string) {
	for line := range strings.SplitSeq(said, lineStart) {
		if words := strings.Fields(line); len(words) > 2 && words[1] == "basic.deliver" {
			tags = append(tags, words[2])
		}
	}
	return tags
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
