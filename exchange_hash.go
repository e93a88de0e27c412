package warren

import (
	"cmp"
	"hash/fnv"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/warren/warren/internal/property"
)

// hashRouter gives each destination as many buckets as its weight, in order of
// binding. A new binding takes its share of keys and moves no others.
type hashRouter struct {
	subject func(*walk) string
	cached  atomic.Pointer[hashRing]

	mu     sync.Mutex
	serial map[*Binding]uint64
	bound  uint64 // bindings ever made
}

type hashRing struct {
	destinations []destination
	ends         []int64 // the bucket after each destination's last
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
	r := &hashRouter{subject: func(w *walk) string { return w.key }}
	switch {
	case byHeader && byProperty:
		return nil, invalid("hash-header and hash-property are mutually exclusive")
	case byProperty && !supported:
		return nil, invalid("Unsupported property: %s", name)
	case byProperty:
		r.subject = func(w *walk) string {
			value, _ := w.contents.Properties.Get(id)
			return value
		}
	case byHeader:
		r.subject = func(w *walk) string {
			c := newCondition(header, w.headers().Get(header))
			return c.text + strconv.FormatInt(c.number, 10)
		}
	}
	return r, nil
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
	r.bound++
	insert(&r.serial, b, r.bound)
	r.cached.Store(nil)
	return nil
}

func (r *hashRouter) unbind(b *Binding) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.serial, b)
	r.cached.Store(nil)
}

func (r *hashRouter) ring() *hashRing {
	if ring := r.cached.Load(); ring != nil {
		return ring
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	var distinct set[destination]
	var ends []int64
	var buckets int64
	for _, b := range slices.SortedFunc(maps.Keys(r.serial), func(a, b *Binding) int { return cmp.Compare(r.serial[a], r.serial[b]) }) {
		if distinct.add(b.destination) { // only a destination's first binding counts
			weight, _ := hashWeight(b)
			buckets += weight
			ends = append(ends, buckets)
		}
	}
	ring := &hashRing{distinct.items, ends}
	r.cached.Store(ring)
	return ring
}

func (r *hashRouter) route(w *walk, _ string) {
	ring := r.ring()
	if len(ring.ends) == 0 {
		return
	}
	h := fnv.New64a()
	_, _ = h.Write([]byte(r.subject(w))) // a hash takes every write
	i, _ := slices.BinarySearch(ring.ends, jumpHash(h.Sum64(), ring.ends[len(ring.ends)-1])+1)
	w.add(ring.destinations[i])
}

// jumpHash is Lamping and Veach's jump consistent hash: as buckets are added, a
// key jumps to the new one with just the chance that keeps them even.
func jumpHash(key uint64, buckets int64) (bucket int64) {
	var random rand.PCG
	random.Seed(key, key)
	for {
		next := float64(bucket+1) / (float64(random.Uint64()>>11+1) / (1 << 53))
		if next >= float64(buckets) {
			return bucket
		}
		bucket = int64(next)
	}
}
