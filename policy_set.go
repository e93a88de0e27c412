package warren

import (
	"cmp"
	"maps"
	"slices"

	"github.com/warren/warren/internal/pattern"
)

// policySet is a virtual host's policies, indexed both ways: a new queue meets
// only the policies that may match it, and a new policy only such queues and
// exchanges. VirtualHost.mu guards it.
type policySet struct {
	byID      map[policyID]*policy
	byPattern pattern.Set[*policy]
	names     pattern.Names // of queues and exchanges
}

type policyID struct {
	name     string
	operator bool
}

// Up to this many policies, a pass over all names for each costs less than an
// index of them.
const fewPolicies = 16

// compare puts the policy that wins first.
func (p *policy) compare(other *policy) int {
	return cmp.Or(cmp.Compare(other.Priority, p.Priority), cmp.Compare(p.Name, other.Name))
}

// sorted lists the policies, best first.
func (s *policySet) sorted() []*policy {
	return slices.SortedFunc(maps.Values(s.byID), func(a, b *policy) int {
		if order := a.compare(b); order != 0 || a == b {
			return order
		}
		if a.Operator {
			return 1
		}
		return -1
	})
}

// best returns the policy of one kind for something of that name, or nil.
func (s *policySet) best(name string, operator bool, matches func(*policy) bool) (best *policy) {
	for p := range s.byPattern.Candidates(name) {
		if p.Operator == operator && (best == nil || p.compare(best) < 0) && matches(p) {
			best = p
		}
	}
	return best
}

// replace swaps two policies with one id, of which either may be nil. Of all
// names, it returns at least those that either matches.
func (s *policySet) replace(old, next *policy, all func(yield func(string) bool)) (affected []string) {
	var keys []pattern.Key
	if old != nil {
		delete(s.byID, policyID{old.Name, old.Operator})
		keys = append(keys, s.byPattern.Remove(old))
	}
	if next != nil {
		insert(&s.byID, policyID{next.Name, next.Operator}, next)
		keys = append(keys, s.byPattern.Add(next, next.pattern))
	}
	if len(s.byID) <= fewPolicies {
		s.names = pattern.Names{}
		return slices.Collect(all)
	}
	for _, key := range keys {
		affected = append(affected, s.names.Candidates(key, all)...)
	}
	return affected
}
