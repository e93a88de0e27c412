package warren

import (
	"cmp"

	"github.com/warren/warren/internal/private"
)

// routeTrace records the steps of a walk.
type routeTrace private.Trace[Exchange, BindingSpec]

// trace takes the walk that a publish would take, after any delay, and publishes nothing.
func (x *Exchange) trace(key string, headers Table) (private.Trace[Exchange, BindingSpec], error) {
	var t private.Trace[Exchange, BindingSpec]
	w := &walk{trace: (*routeTrace)(&t)}
	if err := cmp.Or(x.gone.err(), x.composeInto(&w.own, new([]byte), key, &Message{Headers: headers})); err != nil {
		return t, err
	}
	markDelayServed(&w.own)
	if err := w.run(x, &w.own); err != nil {
		return t, err
	}
	if x.name == "" { // whose bindings are implied
		for _, q := range w.route().queues {
			t.Bindings = append(t.Bindings, BindingSpec{Destination: q.name, Key: q.name})
		}
	}
	return t, nil
}

func (t *routeTrace) add(b *Binding) { t.Bindings = append(t.Bindings, b.describe()) }

func (t *routeTrace) addAll(s *bindingSet) {
	list := s.list.Load()
	if list == nil {
		return
	}
	list.mu.Lock()
	defer list.mu.Unlock()
	for _, b := range list.members {
		t.add(b)
	}
}

// addUnmatched is for an exchange with no matching binding. Its alternate may be nil.
func (t *routeTrace) addUnmatched(x, alternate *Exchange) {
	if alternate == nil {
		t.DeadEnds = append(t.DeadEnds, x)
		return
	}
	t.Alternates = append(t.Alternates, BindingSpec{Source: x.name, Destination: alternate.name, ToExchange: true})
}
