package warren

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/internal/queuetype"
	"github.com/warren/warren/internal/rabbit"
)

func settingsFrom(t *testing.T, of *queuetype.Traits, release *rabbit.Release, args, policy Table) *settings {
	from := queuetype.Sources{Type: of, Release: release}
	var err error
	from.Args, err = field.Encode(args)
	require.NoError(t, err)
	from.Policy, err = field.Encode(policy)
	require.NoError(t, err)
	return newSettings(from)
}

func TestAtLeastOnceTakesAStrategyAnExchangeAndRejectPublish(t *testing.T) {
	complete := Table{"x-dead-letter-strategy": "at-least-once", "x-dead-letter-exchange": "", "x-overflow": "reject-publish"}
	for _, c := range []struct {
		args, policy Table
		want         bool
	}{
		{complete, nil, true},
		{complete, Table{"dead-letter-strategy": "at-most-once"}, true},
		{complete, Table{"overflow": "drop-head"}, false},
		{complete, Table{"overflow": "reject-publish-dlx"}, false},
		{nil, Table{"dead-letter-strategy": "at-least-once", "dead-letter-exchange": "x", "overflow": "reject-publish"}, true},
		{nil, Table{"dead-letter-strategy": "at-least-once", "overflow": "reject-publish"}, false},
	} {
		assert.Equal(t, c.want, settingsFrom(t, queuetype.Quorum, rabbit.V42, c.args, c.policy).atLeastOnce, c)
	}
}

func TestDelayedRetryIsReadOnlyInAReleaseThatHasIt(t *testing.T) {
	args, policy := Table{"x-delayed-retry-type": "all", "x-delayed-retry-min": 1000}, Table{"delayed-retry-type": "failed", "delayed-retry-min": 2000}
	assert.Zero(t, settingsFrom(t, queuetype.Quorum, rabbit.V42, args, policy).retry)
	assert.Equal(t, delayedRetry{failed: true, least: time.Second, most: time.Second}, settingsFrom(t, queuetype.Quorum, rabbit.V43, args, policy).retry)
}

func TestAPolicyOutranksAStreamsOwnRetention(t *testing.T) {
	s := settingsFrom(t, queuetype.Stream, rabbit.V42, Table{"x-max-age": "1h", "x-max-length-bytes": 1}, Table{"max-age": "2D", "max-length-bytes": 2})
	assert.Equal(t, []any{48 * time.Hour, int64(2)}, []any{s.maxAge, s.maxBytes})
}
