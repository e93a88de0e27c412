package warrentest

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/warren/warren"
)

const (
	mostEventsOfRun  = 10_000
	linesBeforeFault = 6
	linesAfterFault  = 40
)

// record is what a run's story is made of. The run's mutex guards it.
type record struct {
	began   time.Time
	lines   []string
	omitted int // lines after those
	room    int // for lines, once a fault has fired

	ended  bool
	events []warren.Event
	queues string
}

func (r *run) note(who, what string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.ended:
	case r.fired == 0:
		r.lines = r.lines[max(0, len(r.lines)+1-linesAfterFault):]
		r.addLineLocked(who, what)
	case r.room == 0:
		r.omitted++
	default:
		r.room--
		r.addLineLocked(who, what)
	}
}

func (r *run) noteFaultLocked(what string) {
	if r.fired == 1 {
		r.lines = r.lines[max(0, len(r.lines)-linesBeforeFault):]
	}
	r.lines, r.omitted, r.room = r.linesLocked(), 0, linesAfterFault
	r.addLineLocked("FAULT", what)
}

func (r *run) addLineLocked(who, what string) {
	r.lines = append(r.lines, fmt.Sprintf("%7v  %-10s %s", time.Since(r.began).Round(time.Millisecond), who, what))
}

func (r *run) linesLocked() []string {
	if r.omitted == 0 {
		return r.lines
	}
	return append(slices.Clip(r.lines), fmt.Sprintf("and %d more", r.omitted))
}

// recordEnd runs in the bubble, before the test's clean-up changes anything.
func (r *run) recordEnd() {
	events, queues := r.server.history.recentEvents(), r.server.describeQueues()
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.ended {
		r.ended, r.events, r.queues = true, events, queues
	}
}

// story tells of the fault, what each client did next, and where each message ended.
func (r *run) story() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	lines := r.linesLocked()
	text := "\n\nwhat happened:" + indent + list(lines, len(lines), indent)
	if r.fired < len(r.plan) {
		text += indent + fmt.Sprintf("The fault %v did not fire.", r.plan[r.fired])
	}
	if !r.ended {
		return text
	}
	return text + "\n\nmessages:" + indent + list(fates(r.events), mostListed, indent) + "\n\nqueues:" + indent + r.queues
}

// fates has a line for each body, with what became of it in each place. Events do not
// tell one message from another of the same body.
func fates(events []warren.Event) (lines []string) {
	type stay struct{ body, place string }
	var bodies []string
	places, happenings := map[string][]string{}, map[stay][]string{}
	for _, e := range events {
		body := e.Delivery.BodyString()
		add := func(place, what string) {
			if places[body] == nil {
				bodies = append(bodies, body)
			}
			if !slices.Contains(places[body], place) {
				places[body] = append(places[body], place)
			}
			happenings[stay{body, place}] = append(happenings[stay{body, place}], what)
		}
		here := fmt.Sprintf("queue %q", e.Queue)
		if e.Queue == "" {
			here = fmt.Sprintf("exchange %q, key %q", e.Exchange, e.RoutingKey)
		}
		switch {
		case e.Kind == warren.EventPublished:
		case e.Reason == warren.ReasonRefused:
			add(here, "nacked")
		case e.Kind == warren.EventDiscarded || e.Kind == warren.EventDeadLettered:
			add(here, fmt.Sprintf("%v (%v)", e.Kind, e.Reason))
		default:
			add(here, e.Kind.String())
		}
		for _, queue := range e.Queues {
			add(fmt.Sprintf("queue %q", queue), "arrived")
		}
	}
	for _, body := range bodies {
		line := fmt.Sprintf("%.60q", body)
		for _, place := range places[body] {
			line += fmt.Sprintf("\n    %s: %s", place, abridge(happenings[stay{body, place}]))
		}
		lines = append(lines, line)
	}
	return lines
}

// abridge keeps both ends of a long list.
func abridge(items []string) string {
	const end = 6
	if len(items) > 2*end+1 {
		items = slices.Concat(items[:end], []string{fmt.Sprintf("(%d more)", len(items)-2*end)}, items[len(items)-end:])
	}
	return strings.Join(items, ", ")
}
