package warren

import (
	"cmp"
	"maps"
	"slices"

	"github.com/warren/warren/internal/rabbit"
)

// Limit names something of which a virtual host or a user may have only so many.
// A limit refuses what is new, and leaves alone what is there already.
type Limit string

// The limits, under RabbitMQ's names.
const (
	MaxConnections Limit = "max-connections" // of a virtual host or a user
	MaxQueues      Limit = "max-queues"      // of a virtual host
	MaxChannels    Limit = "max-channels"    // of a user, over all its connections
)

// Limits are the limits that are set. A negative one allows any number.
type Limits map[Limit]int

// reached reports whether count leaves no room for one more. It calls count only
// if there is a limit.
func (l Limits) reached(limit Limit, count func() int) bool {
	most, set := l[limit]
	return set && most >= 0 && count() >= most
}

func (l Limit) check(owner string, known ...Limit) error {
	if !slices.Contains(known, l) {
		return invalid("a %s has no limit '%s', only %s and %s", owner, l, known[0], known[1])
	}
	return nil
}

// SetLimit sets [MaxConnections] or [MaxQueues], and returns [ErrInvalid] for any
// other. Whatever would pass the limit then gets [ErrLimitReached].
func (v *VirtualHost) SetLimit(limit Limit, most int) error {
	if err := limit.check("virtual host", MaxConnections, MaxQueues); err != nil {
		return err
	}
	return v.changeLimits(func(l *Limits) { insert(l, limit, most) })
}

// DeleteLimit lifts a limit. It returns nil if the limit is not set.
func (v *VirtualHost) DeleteLimit(limit Limit) error {
	return v.changeLimits(func(l *Limits) { delete(*l, limit) })
}

func (v *VirtualHost) changeLimits(change func(*Limits)) error {
	b := v.broker
	return b.define(func() error {
		if b.vhosts.Get(v.name) != v {
			return vhostNotFound(v.name)
		}
		v.mu.Lock()
		defer v.mu.Unlock()
		change(&v.limits)
		b.save(&v.storedAs, v)
		return nil
	})
}

// Limits returns the virtual host's limits.
func (v *VirtualHost) Limits() Limits {
	v.mu.Lock()
	defer v.mu.Unlock()
	return maps.Clone(v.limits)
}

// SetUserLimit sets [MaxConnections] or [MaxChannels] for a user. It returns
// [ErrInvalid] for any other limit, and [ErrNotFound] if there is no such user.
func (b *Broker) SetUserLimit(user string, limit Limit, most int) error {
	if err := limit.check("user", MaxConnections, MaxChannels); err != nil {
		return err
	}
	return b.changeUserLimits(user, func(l *Limits) { insert(l, limit, most) })
}

// DeleteUserLimit lifts a user's limit. It returns nil if the limit is not set.
func (b *Broker) DeleteUserLimit(user string, limit Limit) error {
	return b.changeUserLimits(user, func(l *Limits) { delete(*l, limit) })
}

func (b *Broker) changeUserLimits(user string, change func(*Limits)) error {
	return b.define(func() error {
		a := b.users[user]
		if a == nil {
			return userNotFound(user)
		}
		change(&a.limits)
		b.save(&a.storedAs, a)
		return nil
	})
}

// UserLimits returns a user's limits, or none if there is no such user.
func (b *Broker) UserLimits(user string) Limits {
	b.mu.Lock()
	defer b.mu.Unlock()
	return maps.Clone(orZero(b.users[user]).limits)
}

// checkLimitsLocked is for a connection that is about to be admitted.
func (c *Connection) checkLimitsLocked() error {
	if c.options.ignoreLimits {
		return nil
	}
	v, b := c.vhost, c.vhost.broker
	if v.limits.reached(MaxConnections, func() int { return countLimited(v.connections, anyUser, one) }) {
		return refusal(rabbit.NotAllowed, ErrLimitReached, "access to vhost '%s' refused for user '%s': connection limit (%d) is reached",
			v.name, c.user, v.limits[MaxConnections])
	}
	limits := orZero(b.users[c.user]).limits
	if limits.reached(MaxConnections, func() int { return countLimited(b.connections, c.user, one) }) {
		return refusal(rabbit.NotAllowed, ErrLimitReached, "connection refused for user '%s': user connection limit (%d) is reached",
			c.user, limits[MaxConnections])
	}
	return nil
}

// checkChannelLimitLocked is for a channel that is about to be opened. The
// broker's lock must be held until it is, so that two cannot take the last place.
func (c *Connection) checkChannelLimitLocked() error {
	b := c.vhost.broker
	limits := orZero(b.users[c.user]).limits
	if c.options.ignoreLimits || !limits.reached(MaxChannels, func() int { return countLimited(b.connections, c.user, (*Connection).channelCount) }) {
		return nil
	}
	return refusal(rabbit.NotAllowed, ErrLimitReached, "number of channels opened for user '%s' has reached the maximum allowed user limit of (%d)",
		c.user, limits[MaxChannels])
}

const anyUser = ""

func one(*Connection) int { return 1 }

// countLimited sums something over those of a user's connections that limits apply to.
func countLimited(connections map[*Connection]struct{}, user string, count func(*Connection) int) (sum int) {
	for c := range connections {
		if !c.options.ignoreLimits && c.user == cmp.Or(user, c.user) && c.gone.err() == nil {
			sum += count(c)
		}
	}
	return sum
}

func (c *Connection) channelCount() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.channels)
}

func (v *VirtualHost) checkQueueLimitLocked(name string) error {
	if !v.limits.reached(MaxQueues, v.countQueues) {
		return nil
	}
	return refusal(rabbit.PreconditionFailed, ErrLimitReached, "cannot declare queue '%s': queue limit in vhost '%s' (%d) is reached",
		name, v.name, v.limits[MaxQueues])
}

func (v *VirtualHost) countQueues() (count int) {
	for q := range v.queues.All() {
		if !q.forReplies {
			count++
		}
	}
	return count
}
