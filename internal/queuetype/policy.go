package queuetype

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/internal/rabbit"
)

// CheckPolicy gives RabbitMQ's verdict on the definition of the named policy.
func CheckPolicy(release *rabbit.Release, name string, definition field.Table, operator bool) error {
	if definition == "" {
		return fmt.Errorf("policy '%s' has an empty definition", name)
	}
	for key, value := range definition.All() {
		a := byKey[key]
		switch {
		case a == nil || a.policy == 0:
			return fmt.Errorf("'%s' in policy '%s' is not a recognised policy setting", key, name)
		case slices.Contains(release.UnknownPolicyKeys, key):
			return fmt.Errorf("'%s' in policy '%s' is not a recognised policy setting in RabbitMQ %s", key, name, release.Name)
		case operator && !a.operator:
			return fmt.Errorf("'%s' in policy '%s' is not a recognised operator policy setting", key, name)
		}
		check := a.check
		if a.checkKey != nil {
			check = a.checkKey
		}
		if problem := check(value); problem != "" {
			return fmt.Errorf("invalid '%s' in policy '%s': %s", key, name, problem)
		}
	}
	return checkDelayedRetry(name, definition)
}

func checkDelayedRetry(policy string, definition field.Table) error {
	kind, _ := definition.Get(DelayedRetryType.Key()).Text()
	least, hasLeast := definition.Get(DelayedRetryMin.Key()).Int()
	most, hasMost := definition.Get(DelayedRetryMax.Key()).Int()
	switch {
	case kind != "" && kind != "disabled" && !hasLeast:
		return fmt.Errorf("'%s' in policy '%s' needs '%s'", DelayedRetryType.Key(), policy, DelayedRetryMin.Key())
	case hasMost && most < least:
		return fmt.Errorf("'%s' in policy '%s' is less than '%s'", DelayedRetryMax.Key(), policy, DelayedRetryMin.Key())
	}
	return nil
}

// Supports reports whether a policy can apply to the type, which takes support
// for all of its keys.
func (t *Traits) Supports(definition field.Table) bool {
	for key := range definition.All() {
		if a := byKey[key]; a == nil || !a.policy.has(t) {
			return false
		}
	}
	return true
}

// Merge lays an operator policy over an ordinary one.
func Merge(ordinary, operator field.Table) field.Table {
	if operator == "" {
		return ordinary
	}
	caps := map[string]any{}
	for key, value := range operator.All() {
		switch a, own := byKey[key], ordinary.Get(key); {
		case a == nil || !a.lowerWins:
		case !a.operatorFloor:
			value = lower(value, own)
		case own != "" && lower(value, own) == value:
			value = own
		}
		caps[key] = value.Decode()
	}
	merged, _ := ordinary.With(caps) // they were encoded once already
	return merged
}

// Sources are what decides a queue's settings.
type Sources struct {
	Type         *Traits
	Release      *rabbit.Release
	Args, Policy field.Table
}

// Value returns what is in force for an argument, or "".
func (s Sources) Value(a *Argument) field.Value {
	argument, key := s.Args.Get(a.Name), s.Policy.Get(a.Key())
	switch {
	case argument == "" && key == "", slices.Contains(s.Release.UnknownPolicyKeys, a.Key()):
		return ""
	case a.policyWins.has(s.Type):
		return cmp.Or(key, argument)
	case a.lowerWins:
		return lower(argument, key)
	}
	return cmp.Or(argument, key)
}

// lower returns the lower of two limits. One that is absent or negative is no
// limit.
func lower(a, b field.Value) field.Value {
	x, hasA := a.Int()
	y, hasB := b.Int()
	if !hasA || hasB && uint64(y) < uint64(x) {
		return b
	}
	return a
}
