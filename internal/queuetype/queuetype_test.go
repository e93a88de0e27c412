package queuetype

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/internal/rabbit"
)

type fields = map[string]any

func encode(t *testing.T, f fields) field.Table {
	encoded, err := field.Encode(f)
	require.NoError(t, err)
	return encoded
}

type queue struct{}

func (queue) String() string { return "q" }

func TestTheReleasesNameOnlyRowsOfTheTable(t *testing.T) {
	for _, name := range rabbit.V42.UnknownArguments {
		assert.True(t, slices.ContainsFunc(table, func(a *Argument) bool { return a.Name == name }), name)
	}
	for _, key := range rabbit.V42.UnknownPolicyKeys {
		assert.Contains(t, byKey, key)
	}
}

func TestABadValueIsNamedBeforeAnArgumentOfAnotherType(t *testing.T) {
	args := fields{Type.Name: "classic", DeliveryLimit.Name: 1, MaxLength.Name: -1, "x-unknown": 1}
	check := func() error { return Classic.CheckArguments(rabbit.V42, queue{}, encode(t, args)) }
	assert.EqualError(t, check(), "invalid arg 'x-max-length' for q: {value_negative,-1}")
	delete(args, MaxLength.Name)
	assert.EqualError(t, check(), "invalid arg 'x-delivery-limit' for q of queue type rabbit_classic_queue")
	delete(args, DeliveryLimit.Name)
	assert.NoError(t, check())
}

func TestOnlyAStreamsConsumersTakeItsArguments(t *testing.T) {
	args := encode(t, fields{"x-stream-filter": "a"})
	assert.NoError(t, Stream.CheckConsumerArguments(rabbit.V42, queue{}, args))
	assert.ErrorContains(t, Quorum.CheckConsumerArguments(rabbit.V42, queue{}, args), "of queue type rabbit_quorum_queue")
}

func TestAStreamsSizesAreChecked(t *testing.T) {
	check := func(of *Traits, args fields) error {
		return of.CheckFlags(queue{}, Flags{Durable: true}, encode(t, args))
	}
	assert.NoError(t, check(Stream, fields{SegmentSize.Name: int64(3e9), filterSize.Name: 16}))
	assert.EqualError(t, check(Stream, fields{SegmentSize.Name: int64(3e9 + 1)}), "Exceeded max value for x-stream-max-segment-size-bytes")
	assert.EqualError(t, check(Stream, fields{filterSize.Name: 15}), "Invalid value for x-stream-filter-size-bytes")
	assert.NoError(t, check(Quorum, fields{filterSize.Name: 15}))
}

func TestAQuorumQueueComparesItsArgumentsInItsOwnOrder(t *testing.T) {
	names := Quorum.Compared(rabbit.V42)
	assert.Equal(t, []string{DeadLetterExchange.Name, DeadLetterRoutingKey.Name, DeadLetterStrategy.Name, Expires.Name}, names[:4])
	assert.Equal(t, []string{DeliveryLimit.Name, MessageTTL.Name, "x-queue-leader-locator"}, names[12:])
	assert.Contains(t, Quorum.Compared(rabbit.V43), DelayedRetryMin.Name)
}

func TestAPolicyAppliesOnlyIfATypeSupportsAllItsKeys(t *testing.T) {
	definition := encode(t, fields{"max-length-bytes": 1, "max-age": "1s"})
	assert.Equal(t, []bool{false, false, true}, []bool{Classic.Supports(definition), Quorum.Supports(definition), Stream.Supports(definition)})
}

func TestAnOperatorPolicyCapsLimitsAndReplacesTheRest(t *testing.T) {
	merged := Merge(
		encode(t, fields{"max-length": 1, "delivery-limit": 5, "expires": 9, "delayed-retry-min": 7, "queue-version": 1, "queue-mode": "lazy"}),
		encode(t, fields{"max-length": 2, "delivery-limit": -1, "expires": 3, "delayed-retry-min": 6, "queue-version": 2}),
	)
	assert.Equal(t, encode(t, fields{"max-length": 1, "delivery-limit": 5, "expires": 3, "delayed-retry-min": 7, "queue-version": 2, "queue-mode": "lazy"}).Decode(), merged.Decode())
}

func TestTheKeysOfADelayedRetryMustFitTogether(t *testing.T) {
	check := func(definition fields) error { return CheckPolicy(rabbit.V43, "p", encode(t, definition), false) }
	assert.NoError(t, check(fields{"delayed-retry-type": "disabled", "delayed-retry-max": 1}))
	assert.ErrorContains(t, check(fields{"delayed-retry-type": "all"}), "needs 'delayed-retry-min'")
	assert.ErrorContains(t, check(fields{"delayed-retry-min": 2, "delayed-retry-max": 1}), "is less than")
}
