package admin_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

func TestRatesFollowTheTrafficWhetherOrNotAnybodyAsks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t)
		q := s.queue("q")
		rate := func(target string) float64 {
			return decode[struct {
				Stats struct {
					Publish struct{ Rate float64 } `json:"publish_details"`
				} `json:"message_stats"`
			}](s.get(target)).Stats.Publish.Rate
		}
		for _, perSecond := range []int{100, 20} {
			time.Sleep(time.Hour)
			for range 12 * perSecond {
				require.NoError(t, q.Publish(t.Context(), warren.Message{}))
				time.Sleep(time.Second / time.Duration(perSecond))
			}
			for _, target := range []string{"/api/queues/%2F/q", "/api/vhosts/%2F", "/api/overview"} {
				assert.InDelta(t, perSecond, rate(target), 0.5, target)
			}
			time.Sleep(10 * time.Second)
			assert.Zero(t, rate("/api/queues/%2F/q"))
		}
	})
}
