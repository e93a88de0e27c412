package bus

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/bus/internal/transport"
	"github.com/warren/warren/internal/clock"
	"github.com/warren/warren/internal/match"
)

// During a deploy, a group's processes differ in their handlers. One that gets an
// event with no handler there moves it to a queue for that group and topic, and
// announces the queue. Every process that has a handler for the topic reads it,
// now or in a later release.

// announceInterval is how often a queue is announced again while events go to it.
const announceInterval = time.Minute

const asideNotice = "set-aside"

func asideQueue(group, pattern string) transport.Queue {
	sum := sha256.Sum256([]byte(group + "\x00" + pattern)) // the two names together may be too long
	return transport.Queue{
		Name: fmt.Sprintf("bus.aside.%s.%x", group, sum[:8]), Kind: transport.Aside,
		Patterns: []string{pattern}, DeadLetters: parkedQueue(group),
	}
}

// asidePatterns picks a group's patterns from the list of all Aside queues.
func asidePatterns(all []transport.Queue, group string) (patterns []string) {
	for _, q := range all {
		if q.Name == asideQueue(group, q.Patterns[0]).Name {
			patterns = append(patterns, q.Patterns[0])
		}
	}
	return patterns
}

// findAside decides which Aside queues the session reads.
func (s *session) findAside() error {
	g, b := s.group, s.group.bus
	if err := b.inbox.await(s.ctx, b); err != nil { // first, so as to hear of any that come later
		return err
	}
	g.mu.Lock()
	g.aside = map[string]time.Time{}
	g.mu.Unlock()
	all, err := b.transport.List(s.ctx, transport.Aside)
	if err != nil {
		return err
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, pattern := range asidePatterns(all, g.name) {
		g.aside[pattern] = time.Time{}
	}
	s.aside, s.planned, s.copying = g.readableAsideLocked(), true, true
	return nil
}

func (g *group) readableAsideLocked() (patterns []string) {
	for pattern := range g.aside {
		if g.routes.overlaps(pattern) {
			patterns = append(patterns, pattern)
		}
	}
	slices.Sort(patterns)
	return patterns
}

func (s *session) hasWrongFeedsLocked() bool {
	return s.planned && (s.exclusive != s.group.exclusive || !slices.Equal(s.aside, s.group.readableAsideLocked()))
}

// noteAside takes in that the group has an Aside queue.
func (g *group) noteAside(pattern string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if _, known := g.aside[pattern]; !known && g.aside != nil {
		g.aside[pattern] = time.Time{}
		g.membersChangedLocked()
	}
}

// setAsideUnlocked keeps trying, and reports false if the session stops first.
func (s *session) setAsideUnlocked(d transport.Delivery, key string) bool {
	g := s.group
	g.mu.Unlock()
	defer g.mu.Lock()
	_, attempt := labelOf(d)
	m := copyOf(d, warren.Table{attemptHeader: int64(attempt)})
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, 5*time.Second) {
		pattern, err := g.prepareAside(s.ctx, key)
		if err == nil {
			err = g.bus.transport.Send(g.bus.alive, asideQueue(g.name, pattern).Name, m)
		}
		if err == nil {
			_ = d.Ack() // if it fails, d comes again: at least once
			return true
		}
		if s.ctx.Err() == nil {
			g.alert(&g.troubles, "bus: cannot set aside an event that has no handler here; trying again", "key", key, "error", err)
		}
		g.mu.Lock()
		if _, known := g.aside[pattern]; known {
			g.aside[pattern] = time.Time{} // so that it is declared again
		}
		g.mu.Unlock()
		if !clock.Sleep(pause, s.ctx.Done()) {
			return false
		}
	}
}

// prepareAside makes sure of the queue for a key, and returns its pattern.
func (g *group) prepareAside(ctx context.Context, key string) (string, error) {
	b := g.bus
	g.mu.Lock()
	pattern := g.patternForLocked(key, slices.Sorted(maps.Keys(g.aside)))
	announced := g.aside[pattern]
	g.mu.Unlock()
	if time.Since(announced) < announceInterval {
		return pattern, nil
	}
	if pattern == "" {
		topics, err := b.topicsOf(ctx, g.name)
		if err != nil {
			return "", err
		}
		g.mu.Lock()
		pattern = g.patternForLocked(key, topics)
		g.mu.Unlock()
	}
	if pattern == "" {
		pattern = key
	}
	if err := b.transport.Declare(ctx, asideQueue(g.name, pattern)); err != nil {
		return pattern, err
	}
	// If a bus misses this, it hears of the queue at the next announcement or session.
	_ = b.transport.Broadcast(ctx, transport.Message{Type: asideNotice, ID: g.name, Body: []byte(pattern), Transient: true, Origin: transport.Replacement})
	g.noteAside(pattern) // a handler may have come meanwhile

	g.mu.Lock()
	g.aside[pattern] = time.Now()
	said := g.saidAside[pattern]
	g.saidAside[pattern] = true
	g.mu.Unlock()
	if !said {
		g.warn(&g.troubles, "bus: no handler here for a topic of the group, so its events are set aside for a member that has one; RemoveTopic stops more from coming", "topic", pattern)
	}
	return pattern, nil
}

// patternForLocked returns the first pattern that matches key and whose queue this
// process would not read back, or "".
func (g *group) patternForLocked(key string, patterns []string) string {
	for _, pattern := range patterns {
		if match.Topic(pattern, key) && !g.routes.overlaps(pattern) {
			return pattern
		}
	}
	return ""
}
