package warren_test

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAmongManyQueuesAMessageThatSkipsTheLogKeepsItsPlaceAndIsCounted(t *testing.T) {
	w := newWorkbench(t)
	for i := range 1000 {
		w.queue(strconv.Itoa(i))
	}
	q := w.queue("q")
	first, second := w.consume(q, 2), w.consume(q, 1)
	publish(t, q, "a", "b", "c")
	assert.Equal(t, "a", (<-first.Deliveries()).BodyString())
	assert.Equal(t, "b", (<-second.Deliveries()).BodyString())
	assert.Positive(t, w.Totals().Memory)
	assert.Less(t, q.Stats().Bytes, int64(512), "they keep no segment alive")

	publish(t, q, "d")
	require.NoError(t, second.Close())
	require.NoError(t, first.Close())
	assert.Equal(t, []string{"a", "b", "c", "d"}, takeAll(t, q))
	assert.Zero(t, w.Totals().Memory)
}
