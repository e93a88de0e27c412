package bus_test

import (
	"context"
	"net"
	"testing"
	"testing/synctest"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren/bus"
	"github.com/warren/warren/bus/rabbitmq"
	"github.com/warren/warren/warrentest"
)

func TestOpenFailsIfTheBrokerCannotBeReached(t *testing.T) {
	_, err := bus.Open(&bus.Options{Transport: rabbitmq.New("amqp://warren", &amqp.Config{
		Dial: func(string, string) (net.Conn, error) { return nil, errBoom },
	})})
	assert.ErrorIs(t, err, errBoom)
}

func TestTheBusReconnectsHoweverLongItTakes(t *testing.T) {
	withKit(t, func(w *world, s *warrentest.Server) {
		b := w.open()
		got, _ := w.listen(b, "g")
		accept := s.RefuseConnections()
		s.DropConnections()
		assert.ErrorIs(w, numbers.Publish(w.within(time.Second), b, 0), context.DeadlineExceeded)
		time.AfterFunc(time.Hour, accept)
		w.publish(b, 1)
		assert.Equal(w, 1, got.next())
	})
}

func TestShutdownEndsReconnection(t *testing.T) {
	withKit(t, func(w *world, s *warrentest.Server) {
		b := w.open()
		w.listen(b, "g")
		s.RefuseConnections()
		s.DropConnections()
		published := make(chan error)
		go func() { published <- numbers.Publish(w.Context(), b, 1) }()
		synctest.Wait()
		_, err := b.Shutdown(w.within(time.Second))
		assert.ErrorContains(w, err, "cannot count the events that remain")
		assert.ErrorIs(w, receive(w, published), bus.ErrClosed)
	})
}

func TestNoEventIsLostWhicheverMethodTheConnectionIsCutAt(t *testing.T) {
	for _, method := range []string{
		"channel.open", "exchange.declare", "queue.declare", "queue.bind", "basic.qos", "basic.consume",
		"confirm.select", "basic.publish", "basic.ack", "basic.cancel", "channel.close",
	} {
		t.Run(method, func(t *testing.T) {
			withKit(t, func(w *world, s *warrentest.Server) {
				b := w.open()
				synctest.Wait()
				s.DropOnNext(method)
				tries, h := failing(w, 1)
				sub := w.subscribe(b, "g", &bus.SubscribeOptions{LetPass: true}, h)
				w.publish(b, 1, 2)
				sub.Pause()
				sub.Resume()
				synctest.Wait()
				w.subscribe(b, "g", &bus.SubscribeOptions{Workers: 4}, words.Handler(ignore)) // which changes the prefetch
				time.Sleep(time.Minute)
				assert.Subset(w, tries.take(len(tries.c)), []string{"1/1", "1/2", "2/1"})
				w.awaitLog("connection to RabbitMQ lost")
				w.finish(b, bus.Remaining{})
			})
		})
	}
}

func TestAPublishWaitsForItsConfirmOrItsContext(t *testing.T) {
	withKit(t, func(w *world, s *warrentest.Server) {
		b := w.open()
		got, _ := w.listen(b, "g")
		s.NackNext(1)
		assert.ErrorContains(w, numbers.Publish(w.Context(), b, 1), "refused")
		s.WithholdConfirms(1)
		assert.ErrorIs(w, numbers.Publish(w.within(time.Second), b, 2), context.DeadlineExceeded)
		assert.Equal(w, 2, got.next())

		time.AfterFunc(time.Second, s.DropConnections)
		w.publish(b, 3) // its confirm is behind the withheld one, so it is sent again
		assert.Equal(w, []int{3, 3}, got.take(2))
	})
}

func TestABlockedBrokerStopsPublishersButNotAcks(t *testing.T) {
	withKit(t, func(w *world, s *warrentest.Server) {
		b, running := w.open(), newGate(w)
		w.subscribe(b, "g", nil, numbers.Handler(running.hold))
		w.publish(b, span(1, 100)...)
		unblock := s.Block()
		assert.ErrorIs(w, numbers.Publish(w.within(time.Second), b, 101), context.DeadlineExceeded)
		running.open()
		assert.Equal(w, span(1, 100), running.take(100))
		s.ExpectNone("bus.group.g")
		unblock()
		w.publish(b, 102)
	})
}

func TestTheOriginalIsNotAckedUntilItsCopyIsSafe(t *testing.T) {
	for name, o := range map[string]bus.SubscribeOptions{"retry": {LetPass: true, Backoff: time.Hour}, "parking": {Attempts: 1}} {
		t.Run(name, func(t *testing.T) {
			withKit(t, func(w *world, s *warrentest.Server) {
				b := w.open()
				running := newGate(w)
				w.subscribe(b, "g", &o, numbers.Handler(func(ctx context.Context, n int) error {
					_ = running.hold(ctx, n)
					return errBoom
				}))
				w.publish(b, 1)
				release := s.WithholdConfirms(1)
				running.open()
				time.Sleep(time.Minute)
				assert.Equal(w, 1, s.Queue("bus.group.g").Stats().Unacked)
				release()
				s.ExpectNone("bus.group.g")
				remaining, err := b.Shutdown(w.Context())
				require.NoError(w, err)
				assert.Equal(w, 1, remaining.Delayed+remaining.Parked)
			})
		})
	}
}

func TestASubscriptionOutlivesItsConsumerAndItsQueue(t *testing.T) {
	withKit(t, func(w *world, s *warrentest.Server) {
		b := w.open()
		got, _ := w.listen(b, "g")
		for n, fault := range []func(){
			func() { s.CancelConsumer("bus.group.g", "") },
			func() { _, _ = s.Queue("bus.group.g").Delete(nil) },
			func() { s.FailNext("basic.consume", 403, "ACCESS_REFUSED"); s.DropConnections() },
			s.Restart,
			s.Reset,
		} {
			fault()
			time.Sleep(time.Second)
			w.publish(b, n)
			assert.Equal(w, n, got.next())
			synctest.Wait()
		}
	})
}

func TestARefusedSubscriptionSaysWhy(t *testing.T) {
	withKit(t, func(w *world, s *warrentest.Server) {
		b := w.open()
		synctest.Wait()
		s.FailNext("queue.declare", 403, "ACCESS_REFUSED - not for you")
		_, err := b.Subscribe("g", nil, hopeless)
		assert.ErrorContains(w, err, "not for you")
	})
}
