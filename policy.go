package warren

import (
	"cmp"
	"maps"
	"slices"

	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/internal/pattern"
	"github.com/warren/warren/internal/queuetype"
)

// PolicyTarget is the kind of thing that a policy applies to.
type PolicyTarget string

// The targets of a policy.
const (
	ApplyToAll           PolicyTarget = "all"
	ApplyToExchanges     PolicyTarget = "exchanges"
	ApplyToQueues        PolicyTarget = "queues"
	ApplyToClassicQueues PolicyTarget = "classic_queues"
	ApplyToQuorumQueues  PolicyTarget = "quorum_queues"
	ApplyToStreams       PolicyTarget = "streams"
)

// Policy configures the queues and exchanges, present and future, whose names
// match. Each gets at most one policy and one operator policy: the one of
// highest priority, among those with no key that its type does not support.
//
// If a policy and a queue's argument both set a limit, the lower one applies. If both
// name an exchange, a key or an overflow, the argument wins, except for the overflow of
// a quorum queue.
type Policy struct {
	Name string
	// Pattern is a regular expression, which may match anywhere in a name. It has
	// the syntax of package regexp, and may have look-arounds such as (?!amq\.).
	Pattern  string
	ApplyTo  PolicyTarget // by default all, or queues for an operator policy
	Priority int
	// Definition holds arguments without their "x-", such as "message-ttl".
	Definition Table
	// Operator makes it an operator policy: a cap on queues' limits that applies
	// beside an ordinary policy. The two kinds have separate names.
	Operator bool
}

// policy is a compiled Policy. It is immutable once it is in force.
type policy struct {
	Policy     // without its Definition
	definition field.Table
	pattern    pattern.Pattern
	storedAs   recordID
}

// compilePolicy leaves the keys and the size unchecked, so that a policy which was stored
// under one release opens under any other.
func compilePolicy(given Policy) (_ *policy, err error) {
	p := &policy{Policy: given}
	p.Definition = nil
	if p.Operator {
		p.ApplyTo = cmp.Or(p.ApplyTo, ApplyToQueues)
	}
	p.ApplyTo = cmp.Or(p.ApplyTo, ApplyToAll)
	targets := []PolicyTarget{ApplyToAll, ApplyToExchanges, ApplyToQueues, ApplyToClassicQueues, ApplyToQuorumQueues, ApplyToStreams}
	if !slices.Contains(targets, p.ApplyTo) {
		return nil, invalid("policy '%s' cannot apply to '%s': the targets are %v", p.Name, p.ApplyTo, targets)
	}
	if p.pattern, err = pattern.Compile(p.Pattern); err != nil {
		return nil, invalid("invalid pattern in policy '%s': %v", p.Name, err)
	}
	if p.definition, err = field.Encode(given.Definition); err != nil {
		return nil, invalid("invalid definition in policy '%s': %v", p.Name, err)
	}
	return p, checkRequiredName("policy name", p.Name)
}

// SetPolicy adds a policy, or replaces the one of that name and kind. It returns
// [ErrInvalid] for a bad pattern, target, key or value.
func (v *VirtualHost) SetPolicy(p Policy) error {
	compiled, err := compilePolicy(p)
	if err != nil {
		return err
	}
	if err := compiled.pattern.CheckSize(); err != nil {
		return invalid("invalid pattern in policy '%s': %v", p.Name, err)
	}
	if err := queuetype.CheckPolicy(v.broker.release, p.Name, compiled.definition, p.Operator); err != nil {
		return asInvalid(err)
	}
	return v.replacePolicy(p.Name, p.Operator, compiled)
}

// DeletePolicy removes a policy, or returns [ErrNotFound].
func (v *VirtualHost) DeletePolicy(name string) error { return v.replacePolicy(name, false, nil) }

// DeleteOperatorPolicy removes an operator policy, or returns [ErrNotFound].
func (v *VirtualHost) DeleteOperatorPolicy(name string) error {
	return v.replacePolicy(name, true, nil)
}

