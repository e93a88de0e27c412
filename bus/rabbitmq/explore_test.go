package rabbitmq_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren/bus"
	"github.com/warren/warren/bus/rabbitmq"
	"github.com/warren/warren/warrentest"
)

const numbers = bus.Topic[int]("number")

// application tries again whatever the bus reports as failed, and notes what it handles.
type application struct {
	*testing.T
	events *bus.Bus

	mu      sync.Mutex
	handled []int
}

// explore takes a sample of the places, unless WARREN_EXPLORE_ALL is set.
func explore(t *testing.T, test func(*application)) {
	t.Parallel()
	options := []warrentest.Option{warrentest.WithMaxRuns(40)}
	if os.Getenv("WARREN_EXPLORE_ALL") != "" {
		options = []warrentest.Option{warrentest.WithPairs(200, 1)}
	}
	warrentest.Explore(t, func(t *testing.T, s *warrentest.Server) {
		a := &application{T: t}
		a.persist(func() (err error) {
			transport := rabbitmq.New("amqp://rabbitmq", &amqp.Config{Dial: s.Dial})
			a.events, err = bus.Open(&bus.Options{Transport: transport, Logger: slog.New(slog.DiscardHandler)})
			return err
		})
		t.Cleanup(func() {
			ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
			defer cancel()
			_, _ = a.events.Shutdown(ctx) // it may still be connecting again
		})
		test(a)
	}, options...)
}

func (a *application) persist(try func() error) {
	a.Helper()
	began := time.Now()
	for err := try(); err != nil; err = try() {
		require.Less(a, time.Since(began), 20*time.Minute, "%v", err)
		time.Sleep(5 * time.Second)
	}
}

func (a *application) subscribe(options *bus.SubscribeOptions, handle func(context.Context, int) error) {
	a.persist(func() error {
		_, err := numbers.Subscribe(a.events, "group", func(ctx context.Context, n int) error {
			if err := handle(ctx, n); err != nil {
				return err
			}
			a.mu.Lock()
			defer a.mu.Unlock()
			if !slices.Contains(a.handled, n) {
				a.handled = append(a.handled, n)
			}
			return nil
		}, options)
		return err
	})
}

func (a *application) publish(options *bus.PublishOptions, values ...int) {
	for _, n := range values {
		a.persist(func() error { return numbers.PublishWith(a.Context(), a.events, n, options) })
	}
}

// await returns the first so many, in the order in which they were first handled.
func (a *application) await(count int) (handled []int) {
	a.Helper()
	a.persist(func() error {
		a.mu.Lock()
		defer a.mu.Unlock()
		handled = slices.Clone(a.handled)
		if len(handled) < count {
			return fmt.Errorf("only %v were handled", handled)
		}
		return nil
	})
	return handled
}

func succeed(context.Context, int) error { return nil }

func failFirstAttemptOfOne(ctx context.Context, n int) error {
	if e, _ := bus.EventFrom(ctx); n == 1 && e.Attempt == 1 {
		return errors.New("busy")
	}
	return nil
}

func TestEventsKeepTheirOrderThroughARetryAndAnyFault(t *testing.T) {
	explore(t, func(a *application) {
		a.subscribe(nil, failFirstAttemptOfOne)
		a.publish(nil, 1, 2, 3)
		assert.Equal(a, []int{1, 2, 3}, a.await(3))
	})
}

func TestARetryThatLetsOthersPassSurvivesAnyFault(t *testing.T) {
	explore(t, func(a *application) {
		a.subscribe(&bus.SubscribeOptions{LetPass: true, Workers: 2, Backoff: 3 * time.Second}, failFirstAttemptOfOne)
		a.publish(nil, 1, 2)
		assert.ElementsMatch(a, []int{1, 2}, a.await(2))
	})
}

func TestADelayedEventSurvivesAnyFaultAndIsNotEarly(t *testing.T) {
	explore(t, func(a *application) {
		began := time.Now()
		a.subscribe(&bus.SubscribeOptions{Exclusive: true}, succeed)
		a.publish(&bus.PublishOptions{Delay: 3 * time.Minute}, 1)
		a.await(1)
		assert.GreaterOrEqual(a, time.Since(began), 3*time.Minute)
	})
}

func TestAParkedEventIsReplayedDespiteAnyFault(t *testing.T) {
	explore(t, func(a *application) {
		var mended atomic.Bool
		a.subscribe(&bus.SubscribeOptions{Attempts: 1}, func(context.Context, int) error {
			if !mended.Load() {
				return errors.New("broken")
			}
			return nil
		})
		a.publish(nil, 1)
		a.persist(func() error {
			parked, err := a.events.Parked(a.Context(), "group")
			if err == nil && len(parked) == 0 {
				return errors.New("nothing is parked")
			}
			return err
		})
		mended.Store(true)
		a.persist(func() error {
			_, err := a.events.Replay(a.Context(), "group", nil)
			return err
		})
		a.await(1)
	})
}

func TestAMethodIsServedAgainAfterAnyFault(t *testing.T) {
	const double = bus.Method[int, int]("double")
	explore(t, func(a *application) {
		a.persist(func() error {
			_, err := double.Serve(a.events, func(_ context.Context, n int) (int, error) { return 2 * n, nil }, nil)
			return err
		})
		for n := range 2 {
			var reply int
			a.persist(func() (err error) {
				reply, err = double.Call(a.Context(), a.events, n+1)
				return err
			})
			assert.Equal(a, 2*(n+1), reply)
		}
	})
}

func TestTheEmbeddedBusHandlesASecondDeliveryAsAnyOther(t *testing.T) {
	most := 0
	warrentest.Explore(t, func(t *testing.T, s *warrentest.Server) {
		events, err := bus.Open(&bus.Options{Transport: bus.Embedded(s.Broker)})
		require.NoError(t, err)
		a, deliveries := &application{T: t, events: events}, 0
		a.subscribe(nil, func(context.Context, int) error {
			deliveries++
			return nil
		})
		a.publish(nil, 1, 2)
		s.WaitSettled()
		_, err = events.Shutdown(t.Context())
		require.NoError(t, err)
		assert.Equal(t, []int{1, 2}, a.await(2))
		most = max(most, deliveries)
	})
	assert.Greater(t, most, 2)
}
