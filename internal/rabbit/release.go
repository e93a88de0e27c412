package rabbit

// Release is every way in which the releases of RabbitMQ that Warren follows
// differ from each other. No code elsewhere asks which release it is.
type Release struct {
	Name    string // as users choose it
	Version string // as the server reports it

	// UnknownArguments are neither checked nor compared in a redeclaration, and any
	// type of queue may have them.
	UnknownArguments []string
	// UnknownPolicyKeys are refused in a policy. The arguments of the same names
	// have no effect.
	UnknownPolicyKeys []string
	// OldestQueueVersion is the lowest "x-queue-version" that is taken.
	OldestQueueVersion int64
	// EmptyTypeIsDefault reads an "x-queue-type" of "" as none.
	EmptyTypeIsDefault bool
	// DeniesTransientQueues refuses a queue that is neither durable nor exclusive.
	DeniesTransientQueues bool
	// DeniesMasterLocator refuses the argument "x-queue-master-locator".
	DeniesMasterLocator bool
	// PassiveNeedsPermission lets a user ask for a queue or an exchange only with
	// some permission on its name.
	PassiveNeedsPermission bool

	// RefusesReplyBindings refuses to bind the address of a direct reply-to.
	RefusesReplyBindings bool
	// MaxHashWildcards limits the words "#" in a topic binding, unless it is 0.
	MaxHashWildcards int
	// MaxHashWeight limits the weight of a consistent-hash binding, unless it is 0.
	MaxHashWeight int64

	// NoGlobalPrefetch counts a global prefetch for each consumer.
	NoGlobalPrefetch bool
	// StrictPriorities gives a quorum queue 32 priorities in place of two.
	StrictPriorities bool
	// CountsAcquisitions makes a quorum queue count every requeue in
	// "x-acquired-count", and only failed deliveries in "x-delivery-count".
	CountsAcquisitions bool
	// AlwaysRequeuesAtFront does so in a quorum queue with no delivery limit too.
	AlwaysRequeuesAtFront bool
	// TimeoutCancelsConsumer leaves consumer timeouts to quorum queues, which cancel
	// the consumer and leave its channel open. A consumer may have a timeout of its own.
	TimeoutCancelsConsumer bool
}

// The releases.
var (
	V42 = &Release{
		Name: "4.2", Version: "4.2.5",
		UnknownArguments: []string{
			"x-consumer-timeout", "x-stream-filter-size-bytes",
			"x-delayed-retry-type", "x-delayed-retry-min", "x-delayed-retry-max", "x-consumer-disconnected-timeout",
		},
		UnknownPolicyKeys:  []string{"delayed-retry-type", "delayed-retry-min", "delayed-retry-max", "consumer-disconnected-timeout"},
		OldestQueueVersion: 1,
	}
	V43 = &Release{
		Name: "4.3", Version: "4.3.5",
		OldestQueueVersion: 2, EmptyTypeIsDefault: true, DeniesTransientQueues: true, DeniesMasterLocator: true,
		PassiveNeedsPermission: true, RefusesReplyBindings: true, MaxHashWildcards: 2, MaxHashWeight: 10_000,
		NoGlobalPrefetch: true, StrictPriorities: true, CountsAcquisitions: true, AlwaysRequeuesAtFront: true,
		TimeoutCancelsConsumer: true,
	}
)

// Default is the release that is followed unless another is asked for.
var Default = V42

// ReleaseNamed returns a release, the default for "", or nil if there is none.
func ReleaseNamed(name string) *Release {
	switch name {
	case "":
		return Default
	case V42.Name:
		return V42
	case V43.Name:
		return V43
	}
	return nil
}
