package amqpserver_test

import (
	"io"
	"net"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/amqpserver"
	"github.com/warren/warren/internal/frame"
)

func TestHeartbeatsKeepAnIdleConnectionUntilThePeersStop(t *testing.T) {
	bubble(t, func(r *rig) {
		r.enqueue("held")
		p := r.dial()
		p.heartbeat = 10
		p.open().consume()
		p.delivery()
		for range 20 {
			start := time.Now()
			require.Equal(r, frame.TypeHeartbeat, p.next().kind)
			require.Equal(r, 5*time.Second, time.Since(start))
			p.send(heartbeat)
		}
		p.send(get[:9]) // a frame that never ends is no better than silence
		p.hearAfter(20*time.Second, hangUp)
		r.requireRequeued()
		assert.Contains(r, r.logged(), "stopped sending heartbeats")
	})
}

func TestWithoutHeartbeatsNoneIsSentOrMissed(t *testing.T) {
	bubble(t, func(r *rig) {
		p := r.open()
		time.Sleep(24 * time.Hour)
		p.send(get)
		assert.Equal(r, frame.BasicGetEmpty, p.next().method)
	})
}

func TestAPeerThatNeverReadsCostsLittleAndIsDropped(t *testing.T) {
	large := strings.Repeat("x", 100_000)
	each(t, map[string]string{
		"replies":  strings.Repeat(inspectQueue, 1_000_000),
		"returns":  strings.Repeat(publish("none", mandatory, large), 600),
		"refusals": strings.Repeat(publish("full", optional, large), 600),
		// The heartbeats grow the server's buffer, so that one read takes all the rest.
		"redeliveries": strings.Repeat(heartbeat, 50_000) + strings.Repeat(method(1, frame.BasicRecover, bits(1)), 2000),
	}, func(r *rig, flood string) {
		_, err := r.broker.DeclareQueue("full", &warren.QueueOptions{Args: warren.Table{"x-max-length": 0, "x-overflow": "reject-publish"}})
		require.NoError(r, err)
		bystander, p := r.open(), r.holding()
		require.NoError(r, r.queue.Publish(r.Context(), warren.Message{Headers: warren.Table{"large": large}}))
		synctest.Wait()

		input := []byte(flood)
		assert.Less(r, allocated(func() {
			go func() { _, _ = p.socket.Write(input) }() // until the server hangs up
			synctest.Wait()
		}), 40<<20)
		bystander.call(inspectQueue, frame.QueueDeclareOK)
		assert.Len(r, r.broker.Connections(), 2)

		time.Sleep(30 * time.Second)
		r.requireRequeued()
		assert.Len(r, r.broker.Connections(), 1)
		assert.Contains(r, r.logged(), "stopped sending heartbeats or reading")
	})
}

func TestClosingDoesNotBufferEveryChannelsBacklog(t *testing.T) {
	bubble(t, func(r *rig) {
		const channels = 1000
		p := r.open()
		for channel := uint16(2); channel < 2+channels; channel++ {
			p.call(openChannel(channel)+method(channel, frame.BasicConsume, reserved, "q", "", bits(1<<3), noArgs), frame.ChannelOpenOK)
		}
		synctest.Wait()
		for range channels {
			require.NoError(r, r.queue.Publish(r.Context(), warren.Message{Headers: warren.Table{"large": strings.Repeat("x", 100_000)}}))
		}
		assert.Less(r, allocated(func() { p.push(closeConnection) }), 200<<20)
		assert.Equal(r, channels, r.queue.Stats().Ready)
	})
}

func TestASlowReaderGetsEverythingInOrder(t *testing.T) {
	bubble(t, func(r *rig) {
		const count = 100
		p, padding := r.open(), strings.Repeat(" ", 100_000)
		var flood strings.Builder
		for i := range count {
			flood.WriteString(publish("none", mandatory, strconv.Itoa(i)+padding))
		}
		p.push(flood.String())
		for i := range count {
			time.Sleep(time.Second)
			p.expect(frame.BasicReturn)
			require.Equal(r, strconv.Itoa(i), strings.TrimSpace(p.body()))
		}
	})
}

// A lost wake-up would leave every goroutine of the bubble blocked, which fails it.
func TestNoDeliveryIsLeftBehindWhileTheReaderIsBusy(t *testing.T) {
	bubble(t, func(r *rig) {
		p := r.open()
		p.call(consume(bits(1<<1)), frame.BasicConsumeOK)
		for i := range 5000 {
			go r.enqueue(strconv.Itoa(i))
			p.send(heartbeat)
			require.Equal(r, strconv.Itoa(i), p.delivery())
		}
	})
}

func TestAReplyIsNotHeldBackByLaterInput(t *testing.T) {
	bubble(t, func(r *rig) {
		r.configure(&amqpserver.Options{Intercept: func(method string) error {
			if method == "basic.get" {
				time.Sleep(time.Second)
			}
			return nil
		}})
		p := r.open()
		for range 100 {
			start := time.Now()
			go func() {
				p.send(inspectQueue)
				p.send(get)
			}()
			p.expect(frame.QueueDeclareOK)
			require.Zero(r, time.Since(start))
			p.expect(frame.BasicGetEmpty)
		}
	})
}

type countingWrites struct {
	net.Conn
	writes *atomic.Int32
}

func (c countingWrites) Write(p []byte) (int, error) {
	c.writes.Add(1)
	return c.Conn.Write(p)
}

func TestOneWriteAnswersAllOfOneRead(t *testing.T) {
	bubble(t, func(r *rig) {
		var writes atomic.Int32
		p := r.dialThrough(func(socket net.Conn) net.Conn { return countingWrites{socket, &writes} }).open()
		p.call(selectConfirms, frame.ConfirmSelectOK)
		synctest.Wait()
		writes.Store(0)
		p.send(strings.Repeat(publish("q", optional, "x"), 15))
		for confirmed := uint64(0); confirmed < 15; {
			confirmed = p.expect(frame.BasicAck).Uint64()
		}
		assert.Equal(r, int32(1), writes.Load())
	})
}

func TestManyBlockedConnectionsAreProbedLessOften(t *testing.T) {
	bubble(t, func(r *rig) {
		const connections = 500
		r.broker.Faults().Block("on purpose")
		var writes atomic.Int32
		for range connections {
			p := r.dialThrough(func(socket net.Conn) net.Conn { return countingWrites{socket, &writes} }).open()
			p.send(publish("q", optional, "x"))
			go func() { _, _ = io.Copy(io.Discard, p.socket) }()
		}
		time.Sleep(5 * time.Second)
		writes.Store(0)
		time.Sleep(4 * time.Second)
		assert.InDelta(r, 4*connections, writes.Load(), connections)
	})
}
