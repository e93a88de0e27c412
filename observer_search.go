package warren

import (
	"slices"
	"strings"

	"github.com/warren/warren/internal/message"
)

// longestSearched is how far a search looks into a body, and into the properties.
const longestSearched = 4 << 10

// defaultExchangeName is what the default exchange goes by where it needs a name.
const defaultExchangeName = "amq.default"

// search is a text that an observer's events must have. It is tried on a message
// where that lies, so an event that lacks the text is never built.
type search struct {
	text            string
	kinds           EventKind // those whose names have it
	defaultExchange bool      // that one's name has it
}

func newSearch(text string) search {
	s := search{text: text, defaultExchange: strings.Contains(defaultExchangeName, text)}
	for i, name := range eventNames {
		if strings.Contains(name, text) {
			s.kinds |= 1 << i
		}
	}
	return s
}

// finds reports whether the text is in an event, in the message that it is about, or
// in the name of a queue on its route, which may be nil. It looks in the properties too,
// where a dead letter has its earlier keys.
func (s *search) finds(e *Event, c *message.Contents, route *route) bool {
	if s.text == "" || s.kinds&e.Kind != 0 || s.defaultExchange && c.Exchange == "" {
		return true
	}
	if route != nil && slices.ContainsFunc(route.queues, func(q *Queue) bool { return s.isIn(q.name) }) {
		return true
	}
	return s.isIn(c.Key) || s.isIn(c.Exchange) || s.isIn(e.Queue) || s.isIn(e.Reason.String()) || s.isIn(e.Change) ||
		s.isIn(string(c.Properties)) || s.isIn(visibleBody(c.Body, c.Flags))
}

func (s *search) isIn(text string) bool {
	return len(text) >= len(s.text) && strings.Contains(text[:min(len(text), longestSearched)], s.text)
}
