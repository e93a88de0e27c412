package warren_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

func TestWhatAFullQueueKeepsRefusesAndDeadLetters(t *testing.T) {
	type bodies = []string
	for name, c := range map[string]struct {
		options             warren.QueueOptions
		kept, refused, dead bodies
	}{
		"drop-head":          {warren.QueueOptions{MaxLength: 2}, bodies{"ccc", "d"}, nil, bodies{"a", "bb"}},
		"drop-head by bytes": {warren.QueueOptions{MaxLengthBytes: 4}, bodies{"ccc", "d"}, nil, bodies{"a", "bb"}},
		"a length of zero":   {warren.QueueOptions{Args: warren.Table{"x-max-length": 0}}, nil, nil, bodies{"a", "bb", "ccc", "d"}},
		"reject":             {warren.QueueOptions{MaxLength: 2, Overflow: warren.RejectPublish}, bodies{"a", "bb"}, bodies{"ccc", "d"}, nil},
		"reject by bytes":    {warren.QueueOptions{MaxLengthBytes: 4, Overflow: warren.RejectPublish}, bodies{"a", "bb", "d"}, bodies{"ccc"}, nil},
		"reject-publish-dlx": {warren.QueueOptions{MaxLength: 3, Overflow: warren.RejectPublishDLX}, bodies{"a", "bb", "ccc"}, bodies{"d"}, bodies{"d"}},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorkbench(t)
			work, dead := w.withDeadLetters(c.options)
			var refused bodies
			for _, body := range []string{"a", "bb", "ccc", "d"} {
				if err := work.Publish(t.Context(), warren.Message{Body: []byte(body), AppID: "not counted"}); err != nil {
					assertFails(t, err, warren.ErrQueueFull, "'work'")
					refused = append(refused, body)
				}
			}
			assert.Equal(t, c.refused, refused)
			assert.Equal(t, c.kept, takeAll(t, work))
			letters := buffered(w.consume(dead, 0))
			assert.Equal(t, c.dead, bodiesOf(letters))
			for _, d := range letters {
				assert.Equal(t, "maxlen", d.Deaths()[0].Reason)
			}
		})
	}
}

func TestUnackedMessagesDoNotCountTowardsTheLength(t *testing.T) {
	w := newWorkbench(t)
	work, dead := w.withDeadLetters(warren.QueueOptions{MaxLength: 1})
	c := w.consume(work, 2)
	w.fill(work, 3)
	assert.Empty(t, takeAll(t, dead))
	require.NoError(t, c.Close())
	assert.Equal(t, []string{"0", "1"}, takeAll(t, dead), "requeued, they count again")
}

func TestQueuesThatDoNotRefuseKeepTheirCopy(t *testing.T) {
	w := newWorkbench(t)
	x := w.exchange("x", warren.Fanout)
	for _, name := range []string{"full", "also full"} {
		q := must(w.DeclareQueue(name, &warren.QueueOptions{MaxLength: 1, Overflow: warren.RejectPublish}))
		must(q.Bind(x, "", nil))
		publish(t, q, "first")
	}
	roomy := w.bound("roomy", x, "")
	var full *warren.QueueFullError
	require.ErrorAs(t, x.Publish(t.Context(), "", text("second")), &full)
	assert.ElementsMatch(t, []string{"full", "also full"}, full.Queues)
	assert.Equal(t, []string{"second"}, takeAll(t, roomy))
	assert.Equal(t, map[warren.Reason]uint64{warren.ReasonRefused: 2}, w.discards())
}
