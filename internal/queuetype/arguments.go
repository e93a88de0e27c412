package queuetype

import (
	"math"
	"strings"

	"github.com/warren/warren/internal/rabbit"
)

// Argument is a setting of queues, which a declaration gives as an argument, or
// a policy as a key.
type Argument struct {
	Name   string // with its "x-", which the policy key lacks
	Option string // the field of warren.QueueOptions that stands for it, if any

	declared, policy typeSet      // the types that take the argument, and that support the key
	operator         bool         // an operator policy may have the key too
	check            rabbit.Check // of the argument, and of the key unless checkKey is set
	checkKey         rabbit.Check

	// Where both the argument and the key are given, the argument counts, except that:
	lowerWins  bool    // of two limits, the lower does
	policyWins typeSet // for these types, the key does

	operatorFloor bool // an operator policy's value is the least, and not the most
}

// Key returns the argument's name in a policy.
func (a *Argument) Key() string { return strings.TrimPrefix(a.Name, "x-") }

var (
	table []*Argument // in the order in which RabbitMQ checks them
	byKey = map[string]*Argument{}
)

func define(a Argument) *Argument {
	table, byKey[a.Key()] = append(table, &a), &a
	return &a
}

// Every argument and policy key. Those without a name here only place or store a
// queue, which no client can observe. Not every release knows all of them: see
// [rabbit.Release].
var (
	Expires = define(Argument{
		Name: "x-expires", Option: "Expires", check: rabbit.Expiry, checkKey: rabbit.Positive,
		declared: classic | quorum, policy: classic | quorum, operator: true, lowerWins: true,
	})
	MessageTTL = define(Argument{
		Name: "x-message-ttl", Option: "MessageTTL", check: rabbit.TTL, checkKey: rabbit.NotNegative,
		declared: classic | quorum, policy: classic | quorum, operator: true, lowerWins: true,
	})
	DeadLetterExchange = define(Argument{
		Name: "x-dead-letter-exchange", Option: "DeadLetterExchange", check: rabbit.Name,
		declared: classic | quorum, policy: classic | quorum,
	})
	DeadLetterRoutingKey = define(Argument{
		Name: "x-dead-letter-routing-key", Option: "DeadLetterRoutingKey", check: rabbit.Name,
		declared: classic | quorum, policy: classic | quorum,
	})
	DeadLetterStrategy = define(Argument{
		Name: "x-dead-letter-strategy", Option: "DeadLetterStrategy",
		check:    rabbit.OneOf("invalid_dlx_strategy", "at-most-once", "at-least-once"),
		declared: quorum, policy: quorum,
	})
	MaxLength = define(Argument{
		Name: "x-max-length", Option: "MaxLength", check: rabbit.NotNegative,
		declared: classic | quorum, policy: classic | quorum, operator: true, lowerWins: true,
	})
	MaxLengthBytes = define(Argument{
		Name: "x-max-length-bytes", Option: "MaxLengthBytes", check: rabbit.NotNegative,
		declared: all, policy: all, operator: true, lowerWins: true, policyWins: stream,
	})
	_ = define(Argument{
		Name: "x-max-in-memory-length", check: rabbit.NotNegative,
		declared: quorum, policy: quorum, operator: true, lowerWins: true,
	})
	_ = define(Argument{
		Name: "x-max-in-memory-bytes", check: rabbit.NotNegative,
		declared: quorum, policy: quorum, operator: true, lowerWins: true,
	})
	MaxPriority = define(Argument{
		Name: "x-max-priority", Option: "MaxPriority", check: rabbit.Between(0, math.MaxUint8),
		declared: classic,
	})
	Overflow = define(Argument{
		Name: "x-overflow", Option: "Overflow",
		check:    rabbit.OneOf("invalid_overflow", "drop-head", "reject-publish", "reject-publish-dlx"),
		declared: classic | quorum, policy: classic | quorum, operator: true, policyWins: quorum,
	})
	_ = define(Argument{
		Name: "x-queue-mode", check: rabbit.Supported("queue mode", "default", "lazy"),
		declared: classic, policy: classic,
	})
	queueVersion = define(Argument{
		Name: "x-queue-version", check: rabbit.QueueVersion(1),
		declared: classic, policy: all, operator: true,
	})
	SingleActiveConsumer = define(Argument{
		Name: "x-single-active-consumer", Option: "SingleActiveConsumer", check: rabbit.OfType("bool"),
		declared: classic | quorum,
	})
	Type = define(Argument{
		Name: "x-queue-type", Option: "Type", check: rabbit.Supported("queue type", "classic", "quorum", "stream"),
		declared: all,
	})
	_ = define(Argument{
		Name: "x-quorum-initial-group-size", check: rabbit.Positive,
		declared: quorum,
	})
	_ = define(Argument{
		Name: "x-target-group-size", check: rabbit.Positive,
		policy: quorum, operator: true, lowerWins: true,
	})
	DeliveryLimit = define(Argument{
		Name: "x-delivery-limit", Option: "DeliveryLimit", check: rabbit.Anything, checkKey: rabbit.Integer,
		declared: quorum, policy: quorum, operator: true, lowerWins: true,
	})
	MaxAge = define(Argument{
		Name: "x-max-age", Option: "MaxAge", check: rabbit.Age,
		declared: stream, policy: stream, policyWins: stream,
	})
	SegmentSize = define(Argument{
		Name: "x-stream-max-segment-size-bytes", check: rabbit.NotNegative, checkKey: rabbit.Between(0, largestSegment),
		declared: stream, policy: stream, policyWins: stream,
	})
	filterSize = define(Argument{
		Name: "x-stream-filter-size-bytes", check: rabbit.NotNegative, checkKey: rabbit.Between(16, math.MaxUint8),
		declared: stream, policy: all,
	})
	_ = define(Argument{
		Name: "x-initial-cluster-size", check: rabbit.Positive, checkKey: rabbit.NotNegative,
		declared: stream, policy: stream,
	})
	MasterLocator = define(Argument{
		Name: "x-queue-master-locator", check: rabbit.Anything,
		checkKey: rabbit.OneOf("invalid_queue_locator_arg", "client-local", "balanced", "random", "least-leaders", "min-masters"),
		declared: classic, policy: classic, operator: true,
	})
	_ = define(Argument{
		Name:     "x-queue-leader-locator",
		check:    rabbit.OneOf("invalid_queue_locator_arg", "client-local", "balanced", "random", "least-leaders", "min-masters"),
		checkKey: rabbit.OneOf("invalid_queue_locator_arg", "client-local", "balanced", "random", "least-leaders"),
		declared: all, policy: all,
	})
	ConsumerTimeout = define(Argument{
		Name: "x-consumer-timeout", check: rabbit.NotNegative,
		declared: quorum, policy: all, lowerWins: true,
	})
	_ = define(Argument{ // how long to wait for a node that is cut off from its cluster
		Name: "x-consumer-disconnected-timeout", check: rabbit.NotNegative,
		declared: quorum, policy: quorum,
	})
	DelayedRetryType = define(Argument{
		Name: "x-delayed-retry-type", check: rabbit.OneOf("invalid_delayed_retry_type", "disabled", "all", "failed", "returned"),
		declared: quorum, policy: quorum, operator: true, policyWins: quorum,
	})
	DelayedRetryMin = define(Argument{
		Name: "x-delayed-retry-min", check: rabbit.NotNegative, checkKey: rabbit.Positive,
		declared: quorum, policy: quorum, operator: true, lowerWins: true, operatorFloor: true,
	})
	DelayedRetryMax = define(Argument{
		Name: "x-delayed-retry-max", check: rabbit.NotNegative, checkKey: rabbit.Positive,
		declared: quorum, policy: quorum, operator: true, lowerWins: true,
	})
	// AlternateExchange is a key for exchanges, which queues put up with.
	AlternateExchange = define(Argument{
		Name: "alternate-exchange", check: rabbit.Name,
		policy: all,
	})
)

const largestSegment = 3_000_000_000

// The arguments of consumers.
var consumerTable = []*Argument{
	{Name: "x-priority", check: rabbit.Integer, declared: classic | quorum},
	{Name: "x-stream-offset", check: rabbit.Anything, declared: stream},
	{Name: "x-stream-filter", check: rabbit.Anything, declared: stream},
	{Name: "x-stream-match-unfiltered", check: rabbit.Anything, declared: stream},
	{Name: ConsumerTimeout.Name, check: rabbit.NotNegative, declared: quorum},
}
