package amqpserver_test

import (
	"io"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/clock"
	"github.com/warren/warren/internal/frame"
	"github.com/warren/warren/internal/pipe"
)

const (
	mebibyte  = 1 << 20
	frameSize = 128 << 10
)

// limited runs a test in virtual time, on a broker with that memory limit.
func limited(t *testing.T, limit int, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) { test(newLimitedRig(t, limit)) })
}

func (r *rig) counted() int {
	synctest.Wait()
	return int(r.broker.Totals().Memory)
}

func liveHeap() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

// client returns a channel of amqp091-go's, on a connection of its own in memory.
func (r *rig) client() (*amqp.Connection, *amqp.Channel) {
	near, far := pipe.New("client", "server")
	go func() { assert.NoError(r, r.server.ServeConn(far)) }()
	c, err := amqp.Open(near, amqp.Config{SASL: []amqp.Authentication{&amqp.PlainAuth{Username: "guest", Password: "guest"}}, Vhost: "/"})
	require.NoError(r, err)
	r.Cleanup(func() { near.Close() })
	ch, err := c.Channel()
	require.NoError(r, err)
	return c, ch
}

// take acks the next message of "q", and returns the size of its body.
func (r *rig) take() int {
	r.Helper()
	d, err := r.queue.Next(r.Context())
	require.NoError(r, err)
	require.NoError(r, d.Ack())
	return len(d.BodyString())
}

var fullFrame = bodyFrame(1, strings.Repeat("x", frameSize))

// stream sends a body of so many frames on channel 1, with a pause after each,
// and passes over all answers.
func (p *peer) stream(frames int, pause time.Duration) {
	go func() { _, _ = io.Copy(io.Discard, p.socket) }()
	go func() {
		_, err := io.WriteString(p.socket, beginPublish+header(1, frames*frameSize))
		for part := []byte(fullFrame); frames > 0 && err == nil && p.Context().Err() == nil; frames-- {
			_, err = p.socket.Write(part)
			clock.Sleep(pause, p.Context().Done())
		}
	}()
}

func TestWhatWaitsForASlowClientCountsTowardsTheLimit(t *testing.T) {
	for name, ask := range map[string]string{
		"auto-ack consumer": consume(bits(1 << 1)),
		"auto-ack get":      method(1, frame.BasicGet, reserved, "q", bits(1)),
	} {
		t.Run(name, func(t *testing.T) {
			limited(t, 16*mebibyte, func(r *rig) {
				body := strings.Repeat("x", mebibyte)
				for range 12 {
					r.enqueue(body)
					r.open().push(ask)
				}
				require.Zero(r, r.queue.Stats().Ready)
				assert.InDelta(r, 12*mebibyte, r.counted(), mebibyte)

				require.NoError(r, r.server.Close())
				_, err := r.queue.Purge()
				require.NoError(r, err)
				assert.Less(r, r.counted(), 64<<10)
			})
		})
	}
}

func TestAWrittenMessageCountsNoLonger(t *testing.T) {
	bubble(t, func(r *rig) {
		p := r.open()
		p.call(consume(bits(1<<1)), frame.BasicConsumeOK)
		r.enqueue(strings.Repeat("x", mebibyte))
		assert.Greater(r, r.counted(), mebibyte)
		p.delivery()
		assert.Less(r, r.counted(), 64<<10)
	})
}

func TestManyPublishersOfLargeBodiesStayWithinTheLimit(t *testing.T) {
	const limit, publishers, frames = 16 * mebibyte, 30, 32
	limited(t, limit, func(r *rig) {
		before := liveHeap()
		for range publishers {
			r.open().stream(frames, 0)
		}
		assert.LessOrEqual(r, r.counted(), limit)
		assert.Less(r, liveHeap()-before, limit+publishers*3*frameSize)
		time.Sleep(time.Minute) // which is not the publishers' fault
		for range publishers {
			require.Equal(r, frames*frameSize, r.take())
		}
		assert.Less(r, r.counted(), 64<<10)
	})
}

func TestALargeBodyIsAllocatedOnce(t *testing.T) {
	bubble(t, func(r *rig) {
		p := r.open()
		assert.Less(r, allocated(func() {
			p.stream(128, 0)
			require.Equal(r, 16*mebibyte, r.take())
		}), 18*mebibyte)
	})
}

