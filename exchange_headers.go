package warren

import (
	"math"
	"slices"
	"strings"
	"sync"

	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/internal/rabbit"
)

// headersRouter files each binding under a condition that a message must meet
// to match it, so that routing looks only at the bindings that have a chance.
type headersRouter struct {
	mu            sync.RWMutex
	rules         map[*Binding]*headersRule
	byCondition   map[condition]map[*headersRule]struct{}
	unconditional bindingSet
}

// condition is a header with a value, in a form that is equal just where
// RabbitMQ finds them equal. With no value, the header need only be present.
type condition struct {
	name   string
	kind   byte
	number int64
	text   string
}

type headersRule struct {
	to       destination
	filed    []condition // any of these makes the rule a candidate
	required []condition // and then all of these must hold
}

func newCondition(name string, v field.Value) condition {
	if n, ok := v.Int(); ok {
		return condition{name: name, kind: 'l', number: n}
	}
	switch v.Type() {
	case "void", "":
		return condition{name: name}
	case "longstr", "binary":
		return condition{name: name, kind: 'S', text: string(v[5:])}
	case "array", "table":
		if content := string(v[5:]); content != "" {
			return condition{name: name, kind: v[0], text: content}
		}
		return condition{name: name, kind: 'A'}
	case "timestamp":
		return condition{name: name, kind: 'l', number: int64(field.Uint(string(v[1:])))}
	case "float":
		widened := float64(math.Float32frombits(uint32(field.Uint(string(v[1:])))))
		return condition{name: name, kind: 'd', number: int64(math.Float64bits(widened))}
	}
	return condition{name: name, kind: v[0], number: int64(field.Uint(string(v[1:])))}
}

// headerCondition is the condition that a message's header meets. RabbitMQ reads
// a timestamp there as milliseconds, but in a binding as seconds.
func headerCondition(name string, v field.Value) condition {
	c := newCondition(name, v)
	if v[0] == 'T' {
		c.number *= 1000
	}
	return c
}

func (c condition) metBy(headers field.Table) bool {
	value := headers.Get(c.name)
	return value != "" && (c.kind == 0 || headerCondition(c.name, value) == c)
}

// parseHeadersBinding returns a binding's conditions, and whether one is enough.
func parseHeadersBinding(args field.Table) (conditions []condition, anyOne bool, err error) {
	mode, given := "all", args.Get("x-match")
	if given != "" {
		var isText bool
		if mode, isText = given.Text(); !isText {
			return nil, false, invalid("Invalid x-match field type %s (value %s); expected longstr", given.Type(), rabbit.Term(given))
		}
	}
	quantifier, withX := strings.CutSuffix(mode, "-with-x")
	if quantifier != "all" && quantifier != "any" {
		return nil, false, invalid("Invalid x-match field value %s; expected all, any, all-with-x, or any-with-x", rabbit.Term(given))
	}
	for name, value := range args.All() {
		if name != "x-match" && (withX || !strings.HasPrefix(name, "x-")) {
			conditions = append(conditions, newCondition(name, value))
		}
	}
	return conditions, quantifier == "any", nil
}

func (r *headersRouter) bind(b *Binding) error {
	conditions, anyOne, err := parseHeadersBinding(b.args)
	if err != nil {
		return err
	}
	if len(conditions) == 0 && !anyOne {
		r.unconditional.add(b)
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	rule := &headersRule{to: b.destination, filed: conditions}
	if !anyOne {
		rarest := slices.MinFunc(conditions, func(a, b condition) int { return len(r.byCondition[a]) - len(r.byCondition[b]) })
		rule.filed, rule.required = []condition{rarest}, conditions
	}
	insert(&r.rules, b, rule)
	for _, c := range rule.filed {
		rules := r.byCondition[c]
		insert(&rules, rule, struct{}{})
		insert(&r.byCondition, c, rules)
	}
	return nil
}

func (r *headersRouter) unbind(b *Binding) {
	r.mu.Lock()
	defer r.mu.Unlock()
	rule := r.rules[b]
	if rule == nil {
		r.unconditional.remove(b)
		return
	}
	delete(r.rules, b)
	for _, c := range rule.filed {
		if delete(r.byCondition[c], rule); len(r.byCondition[c]) == 0 {
			delete(r.byCondition, c)
		}
	}
	if len(r.rules) == 0 {
		r.rules, r.byCondition = nil, nil // an emptied map keeps its room
	}
}

func (r *headersRouter) route(w *walk, _ string) {
	w.addAll(&r.unconditional)
	r.mu.RLock()
	defer r.mu.RUnlock()
	headers := w.headers()
	for name, value := range headers.All() {
		for _, c := range [...]condition{headerCondition(name, value), {name: name}} {
			for rule := range r.byCondition[c] {
				if !slices.ContainsFunc(rule.required, func(c condition) bool { return !c.metBy(headers) }) {
					w.add(rule.to)
				}
			}
		}
	}
}
