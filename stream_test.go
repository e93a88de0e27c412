package warren_test

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/warren/warren"
)

func (w workbench) stream(o warren.QueueOptions) *warren.Queue {
	o.Type, o.Durable = warren.Stream, true
	return must(w.DeclareQueue("s", &o))
}

// readOn acks what a consumer has been sent, until it has caught up, and returns each as "offset:body".
func readOn(t *testing.T, c *warren.Consumer) (read []string) {
	for len(c.Deliveries()) > 0 {
		d := <-c.Deliveries()
		offset, ok := d.Offset()
		require.True(t, ok && !d.Redelivered())
		require.NoError(t, d.Ack())
		read = append(read, fmt.Sprint(offset, ":", d.BodyString()))
	}
	return read
}

func readFrom(t *testing.T, q *warren.Queue, start warren.StreamStart) []string {
	c := must(q.Consume(t.Context(), &warren.ConsumeOptions{Start: start, Prefetch: 2}))
	defer c.Close()
	return readOn(t, c)
}

func TestEachReaderOfAStreamStartsWhereItAsks(t *testing.T) {
	inVirtualTime(t, warren.Options{}, func(t *testing.T, w workbench) {
		s := w.stream(warren.QueueOptions{})
		var all []string
		for i := range 1000 {
			body := strings.Repeat("x", i%7*i%5000)
			publish(t, s, body)
			all = append(all, fmt.Sprint(i, ":", body))
			letPass(time.Second)
		}
		assert.Equal(t, all, readFrom(t, s, warren.FromFirst()))
		assert.Equal(t, all[999:], readFrom(t, s, warren.FromLast()))
		assert.Equal(t, all[700:], readFrom(t, s, warren.FromOffset(700)))
		assert.Equal(t, all[990:], readFrom(t, s, warren.FromTime(time.Now().Add(-10*time.Second))))
		assert.Equal(t, all, readFrom(t, s, warren.FromTime(time.Time{})))

		next, ahead := w.consume(s, 0), must(s.Consume(t.Context(), &warren.ConsumeOptions{Start: warren.FromOffset(1001)}))
		publish(t, s, "a", "b")
		assert.EqualValues(t, 1000, s.Info().Holders[0].Offset)
		assert.Equal(t, []string{"1000:a", "1001:b"}, readOn(t, next))
		assert.Equal(t, []string{"1001:b"}, readOn(t, ahead))
		assert.NoError(t, w.Drain(t.Context()))
		assert.Equal(t, 1002, s.Stats().Ready)
	})
}

func TestAStreamKeepsToTheRetentionOfItsOptions(t *testing.T) {
	inVirtualTime(t, warren.Options{}, func(t *testing.T, w workbench) {
		s := w.stream(warren.QueueOptions{MaxAge: time.Hour, MaxLengthBytes: 3})
		slow := w.consume(s, 1)
		publish(t, s, "a", "b", "c", "d")
		letPass(time.Minute)
		publish(t, s, "e")
		assert.Equal(t, []string{"0:a", "2:c", "3:d", "4:e"}, readOn(t, slow))
		letPass(59 * time.Minute)
		assert.Equal(t, []string{"4:e"}, readFrom(t, s, warren.FromFirst()))
		letPass(time.Minute)
		assert.Zero(t, w.Totals().Memory)
		assert.Equal(t, map[warren.Reason]uint64{warren.ReasonMaxLength: 2, warren.ReasonExpired: 3}, w.discards())
		publish(t, s, "f")
		assert.Equal(t, []string{"5:f"}, readOn(t, slow))
	})
}

func TestAStreamKeepsItsOffsetsAndTimesInTheStore(t *testing.T) {
	onDisk(t, func(t *testing.T, d *disk, b *warren.Broker, _ *warren.Queue) {
		s := workbench{b, t}.stream(warren.QueueOptions{MaxAge: time.Hour})
		publishTransient(t, s, "a")
		letPass(time.Minute)
		publish(t, s, "b")
		require.NoError(t, b.Restart())
		again := must(d.crash().open(t).Queue("s"))
		assert.Equal(t, []string{"0:a", "1:b"}, readFrom(t, again, warren.FromFirst()))
		assert.Equal(t, []string{"1:b"}, readFrom(t, again, warren.FromTime(time.Now().Add(-time.Second))))

		letPass(2 * time.Hour)
		emptied := must(d.crash().open(t).Queue("s"))
		publish(t, emptied, "c")
		assert.Equal(t, []string{"2:c"}, readFrom(t, emptied, warren.FromFirst()))
	})
}