func TestALargeBodyKeepsPropertiesThatTheBrokerChanges(t *testing.T) {
	bubble(t, func(r *rig) {
		_, ch := r.client()
		_, err := ch.Consume(warren.DirectReplyTo, "", true, false, false, false, nil)
		require.NoError(r, err)
		body := strings.Repeat("0123456", 50_000)
		for _, keys := range [][]any{nil, slices.Repeat([]any{"a key of some length"}, 1000)} {
			headers := amqp.Table{"CC": keys, "BCC": keys}
			require.NoError(r, ch.Publish("", "q", false, false, amqp.Publishing{Body: []byte(body), ReplyTo: warren.DirectReplyTo, Headers: headers}))
			d, err := r.queue.Next(r.Context())
			require.NoError(r, err)
			assert.Equal(r, body, d.BodyString())
			assert.Contains(r, d.Message().ReplyTo, warren.DirectReplyTo+".")
			assert.Len(r, d.Headers(), 1)
			assert.Len(r, d.Headers()["CC"], len(keys))
		}
	})
}

func TestASilentSenderLosesItsRoomAndThenItsConnection(t *testing.T) {
	limited(t, 17*mebibyte, func(r *rig) {
		silent, start := r.open(), time.Now()
		silent.send(beginPublish + header(1, 16*mebibyte) + fullFrame)
		require.Greater(r, r.counted(), 16*mebibyte)

		r.open().stream(32, 0)
		assert.Equal(r, 4*mebibyte, r.take())
		assert.Equal(r, time.Second, time.Since(start))
		assert.Less(r, r.counted(), 2*frameSize)

		silent.hearAfter(29*time.Second, hangUp)
		assert.Less(r, r.counted(), 64<<10)
		assert.Contains(r, r.logged(), "stopped in the middle of a message")
	})
}

func TestATrickleDoesNotKeepAMessageOpen(t *testing.T) {
	for name, begin := range map[string]string{
		"body":       beginPublish + header(1, mebibyte) + fullFrame,
		"properties": beginPublish + encode(frame.TypeHeader, 1, uint16(60), reserved, uint64(mebibyte), uint16(1<<13), warren.Table{"h": strings.Repeat("x", 100_000)}),
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(r *rig) {
				p, start := r.open(), time.Now()
				p.send(begin)
				require.Greater(r, r.counted(), 100_000)
				for err := error(nil); err == nil; _, err = io.WriteString(p.socket, heartbeat+bodyFrame(1, "x")) {
					require.Less(r, time.Since(start), 35*time.Second)
					time.Sleep(time.Second)
				}
				assert.Less(r, r.counted(), 64<<10)
			})
		})
	}
}

func TestSlowSendersFinishEvenIfTheirPartsFillTheMemory(t *testing.T) {
	const publishers, frames = 12, 16
	limited(t, 4*mebibyte, func(r *rig) {
		for range publishers {
			r.open().stream(frames, 5*time.Second)
		}
		for range publishers {
			require.Equal(r, frames*frameSize, r.take())
		}
		assert.Less(r, r.counted(), 64<<10)
	})
}

// interleave sends a body of so many frames on each of four channels, frame by frame.
func (p *peer) interleave(frames int) {
	var begin, round string
	for channel := uint16(2); channel < 6; channel++ {
		p.call(openChannel(channel), frame.ChannelOpenOK)
		begin += method(channel, frame.BasicPublish, reserved, "", "q", optional) + header(channel, frames*frameSize)
		round += bodyFrame(channel, strings.Repeat("x", frameSize))
	}
	go func() { _, _ = io.Copy(io.Discard, p.socket) }()
	p.push(begin + strings.Repeat(round, frames))
}

func TestInterleavedBodiesLargerThanTheLimitArrive(t *testing.T) {
	limited(t, mebibyte/2, func(r *rig) {
		r.open().interleave(8)
		for range 4 {
			require.Equal(r, mebibyte, r.take())
		}
	})
}

