package admin

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

func TestAnIdleBrokerIsNotSampled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := warren.New()
		defer b.Close()
		s := newSampler(b)
		q, err := b.DeclareQueue("q", nil)
		require.NoError(t, err)
		require.NoError(t, q.Publish(t.Context(), warren.Message{}))
		time.Sleep(time.Hour)
		assert.Greater(t, s.baseline().seconds, (time.Hour - 3*sampleInterval).Seconds())
		assert.EqualValues(t, 1, s.baseline().total.published)
		_, err = q.Purge()
		require.NoError(t, err)
	})
}
