package warrentest

import (
	"fmt"
	"strings"

	"github.com/warren/warren"
)

const mostListed = 20

// explain says what the broker holds, and how it came to.
func (s *Server) explain() string {
	var busy, idle, events []string
	for _, v := range s.virtualHosts() {
		for _, q := range v.Queues() {
			info := q.Info()
			if text := s.qualify(v.Name()) + describeQueue(info); info.Ready+info.Unacked > 0 {
				busy = append(busy, text)
			} else {
				idle = append(idle, text)
			}
		}
	}
	for _, e := range s.history.recentEvents() {
		events = append(events, s.describeEvent(e))
	}
	const indent = "\n  "
	return "\n\nqueues:" + indent + list(append(busy, idle...), mostListed, indent) +
		"\n\nrecent messages:" + indent + list(events, len(events), indent)
}

func list(items []string, most int, separator string) string {
	if len(items) == 0 {
		return "none"
	}
	if len(items) > most {
		items = append(items[:most], fmt.Sprintf("and %d more", len(items)-most))
	}
	return strings.Join(items, separator)
}

func (s *Server) qualify(vhost string) string {
	if vhost == s.config.vhost {
		return ""
	}
	return fmt.Sprintf("in vhost %q, ", vhost)
}

func describeQueue(q warren.QueueInfo) string {
	text := fmt.Sprintf("%q: %d ready, %d unacked, %d consumers", q.Name, q.Ready, q.Unacked, q.Consumers)
	for _, h := range q.Holders {
		if h.Unacked == 0 {
			continue
		}
		who := fmt.Sprintf("consumer %q", h.Tag)
		if h.Tag == "" {
			who = "a get"
		} else if !h.Consuming {
			who = "cancelled " + who
		}
		if h.Channel != 0 {
			who += fmt.Sprintf(" on channel %d of %q", h.Channel, h.Connection)
		}
		text += fmt.Sprintf("\n    %s holds %d", who, h.Unacked)
	}
	return text
}

func (s *Server) describeEvent(e warren.Event) string {
	text := fmt.Sprintf("%s %s%.40q %s", e.Time.Format("15:04:05.000"), s.qualify(e.VirtualHost), e.Delivery.BodyString(), e.Kind)
	switch e.Kind {
	case warren.EventPublished:
		return text + fmt.Sprintf(" to exchange %q with key %q, for queues %q", e.Exchange, e.RoutingKey, e.Queues)
	case warren.EventUnroutable:
		return text + ": " + s.describeMiss(e)
	case warren.EventDeadLettered:
		return text + fmt.Sprintf(" from queue %q (%s) to queues %q", e.Queue, e.Reason, e.Queues)
	case warren.EventDiscarded:
		return text + fmt.Sprintf(" by queue %q (%s)", e.Queue, e.Reason)
	}
	if text += fmt.Sprintf(" in queue %q", e.Queue); e.Consumer != "" {
		text += fmt.Sprintf(", consumer %q", e.Consumer)
	}
	return text
}

func (s *Server) describeMiss(e warren.Event) string {
	if e.Exchange == "" {
		return fmt.Sprintf("there was no queue %q", e.RoutingKey)
	}
	text := fmt.Sprintf("the key %q matched no binding of exchange %q", e.RoutingKey, e.Exchange)
	if v, err := s.Broker.VirtualHost(e.VirtualHost); err == nil {
		if x, err := v.Exchange(e.Exchange); err == nil {
			text += fmt.Sprintf(" (%s), which now has %s", x.Info().Type, describeBindings(x.Bindings()))
		}
	}
	return text
}

func describeBindings(bindings []warren.BindingSpec) string {
	described := make([]string, len(bindings))
	for i, b := range bindings {
		if described[i] = fmt.Sprintf("%q to %q", b.Key, b.Destination); len(b.Args) > 0 {
			described[i] += fmt.Sprintf(" with %v", b.Args)
		}
	}
	return list(described, mostListed, ", ")
}
