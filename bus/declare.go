package bus

import (
	"context"
	"errors"
)

// DeclareGroup makes a group collect the events that match the patterns, from
// now on, before it has any member.
func (b *Bus) DeclareGroup(ctx context.Context, group string, patterns ...string) error {
	err := checkName("group", group)
	for _, pattern := range patterns {
		err = errors.Join(err, checkName("topic", pattern))
	}
	if err != nil {
		return err
	}
	return b.change(ctx, func() error { return b.declareGroup(ctx, group, patterns, Lasting) })
}

func (b *Bus) declareGroup(ctx context.Context, group string, patterns []string, lifetime Lifetime) error {
	if err := b.transport.Declare(ctx, Queue{Name: parkedQueue(group), Lifetime: lifetime}); err != nil {
		return err
	}
	b.mu.Lock()
	b.known[group] = true
	b.mu.Unlock()
	return b.transport.Declare(ctx, Queue{Name: groupQueue(group), Patterns: patterns, Lifetime: lifetime})
}

// DeleteGroup closes this bus's members of a group, and deletes the group with
// its waiting and parked events. A member in another process would make it anew.
func (b *Bus) DeleteGroup(ctx context.Context, group string) error {
	if err := checkName("group", group); err != nil {
		return err
	}
	return b.change(ctx, func() error {
		if g := b.group(group); g != nil {
			g.closeAll()
		}
		return b.deleteGroup(ctx, group)
	})
}

// forget keeps Shutdown from counting a group's events.
func (b *Bus) forget(group string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.known, group)
}

func (b *Bus) deleteGroup(ctx context.Context, group string) error {
	b.forget(group)
	return errors.Join(b.transport.Delete(ctx, groupQueue(group)), b.transport.Delete(ctx, parkedQueue(group)))
}

// deletePrivate ends a private group with its one member. During Shutdown it
// waits to be counted first.
func (b *Bus) deletePrivate(s *Subscription) {
	<-s.done
	b.mu.Lock()
	stopped := b.stopped
	if stopped {
		b.private = append(b.private, s.Group())
	}
	b.mu.Unlock()
	if !stopped {
		_ = b.deleteGroup(b.alive, s.Group()) // failing that, the transport lets it lapse
	}
}