func TestAStreamWithNoRetentionLeavesRoomForOthersAndSaysSo(t *testing.T) {
	var log strings.Builder
	inVirtualTime(t, warren.Options{MemoryLimit: 1 << 20, Logger: slog.New(slog.NewTextHandler(&log, nil))}, func(t *testing.T, w workbench) {
		s, m := w.stream(warren.QueueOptions{}), warren.Message{Body: make([]byte, 1000)}
		kept := fillUp(t, s, m)
		assert.ErrorIs(t, s.Publish(t.Context(), m), warren.ErrQueueFull)
		assert.Equal(t, kept, s.Stats().Ready)
		assert.Greater(t, fillUp(t, w.queue("other"), m), kept/2)
		assert.Equal(t, 1, strings.Count(log.String(), "stream=s"))
	})
}

func TestReadersOfAStreamShareItsBytes(t *testing.T) {
	w := newWorkbench(t)
	s := w.stream(warren.QueueOptions{})
	publish(t, s, "small", strings.Repeat("large", 1000))
	before := w.Totals().Memory
	var first []warren.Delivery
	for i := range 100 {
		read := buffered(must(s.Consume(t.Context(), &warren.ConsumeOptions{Start: warren.FromFirst()})))
		if i == 0 {
			first = read
		}
		for k, d := range read {
			assert.Same(t, unsafe.StringData(first[k].BodyString()), unsafe.StringData(d.BodyString()))
		}
	}
	assert.Equal(t, before, w.Totals().Memory)
	must(s.Delete(nil))
	assert.Zero(t, w.Totals().Memory)
}

func TestWhatAStreamCannotDoIsRefused(t *testing.T) {
	w := newWorkbench(t)
	s := w.stream(warren.QueueOptions{})
	for _, err := range []error{
		failureOf(s.Purge()), failureOf(s.Next(t.Context())), failureOf(s.Replay(t.Context(), nil)),
		failureOf(s.Consume(t.Context(), &warren.ConsumeOptions{AutoAck: true})),
	} {
		assertFails(t, err, warren.ErrNotImplemented, "'s'")
	}
	assertFails(t, failureOf(w.queue("q").Consume(t.Context(), &warren.ConsumeOptions{Start: warren.FromLast()})), warren.ErrInvalid, "Start")
}

func TestRandomUseOfAStream(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		const most = 20_000
		w := newWorkbench(t)
		s := w.stream(warren.QueueOptions{MaxLengthBytes: most})
		type reader struct {
			*warren.Consumer
			last int64
		}
		var readers []*reader
		var sizes []int
		for range rapid.IntRange(1, 200).Draw(rt, "steps") {
			switch step := rapid.IntRange(0, 9).Draw(rt, "step"); {
			case step == 0:
				from := rapid.Int64Range(0, int64(len(sizes))).Draw(rt, "from")
				readers = append(readers, &reader{must(s.Consume(t.Context(), &warren.ConsumeOptions{Start: warren.FromOffset(from), Prefetch: 3})), from - 1})
			case step < 6 || readers == nil:
				sizes = append(sizes, rapid.SampledFrom([]int{0, 100, 1500, 9000}).Draw(rt, "size"))
				require.NoError(rt, s.Publish(t.Context(), warren.Message{Body: make([]byte, sizes[len(sizes)-1])}))
			default:
				r := rapid.SampledFrom(readers).Draw(rt, "reader")
				for _, d := range buffered(r.Consumer) {
					offset, _ := d.Offset()
					require.Len(rt, d.BodyString(), sizes[offset])
					require.Greater(rt, offset, r.last)
					if since := 0; offset > r.last+1 {
						for _, size := range sizes[offset-1:] {
							since += size
						}
						require.Greater(rt, since, most, "it skipped a message that was retained")
					}
					r.last = offset
					require.NoError(rt, d.Nack())
				}
			}
			require.NoError(rt, w.CheckInvariants())
		}
		must(s.Delete(nil))
		require.Zero(rt, w.Totals().Memory)
	})
}

func TestAStreamWhoseRetentionDoesNotFitLeavesRoomForOthers(t *testing.T) {
	for _, o := range []warren.QueueOptions{{MaxLengthBytes: 1 << 18}, {MaxAge: 24 * time.Hour}} {
		inVirtualTime(t, warren.Options{MemoryLimit: 1 << 20}, func(t *testing.T, w workbench) {
			s := w.stream(o)
			fillUp(t, s, tiny)
			assert.ErrorIs(t, s.Publish(t.Context(), tiny), warren.ErrQueueFull)
			assert.Greater(t, fillUp(t, w.queue("other"), tiny), 100)
		})
	}
}
