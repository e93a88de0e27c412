package warren

import (
	"strconv"
	"strings"

	"github.com/warren/warren/internal/queuetype"
	"github.com/warren/warren/internal/rabbit"
)

// This file has the refusals that only some releases of RabbitMQ make. They meet
// what is asked for anew, and never what a store brings back.

func checkRelease(name string) error {
	if rabbit.ReleaseNamed(name) == nil {
		return invalid("option Release is %q, but the releases are %q and %q", name, rabbit.V42.Name, rabbit.V43.Name)
	}
	return nil
}

func deprecated(feature string) error {
	return refusal(rabbit.InternalError, ErrInvalid, "%s", rabbit.Deprecated(feature))
}

// checkDeprecated refuses a new queue for a feature that the release denies. With
// no connection, which is through a handle, a queue may always be transient.
func (s queueSpec) checkDeprecated(release *rabbit.Release, by *Connection) error {
	switch {
	case release.DeniesTransientQueues && by != nil && !s.durable && s.owner == nil:
		return deprecated("transient_nonexcl_queues")
	case release.DeniesMasterLocator && s.args.Get(queuetype.MasterLocator.Name) != "":
		return deprecated("queue_master_locator")
	}
	return nil
}

// checkBindingKey holds a new binding from x to the release's limits.
func (x *Exchange) checkBindingKey(key string) error {
	release := x.vhost.broker.release
	switch {
	case x.routingType() == Topic && release.MaxHashWildcards > 0:
		wildcards := 0
		for word := range strings.SplitSeq(key, ".") {
			if word == "#" {
				wildcards++
			}
		}
		if wildcards > release.MaxHashWildcards {
			return invalid("Topic binding key '%s' uses %d '#' wildcards, at most %d are allowed", key, wildcards, release.MaxHashWildcards)
		}
	case x.routingType() == ConsistentHash && release.MaxHashWeight > 0:
		weight, _ := strconv.ParseInt(key, 10, 64) // the exchange refuses what is no number
		if weight > release.MaxHashWeight {
			return invalid("The binding key must not be greater than %d", release.MaxHashWeight)
		}
	}
	return nil
}

func (r resource) isReplyAddress() bool {
	return r.kind == "queue" && strings.HasPrefix(r.name, DirectReplyTo)
}

func (v *VirtualHost) checkNotReplyAddress(bound resource) error {
	if v.broker.release.RefusesReplyBindings && bound.isReplyAddress() {
		return forbidden("the direct reply-to %s cannot be bound", bound)
	}
	return nil
}

// mayInspect checks a passive declare. Its refusal names the permission to
// configure, as that of an ordinary declare does.
func (c *Connection) mayInspect(r resource) error {
	if !c.vhost.broker.release.PassiveNeedsPermission || r.isReplyAddress() || c.may(read, r) == nil || c.may(write, r) == nil {
		return nil
	}
	return c.may(configure, r)
}
