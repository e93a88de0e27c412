package warren_test

import (
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTracingCopiesPublishesAndDeliveriesButNotItsOwn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBroker(t)
		v, q, traces := must(b.VirtualHost("/")), must(b.DeclareQueue("q", nil)), must(b.DeclareQueue("traces", nil))
		must(traces.Bind(must(b.Exchange("amq.rabbitmq.trace")), "#", nil))
		elsewhere := must(must(b.DeclareVirtualHost("other", nil)).DeclareQueue("q", nil))
		require.NoError(t, v.SetTracing(true))
		publish(t, q, "a")
		publish(t, elsewhere, "b")
		get(t, q)
		for _, key := range []string{"publish.", "deliver.q"} {
			synctest.Wait()
			d := get(t, traces)
			assert.Equal(t, key+" a", d.RoutingKey()+" "+d.BodyString())
		}
		require.NoError(t, v.SetTracing(false))
		publish(t, q, "c")
		synctest.Wait()
		assert.Zero(t, traces.Stats().Ready)
	})
}