func TestConnectionsThatFillTheMemoryWithPartsFinishOneAtATime(t *testing.T) {
	const limit, publishers = 8 * mebibyte, 12
	limited(t, limit, func(r *rig) {
		unblock := r.broker.Faults().Block("until all have begun")
		for range publishers {
			r.open().interleave(8)
		}
		unblock()
		for range 4 * publishers {
			time.Sleep(5 * time.Second)
			require.Less(r, r.counted(), 2*limit+5*mebibyte)
			require.Equal(r, mebibyte, r.take())
		}
		assert.Less(r, r.counted(), 64<<10)
	})
}

func TestABacklogElsewhereDoesNotStopPartsFromBeingCompleted(t *testing.T) {
	const publishers, frames = 12, 8
	limited(t, 8*mebibyte, func(r *rig) {
		backlog, err := r.broker.DeclareQueue("backlog", nil)
		require.NoError(r, err)
		require.NoError(r, backlog.Publish(r.Context(), warren.Message{Body: make([]byte, 6*mebibyte)}))
		for range publishers {
			r.open().stream(frames, 5*time.Second)
		}
		for range publishers {
			require.Equal(r, frames*frameSize, r.take())
		}
	})
}

func TestATransactionLargerThanTheLimitIsRefused(t *testing.T) {
	for _, size := range []int{1000, 300_000} {
		limited(t, mebibyte, func(r *rig) {
			_, ch := r.client()
			require.NoError(r, ch.Tx())
			closed := ch.NotifyClose(make(chan *amqp.Error, 1))
			for range 2 * mebibyte / size {
				_ = ch.Publish("", "q", false, false, amqp.Publishing{Body: make([]byte, size)}) // until the channel is closed
			}
			refusal := <-closed
			assert.Equal(r, amqp.PreconditionFailed, refusal.Code)
			assert.Contains(r, refusal.Reason, "commit more often")
			assert.Zero(r, r.counted())

			_, ch = r.client()
			require.NoError(r, ch.Tx())
			require.NoError(r, ch.Publish("", "q", false, false, amqp.Publishing{Body: make([]byte, 2*mebibyte)}))
			require.NoError(r, ch.TxCommit())
			assert.Equal(r, 2*mebibyte, r.take(), "an empty broker takes any message")
		})
	}
}

func TestAPublisherThatKeepsPaceAtTheLimitIsBlockedOnce(t *testing.T) {
	limited(t, mebibyte, func(r *rig) {
		connection, ch := r.client()
		blockings := connection.NotifyBlocked(make(chan amqp.Blocking, 2000))
		for range 600 {
			require.NoError(r, ch.Publish("", "q", false, false, amqp.Publishing{Body: make([]byte, 16<<10)}))
		}
		for range 600 {
			time.Sleep(10 * time.Millisecond)
			r.take()
		}
		time.Sleep(time.Second)
		require.Len(r, blockings, 2)
		assert.Equal(r, []amqp.Blocking{{Active: true, Reason: "low on memory"}, {}}, []amqp.Blocking{<-blockings, <-blockings})
	})
}

func TestALargePublishGetsItsTurnBesideSmallOnes(t *testing.T) {
	const limit, small = 2 * mebibyte, 16 << 10
	limited(t, limit, func(r *rig) {
		_, many := r.client()
		for range 1000 {
			require.NoError(r, many.Publish("", "q", false, false, amqp.Publishing{Body: make([]byte, small)}))
		}
		synctest.Wait()
		_, one := r.client()
		require.NoError(r, one.Publish("", "q", false, false, amqp.Publishing{Body: make([]byte, mebibyte)}))
		synctest.Wait()
		for ahead := 0; r.take() == small; ahead++ {
			require.Less(r, ahead, limit/small)
			synctest.Wait()
		}
	})
}

func TestAReplyFollowsLargeReturnsToo(t *testing.T) {
	bubble(t, func(r *rig) {
		p := r.open()
		p.call(method(1, frame.TxSelect), frame.TxSelectOK)
		p.push(strings.Repeat(publish("none", mandatory, strings.Repeat("x", 100_000)), 20) + method(1, frame.TxCommit))
		for range 20 {
			p.expect(frame.BasicReturn)
			p.body()
		}
		p.expect(frame.TxCommitOK)
	})
}
