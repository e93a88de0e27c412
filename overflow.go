package warren

import (
	"github.com/warren/warren/internal/message"
)

// exceeds reports whether a backlog of that size is over a limit.
func (s *settings) exceeds(length int, bodyBytes int64) bool {
	return s.maxLength != noLimit && int64(length) > s.maxLength || s.maxBytes != noLimit && bodyBytes > s.maxBytes
}

// refusesLocked reports whether a length limit keeps p out. A classic queue
// refuses what would take it over. A quorum queue goes over, and then refuses.
func (q *Queue) refusesLocked(p *message.Packed) bool {
	switch {
	case q.settings.overflow == DropHead:
		return false
	case q.traits.SoftLimit:
		return q.refusing && !p.Has(message.Died) // it is publishers that it stops, not dead letters
	}
	return q.settings.exceeds(q.length+1, q.bodyBytes+int64(p.BodySize()))
}

// trimLocked holds the queue to its limits, after it or they have changed.
func (q *Queue) trimLocked() {
	s := q.settings
	if s.overflow != DropHead {
		q.refusing = q.refusing || q.traits.SoftLimit && s.exceeds(q.length, q.bodyBytes)
		return
	}
	for s.exceeds(q.length, q.bodyBytes) {
		q.deadLetterLocked(q.popLocked(), ReasonMaxLength)
	}
}

// relentLocked lets a quorum queue take messages again once it is down to four
// fifths of its limits.
func (q *Queue) relentLocked() {
	s := q.settings
	above := func(n, limit int64) bool { return limit != noLimit && float64(n) > 0.8*float64(limit) }
	q.refusing = q.refusing && s.overflow != DropHead && (above(int64(q.length), s.maxLength) || above(q.bodyBytes, s.maxBytes))
}
