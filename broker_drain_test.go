package warren_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

func TestDrainWaitsForWhatHandlersPublishButNotForQueuesWithoutConsumers(t *testing.T) {
	inVirtualTime(t, warren.Options{}, func(t *testing.T, w workbench) {
		ping, pong := w.queue("ping"), w.queue("pong")
		publish(t, w.queue("unread"), "stays")
		for from, to := range map[*warren.Queue]*warren.Queue{ping: pong, pong: ping} {
			go func() {
				_ = from.Handle(t.Context(), func(ctx context.Context, d warren.Delivery) error {
					time.Sleep(time.Second)
					if d.BodyString() == "" {
						return nil
					}
					return to.Publish(ctx, text(d.BodyString()[1:]))
				}, nil)
			}()
		}
		synctest.Wait()
		start := time.Now()
		publish(t, ping, "12345")
		require.NoError(t, w.Drain(t.Context()))
		assert.Equal(t, 6*time.Second, time.Since(start))
	})
}

func TestDrainSaysWhatRemains(t *testing.T) {
	inVirtualTime(t, warren.Options{}, func(t *testing.T, w workbench) {
		q := w.queue("stuck")
		w.consume(q, 1)
		w.fill(q, 3)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		assertFails(t, w.Drain(ctx), context.DeadlineExceeded, "'stuck'", "2 ready and 1 unacked")
	})
}
