package warrentest

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/warren/warren"
)

const mostListed = 20

const indent = "\n  "

// explain says what the broker holds, and how it came to.
func (s *Server) explain() (text string) {
	if advice := cmp.Or(s.virtualHostAdvice(), s.connectionAdvice()); advice != "" {
		text = "\n" + advice
	}
	if s.run != nil { // whose story says more
		return text
	}
	var events []string
	for _, e := range s.history.recentEvents() {
		events = append(events, s.describeEvent(e))
	}
	return text + "\n\nqueues:" + indent + s.describeQueues() + "\n\nrecent messages:" + indent + list(events, len(events), indent)
}

// connectionAdvice is empty unless the application seems to be missing.
func (s *Server) connectionAdvice() string {
	s.mu.Lock()
	loggedIn, ownDials := len(s.applicationHosts) > 0, int64(len(s.clients))
	s.mu.Unlock()
	switch totals := s.Broker.Totals(); {
	case s.run != nil && s.dialled.Load() > ownDials && len(s.applicationPeers()) == 0:
		return "The application is no longer connected. If it exits when it loses the broker, and counts on being started again, start it in a loop."
	case !loggedIn && ownDials == 0 && totals.Consumers == 0 && totals.Delivered == 0:
		return "No client has logged in. If the application uses AMQP, check that it is running, with s.Dial or s.URL()."
	}
	return ""
}

func (s *Server) describeQueues() string {
	var busy, idle []string
	for _, v := range s.Broker.VirtualHosts() {
		for _, q := range v.Queues() {
			info := q.Info()
			if text := s.qualify(v.Name()) + describeQueue(info); info.Ready+info.Unacked > 0 {
				busy = append(busy, text)
			} else {
				idle = append(idle, text)
			}
		}
	}
	return list(append(busy, idle...), mostListed, indent)
}

func list(items []string, most int, separator string) string {
	if len(items) == 0 {
		return "none"
	}
	if len(items) > most {
		items = append(items[:most:most], fmt.Sprintf("and %d more", len(items)-most))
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
		return text + ": " + s.describeUnroutable(e)
	case warren.EventDeadLettered:
		return text + fmt.Sprintf(" from queue %q (%s) to queues %q", e.Queue, e.Reason, e.Queues)
	case warren.EventDiscarded:
		if e.Queue == "" {
			return text + fmt.Sprintf(" at exchange %q (%s)", e.Exchange, e.Reason)
		}
		return text + fmt.Sprintf(" by queue %q (%s)", e.Queue, e.Reason)
	}
	text += fmt.Sprintf(" in queue %q", e.Queue)
	if e.Consumer != "" {
		text += fmt.Sprintf(", consumer %q", e.Consumer)
	}
	return text
}

func (s *Server) describeUnroutable(e warren.Event) string {
	if v, err := s.Broker.VirtualHost(e.VirtualHost); err == nil {
		if x, err := v.Exchange(e.Exchange); err == nil {
			return describeMiss(x, e.RoutingKey)
		}
	}
	return fmt.Sprintf("the key %q matched no binding of exchange %q", e.RoutingKey, e.Exchange)
}

func describeMiss(x *warren.Exchange, key string) string {
	info := x.Info()
	if info.Name == "" {
		return fmt.Sprintf("there was no queue %q", key)
	}
	return fmt.Sprintf("the key %q matched no binding of exchange %q (%s), which now has %s", key, info.Name, info.Type, describeBindings(x.Bindings()))
}

func describeBindings(bindings []warren.BindingSpec) string {
	described := make([]string, len(bindings))
	for i, b := range bindings {
		described[i] = fmt.Sprintf("%q to %q", b.Key, b.Destination)
		if len(b.Args) > 0 {
			described[i] += fmt.Sprintf(" with %v", b.Args)
		}
	}
	return list(described, mostListed, ", ")
}
