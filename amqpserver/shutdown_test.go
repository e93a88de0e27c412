package amqpserver_test

import (
	"io"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/amqpserver"
	"github.com/warren/warren/internal/frame"
)

// stops are the ways to stop a server, each with what its clients then do.
var stops = map[string]func(*rig, []*peer){
	"Close": func(r *rig, _ []*peer) { require.NoError(r, r.server.Close()) },
	"Shutdown, with clients that answer": func(r *rig, peers []*peer) {
		shutDown(r, peers, func(p *peer) { p.send(method(0, frame.ConnectionCloseOK)) })
	},
	"Shutdown, with clients that hang up": func(r *rig, peers []*peer) {
		shutDown(r, peers, func(p *peer) { p.socket.Close() })
	},
	"Shutdown, with clients that say nothing": func(r *rig, peers []*peer) { shutDown(r, peers, func(*peer) {}) },
}

func shutDown(r *rig, peers []*peer, react func(*peer)) {
	for _, p := range peers {
		go func() {
			p.hear(shutdown)
			react(p)
		}()
	}
	require.NoError(r, r.server.Shutdown(r.Context()))
}

// redeclare replaces "q".
func (r *rig) redeclare(options *warren.QueueOptions) {
	_, err := r.queue.Delete(nil)
	require.NoError(r, err)
	r.queue, err = r.broker.DeclareQueue("q", options)
	require.NoError(r, err)
}

// workers returns consumers of "q" that hold one message each, and have room for more.
func (r *rig) workers(count int) (peers []*peer) {
	for range count {
		peers = append(peers, r.open())
		peers[len(peers)-1].consume()
	}
	for _, p := range peers {
		r.enqueue("job")
		p.delivery()
	}
	return peers
}

func TestStoppingPassesNoMessageOnAndDropsNoneAtItsDeliveryLimit(t *testing.T) {
	each(t, stops, func(r *rig, stop func(*rig, []*peer)) {
		r.redeclare(&warren.QueueOptions{Type: warren.Quorum, Durable: true, Args: warren.Table{"x-delivery-limit": 0}})
		stop(r, r.workers(10))
		assert.Equal(r, 10, r.queue.Stats().Ready)
		assert.EqualValues(r, 10, r.queue.Stats().Delivered)
	})
}

func TestStoppingKeepsADurableAutoDeleteQueue(t *testing.T) {
	each(t, stops, func(r *rig, stop func(*rig, []*peer)) {
		r.redeclare(&warren.QueueOptions{Durable: true, AutoDelete: true})
		stop(r, r.workers(3))
		q, err := r.broker.Queue("q")
		require.NoError(r, err)
		assert.Equal(r, 3, q.Stats().Ready)
	})
}

func TestAClientInItsHandshakeTakesNothingAtAStop(t *testing.T) {
	each(t, stops, func(r *rig, stop func(*rig, []*peer)) {
		admit := make(chan struct{}, 1)
		r.configure(&amqpserver.Options{Connect: func(o *warren.ConnectOptions) (*warren.Connection, error) {
			<-admit
			return r.broker.Connect(o)
		}})
		admit <- struct{}{}
		workers, greeted, late := r.workers(1), r.dial(), r.dial()
		greeted.call(frame.ProtocolHeader, frame.ConnectionStart)
		go func() { _, _ = io.Copy(io.Discard, late.socket) }()
		late.push(frame.ProtocolHeader + method(0, frame.ConnectionStartOK, noArgs, late.mechanism, long(late.response), "en_US") +
			method(0, frame.ConnectionTuneOK, late.channelMax, late.frameMax, late.heartbeat) + method(0, frame.ConnectionOpen, "/", "", bits(0)) +
			openChannel(1) + consume(bits(1<<1)))
		go func() {
			synctest.Wait()
			close(admit)
		}()
		stop(r, workers)
		greeted.hear(hangUp)
		assert.Equal(r, 1, r.queue.Stats().Ready)
		assert.Empty(r, r.broker.Connections())
	})
}
