package warren

import (
	"cmp"
	"slices"
	"strconv"
	"sync"

	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/internal/match"
	"github.com/warren/warren/internal/property"
)

// hashRouter gives each destination as many buckets as its weight, in order of
// binding. A new binding takes its share of keys and moves no others.
//
// As in RabbitMQ, a destination that has buckets gets no more from a further
// binding, and loses them when any one of its bindings goes.
type hashRouter struct {
	hash func(*walk) uint64

	mu      sync.RWMutex
	owners  []*Binding // nil where one has gone
	weights match.Weights
	indexOf map[destination]int
}

var hashProperties = map[string]property.ID{
	"correlation_id": property.CorrelationID,
	"message_id":     property.MessageID,
	"timestamp":      property.Timestamp,
}

func newHashRouter(spec exchangeSpec) (router, error) {
	header, byHeader := spec.args.Get("hash-header").Text()
	name, byProperty := spec.args.Get("hash-property").Text()
	id, supported := hashProperties[name]
	r := new(hashRouter)
	switch {
	case byHeader && byProperty:
		return nil, invalid("hash-header and hash-property are mutually exclusive")
	case byProperty && !supported:
		return nil, invalid("Unsupported property: %s", name)
	case byProperty:
		r.hash = func(w *walk) uint64 { return hashProperty(w.contents.Properties, id) }
	case byHeader:
		r.hash = func(w *walk) uint64 { return match.HashHeader(w.headers().Get(header)) }
	default:
		r.hash = func(w *walk) uint64 { return match.HashText(w.contents.Key) }
	}
	return r, nil
}

func hashProperty(properties property.List, id property.ID) uint64 {
	value, present := properties.Get(id)
	switch {
	case !present:
		return match.HashHeader("")
	case id == property.Timestamp:
		return match.HashText(strconv.FormatUint(field.Uint(value), 10))
	}
	return match.HashText(value)
}

func hashWeight(b *Binding) (int64, error) {
	weight, err := strconv.ParseInt(b.key, 10, 32)
	if err != nil {
		return 0, invalid("The binding key must be an integer: <<%q>>", b.key)
	}
	if weight < 1 {
		return 0, invalid("The binding key must be greater than 0")
	}
	return weight, nil
}

func (r *hashRouter) bind(b *Binding) error {
	if _, err := hashWeight(b); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if _, hasBuckets := r.indexOf[b.destination]; !hasBuckets {
		r.appendLocked(b)
	}
	return nil
}

func (r *hashRouter) appendLocked(b *Binding) {
	weight, _ := hashWeight(b)
	insert(&r.indexOf, b.destination, len(r.owners))
	r.owners = append(r.owners, b)
	r.weights.Append(weight)
}

func (r *hashRouter) unbind(b *Binding) {
	r.mu.Lock()
	defer r.mu.Unlock()
	i, hasBuckets := r.indexOf[b.destination]
	if !hasBuckets {
		return
	}
	weight, _ := hashWeight(r.owners[i])
	r.weights.Add(i, -weight)
	r.owners[i] = nil
	delete(r.indexOf, b.destination)
	if 2*len(r.indexOf) < len(r.owners) {
		r.closeGapsLocked()
	}
}

func (r *hashRouter) closeGapsLocked() {
	owners := r.owners
	r.owners, r.weights, r.indexOf = nil, nil, nil
	for _, b := range owners {
		if b != nil {
			r.appendLocked(b)
		}
	}
}

func (r *hashRouter) route(w *walk) {
	hash := r.hash(w)
	r.mu.RLock()
	defer r.mu.RUnlock()
	if buckets := r.weights.Total(); buckets > 0 {
		w.add(r.owners[r.weights.Owner(match.Bucket(hash, buckets))])
	}
}

// modulusRouter takes the hash of all the routing keys modulo the number of bindings.
type modulusRouter struct {
	sortedBindings
}

func (r *modulusRouter) route(w *walk) {
	hash := match.HashKeys(w.contents.Key, w.otherKeys)
	r.mu.RLock()
	defer r.mu.RUnlock()
	if count := uint64(len(r.sorted)); count > 0 {
		w.add(r.sorted[hash%count])
	}
}

// sortedBindings are in an order that does not depend on how they were made, so
// a restart or an import keeps it: exchanges before queues, and then by name.
type sortedBindings struct {
	mu     sync.RWMutex
	sorted []*Binding
}

func compareBindings(a, b *Binding) int {
	to, other := a.resource(), b.resource()
	return cmp.Or(cmp.Compare(to.kind, other.kind), cmp.Compare(to.name, other.name), cmp.Compare(a.key, b.key), cmp.Compare(a.args, b.args))
}

func (s *sortedBindings) bind(b *Binding) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	i, _ := slices.BinarySearchFunc(s.sorted, b, compareBindings)
	s.sorted = slices.Insert(s.sorted, i, b)
	return nil
}

func (s *sortedBindings) unbind(b *Binding) {
	s.mu.Lock()
	defer s.mu.Unlock()
	i, _ := slices.BinarySearchFunc(s.sorted, b, compareBindings)
	i += slices.Index(s.sorted[i:], b) // a deleted destination may share its name with a new one
	s.sorted = slices.Delete(s.sorted, i, i+1)
	if len(s.sorted) == 0 {
		s.sorted = nil
	}
}
