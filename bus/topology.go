package bus

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/warren/warren/bus/internal/transport"
	"github.com/warren/warren/internal/match"
)

// DeclareGroup makes a group collect the events that match the patterns, from
// now on, before it has any member.
func (b *Bus) DeclareGroup(ctx context.Context, group string, patterns ...string) error {
	err := checkName("group", group)
	for _, pattern := range patterns {
		err = errors.Join(err, checkPattern(pattern))
	}
	if err != nil {
		return err
	}
	return b.change(ctx, func() error { return b.declareGroup(ctx, group, transport.Group, patterns) })
}

func (b *Bus) declareGroup(ctx context.Context, group string, kind transport.Kind, patterns []string) error {
	if err := b.outbox.groupDeclared(ctx, group, kind, patterns); err != nil {
		return err
	}
	queue := transport.Queue{Name: groupQueue(group), Kind: kind, Patterns: patterns}
	if kind == transport.Group {
		queue.DeadLetters = parkedQueue(group)
		if err := b.transport.Declare(ctx, transport.Queue{Name: queue.DeadLetters, Kind: transport.Parked}); err != nil {
			return err
		}
	}
	b.mu.Lock()
	b.known[group] = true
	b.mu.Unlock()
	return b.transport.Declare(ctx, queue)
}

// RemoveTopic stops a group from collecting a topic, or a pattern, that it has
// subscribed to. The events that it has already are kept for a member that has a
// handler for them. Subscribing to the topic, in any process, adds it again.
//
// It returns nil if the group does not have the topic, so it can run at every
// start, and [ErrNotFound] if there is no such group.
func (b *Bus) RemoveTopic(ctx context.Context, group, topic string) error {
	if err := errors.Join(checkName("group", group), checkName("topic", topic)); err != nil {
		return err
	}
	if err := b.adoptStored(ctx, group); err != nil {
		return err
	}
	err := b.change(ctx, func() error {
		if _, err := b.transport.Inspect(ctx, groupQueue(group)); err != nil {
			return err
		}
		if match.HasWildcard(topic) { // or each of its keys would be set aside in a queue of its own
			if err := b.transport.Declare(ctx, asideQueue(group, topic)); err != nil {
				return err
			}
		}
		if g := b.group(group); g != nil {
			g.markUnbound(topic)
		}
		return errors.Join(b.transport.Unbind(ctx, groupQueue(group), topic), b.removeStoredTopic(ctx, group, topic))
	})
	if err != nil {
		return fmt.Errorf("bus: cannot remove %q from group %q: %w", topic, group, err)
	}
	return nil
}

func (g *group) markUnbound(pattern string) {
	if match.HasWildcard(pattern) {
		g.noteAside(pattern)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if r := g.routes.byPattern[pattern]; r != nil {
		r.bound = false
	}
}

func (b *Bus) topicsOf(ctx context.Context, group string) ([]string, error) {
	queues, err := b.transport.List(ctx, transport.Group)
	if i := slices.IndexFunc(queues, func(q transport.Queue) bool { return q.Name == groupQueue(group) }); i >= 0 {
		return queues[i].Patterns, nil
	}
	return nil, err
}

// DeleteGroup closes this bus's members of a group, and deletes the group with
// its waiting and parked events. A member in another process would make it anew.
func (b *Bus) DeleteGroup(ctx context.Context, group string) error {
	if err := checkName("group", group); err != nil {
		return err
	}
	return b.change(ctx, func() error {
		if g := b.group(group); g != nil {
			g.closeAll(nil)
		}
		aside, err := b.transport.List(ctx, transport.Aside)
		for _, pattern := range asidePatterns(aside, group) {
			err = errors.Join(err, b.transport.Delete(ctx, asideQueue(group, pattern)))
		}
		err = errors.Join(err, b.transport.Delete(ctx, startQueue(group)))
		return errors.Join(err, b.deleteGroup(ctx, group, transport.Group), b.deleteStoredGroup(ctx, group))
	})
}

func (b *Bus) deleteGroup(ctx context.Context, group string, kind transport.Kind) error {
	b.mu.Lock()
	delete(b.known, group)
	delete(b.retries, group)
	b.mu.Unlock()
	return errors.Join(
		b.transport.Delete(ctx, transport.Queue{Name: groupQueue(group), Kind: kind}),
		b.transport.Delete(ctx, transport.Queue{Name: parkedQueue(group), Kind: transport.Parked}),
	)
}