func (v *VirtualHost) replacePolicy(name string, operator bool, next *policy) (err error) {
	j := v.broker.journal
	defer j.AwaitDefinitions(&err)
	defer v.runDeferredWork()
	v.mu.Lock()
	defer v.mu.Unlock()
	old := v.policies.byID[policyID{name, operator}]
	if v.gone.err() != nil || old == nil && next == nil {
		return v.missing(resource{"policy", name, v.name})
	}
	change := "policy deleted"
	if next == nil {
		j.DeleteDefinition(old.storedAs)
	} else {
		change = "policy set"
		if old != nil {
			next.storedAs = old.storedAs
		}
		v.broker.save(&next.storedAs, policyIn{next, v})
	}
	for _, affected := range v.policies.replace(old, next, v.names) {
		v.reapplyLocked(affected, operator, old, next)
	}
	v.announce(Event{Change: change})
	return nil
}

// names yields the names of the queues and the exchanges.
func (v *VirtualHost) names(yield func(string) bool) {
	for q := range v.queues.All() {
		if !yield(q.name) {
			return
		}
	}
	for x := range v.exchanges.All() {
		if !yield(x.name) {
			return
		}
	}
}

// reapplyLocked updates the queue and the exchange of that name, if there are
// any, now that next has replaced old. It searches the other policies only for
// one that loses the policy it had.
func (v *VirtualHost) reapplyLocked(name string, operator bool, old, next *policy) {
	choose := func(current *policy, matches func(*policy) bool) *policy {
		switch {
		case old != nil && current == old:
			return v.policies.best(name, operator, matches)
		case next != nil && (current == nil || next.compare(current) < 0) && matches(next):
			return next
		}
		return current
	}
	if q := v.queues.Get(name); q != nil {
		current := &q.policy
		if operator {
			current = &q.operatorPolicy
		}
		if chosen := choose(*current, q.matches); chosen != *current {
			*current = chosen
			q.applyPoliciesLocked()
		}
	}
	if x := v.exchanges.Get(name); x != nil && !operator {
		x.applyPolicyLocked(choose(x.policy, x.matches))
	}
}

func (q *Queue) matches(p *policy) bool {
	targeted := p.ApplyTo == ApplyToAll || p.ApplyTo == ApplyToQueues || string(p.ApplyTo) == q.traits.PolicyTarget
	return targeted && !q.forReplies && q.traits.Supports(p.definition) && p.pattern.Match(q.name)
}

func (x *Exchange) matches(p *policy) bool {
	return (p.ApplyTo == ApplyToAll || p.ApplyTo == ApplyToExchanges) && x.name != "" && p.pattern.Match(x.name)
}

// choosePoliciesLocked is for a new queue.
func (q *Queue) choosePoliciesLocked() {
	q.vhost.policies.names.Add(q.name)
	q.policy = q.vhost.policies.best(q.name, false, q.matches)
	q.operatorPolicy = q.vhost.policies.best(q.name, true, q.matches)
	q.applyPoliciesLocked()
}

func (q *Queue) applyPoliciesLocked() {
	q.configure(newSettings(queuetype.Sources{Type: q.traits, Release: q.vhost.broker.release, Args: q.args, Policy: q.effectivePolicyLocked()}))
}

func (q *Queue) effectivePolicyLocked() field.Table {
	return queuetype.Merge(orZero(q.policy).definition, orZero(q.operatorPolicy).definition)
}

// choosePolicyLocked is for a new exchange.
func (x *Exchange) choosePolicyLocked() {
	x.vhost.policies.names.Add(x.name)
	x.applyPolicyLocked(x.vhost.policies.best(x.name, false, x.matches))
}

func (x *Exchange) applyPolicyLocked(p *policy) {
	x.policy = p
	value := cmp.Or(x.args.Get(alternateExchangeArgument), orZero(p).definition.Get(queuetype.AlternateExchange.Key()))
	if name, _ := value.Text(); name != "" { // as an alternate, the default exchange routes nothing
		x.alternate.Store(&name)
	} else {
		x.alternate.Store(nil)
	}
}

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
