package warren

import (
	"slices"
	"strings"
	"sync"

	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/internal/match"
	"github.com/warren/warren/internal/rabbit"
)

// headersRouter files each binding under a condition that a message must meet
// to match it, so that routing looks only at the bindings that have a chance.
type headersRouter struct {
	mu            sync.RWMutex
	rules         map[*Binding]*headersRule
	byCondition   map[match.Condition]map[*headersRule]struct{}
	unconditional bindingSet
}

type headersRule struct {
	binding  *Binding
	filed    []match.Condition // any of these makes the rule a candidate
	required []match.Condition // and then all of these must hold
}

// parseHeadersBinding returns a binding's conditions, and whether one is enough.
func parseHeadersBinding(args field.Table) (conditions []match.Condition, anyOne bool, err error) {
	mode, given := "all", args.Get("x-match")
	if given != "" {
		var isText bool
		mode, isText = given.Text()
		if !isText {
			return nil, false, invalid("Invalid x-match field type %s (value %s); expected longstr", given.Type(), rabbit.Term(given))
		}
	}
	quantifier, withX := strings.CutSuffix(mode, "-with-x")
	if quantifier != "all" && quantifier != "any" {
		return nil, false, invalid("Invalid x-match field value %s; expected all, any, all-with-x, or any-with-x", rabbit.Term(given))
	}
	for name, value := range args.All() {
		if name != "x-match" && (withX || !strings.HasPrefix(name, "x-")) {
			conditions = append(conditions, match.Required(name, value))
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
	rule := &headersRule{binding: b, filed: conditions}
	if !anyOne {
		rarest := slices.MinFunc(conditions, func(a, b match.Condition) int { return len(r.byCondition[a]) - len(r.byCondition[b]) })
		rule.filed, rule.required = []match.Condition{rarest}, conditions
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
		delete(r.byCondition[c], rule)
		if len(r.byCondition[c]) == 0 {
			delete(r.byCondition, c)
		}
	}
	if len(r.rules) == 0 {
		r.rules, r.byCondition = nil, nil // an emptied map keeps its room
	}
}

func (r *headersRouter) route(w *walk) {
	w.addAll(&r.unconditional)
	r.mu.RLock()
	defer r.mu.RUnlock()
	headers := w.headers()
	for name, value := range headers.All() {
		for _, c := range match.Met(name, value) {
			for rule := range r.byCondition[c] {
				if match.All(rule.required, headers) {
					w.add(rule.binding)
				}
			}
		}
	}
}
