package bus

import (
	"container/list"
	"slices"
	"strings"

	"github.com/warren/warren/internal/match"
)

// routes finds a member for an event, in time that does not grow with the number
// of members. It is guarded by group.mu.
type routes struct {
	byPattern map[string]*route
	wildcards map[string]*route

	cache   map[string][]*route // by key
	lastKey string
	last    []*route // or nil
}

// route has the members with a handler for one pattern. Those that are likely to
// be free are at the front.
type route struct {
	active, paused list.List // of *Subscription
	bound          bool
}

const (
	mostCachedKeys = 1024
	// mostCompared is how many of a route's members are looked at for one event.
	mostCompared = 8
)

func (r *route) listFor(s *Subscription) *list.List {
	if s.paused {
		return &r.paused
	}
	return &r.active
}

func (rs *routes) add(s *Subscription) {
	if rs.byPattern == nil {
		rs.byPattern, rs.wildcards = map[string]*route{}, map[string]*route{}
	}
	s.places = s.places[:0]
	for _, h := range s.handlers {
		r := rs.byPattern[h.pattern]
		if r == nil {
			r = new(route)
			rs.byPattern[h.pattern], rs.cache, rs.last = r, nil, nil
			if match.HasWildcard(h.pattern) {
				rs.wildcards[h.pattern] = r
			}
		}
		s.places = append(s.places, r.listFor(s).PushBack(s))
	}
}

func (rs *routes) remove(s *Subscription) {
	for i, h := range s.handlers {
		rs.byPattern[h.pattern].listFor(s).Remove(s.places[i])
	}
}

func (rs *routes) dropIfUnused(pattern string) {
	if r := rs.byPattern[pattern]; r != nil && r.active.Len()+r.paused.Len() == 0 {
		delete(rs.byPattern, pattern)
		delete(rs.wildcards, pattern)
		rs.cache, rs.last = nil, nil
	}
}

// promote offers the next events to a member that has a worker free.
func (rs *routes) promote(s *Subscription) {
	for i, h := range s.handlers {
		rs.byPattern[h.pattern].listFor(s).MoveToFront(s.places[i])
	}
}

func (rs *routes) isBound(pattern string) bool {
	r := rs.byPattern[pattern]
	return r != nil && r.bound
}

func (rs *routes) boundPatterns() (patterns []string) {
	for pattern, r := range rs.byPattern {
		if r.bound {
			patterns = append(patterns, pattern)
		}
	}
	return patterns
}

// overlaps reports whether some handler's pattern covers the given one, or is covered by it.
func (rs *routes) overlaps(pattern string) bool {
	if !match.HasWildcard(pattern) {
		return len(rs.forKey(pattern)) > 0
	}
	for own := range rs.byPattern {
		if match.Topic(own, pattern) || match.Topic(pattern, own) {
			return true
		}
	}
	return false
}

func (rs *routes) forKey(key string) []*route {
	if rs.last != nil && rs.lastKey == key {
		return rs.last
	}
	key = strings.Clone(key) // or it would keep the whole message
	found, cached := rs.cache[key]
	if !cached {
		if r := rs.byPattern[key]; r != nil {
			found = append(found, r)
		}
		for pattern, r := range rs.wildcards {
			if match.Topic(pattern, key) {
				found = append(found, r)
			}
		}
		if rs.cache == nil || len(rs.cache) == mostCachedKeys {
			rs.cache = map[string][]*route{}
		}
		rs.cache[key] = found
	}
	rs.lastKey, rs.last = key, found
	return found
}

// choose returns the member that is to have an event, or nil if none has a handler
// for it. A paused one is the last resort. With share false, it is always the same.
func (rs *routes) choose(key string, share bool) *Subscription {
	var best, paused *Subscription
	var bestRoute *route
	var bestPlace *list.Element
	for _, r := range rs.forKey(key) {
		if r.paused.Len() > 0 {
			paused = r.paused.Front().Value.(*Subscription)
		}
		place := r.active.Front()
		for range mostCompared {
			if place == nil {
				break
			}
			s := place.Value.(*Subscription)
			if best == nil || share && s.load*best.size < best.load*s.size {
				best, bestRoute, bestPlace = s, r, place
			}
			place = place.Next()
		}
	}
	if best == nil {
		return paused
	}
	if share {
		bestRoute.active.MoveToBack(bestPlace)
	}
	return best
}

// handlerFor returns the first handler that matches key. There must be one.
func (s *Subscription) handlerFor(key string) *Handler {
	if len(s.handlers) == 1 {
		return &s.handlers[0]
	}
	return &s.handlers[slices.IndexFunc(s.handlers, func(h Handler) bool {
		return h.pattern == key || match.HasWildcard(h.pattern) && match.Topic(h.pattern, key)
	})]
}
