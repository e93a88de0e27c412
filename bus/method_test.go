package bus_test

import (
	"context"
	"math"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/bus"
)

func (w *world) serve(b *bus.Bus, workers int, handler func(context.Context, int) (int, error)) *bus.Server {
	w.Helper()
	s, err := double.Serve(b, handler, &bus.ServeOptions{Workers: workers})
	require.NoError(w, err)
	return s
}

// call does not wait for the result.
func (w *world) call(ctx context.Context, b *bus.Bus, n int) <-chan error {
	result := make(chan error, 1)
	go func() {
		reply, err := double.Call(ctx, b, n)
		if err == nil {
			assert.Equal(w, 2*n, reply)
		}
		result <- err
	}()
	return result
}

func (g gate) twice(ctx context.Context, n int) (int, error) { return 2 * n, g.hold(ctx, n) }

func TestEachCallGetsItsOwnReply(t *testing.T) {
	contract(t, func(w *world) {
		sameID := func(ctx context.Context, e *bus.Event, next bus.Step) error {
			e.ID = "same"
			return next(ctx, e)
		}
		b := w.openWith(bus.Options{PublishMiddleware: []bus.Middleware{sameID}})
		w.serve(b, 0, twice)
		w.serve(w.open(), 0, twice)
		var calls sync.WaitGroup
		for n := range 100 {
			calls.Go(func() { assert.NoError(w, <-w.call(w.Context(), b, n)) })
		}
		calls.Wait()
	})
}

func TestAServersFailureIsCarriedBackAndNotRetried(t *testing.T) {
	contract(t, func(w *world) {
		b, seen := w.open(), newInbox[int](w)
		w.serve(b, 1, func(_ context.Context, n int) (int, error) {
			seen.c <- n
			switch n {
			case 1:
				panic("ouch")
			case 2:
				runtime.Goexit()
			}
			return 0, errBoom
		})
		for n, text := range []string{"boom", "panic: ouch", "ended its goroutine", "boom"} {
			var remote *bus.RemoteError
			require.ErrorAs(w, <-w.call(w.Context(), b, n), &remote)
			assert.Equal(w, "double", remote.Method)
			assert.True(w, strings.HasSuffix(remote.Text, text), remote.Text)
		}
		assert.Contains(w, w.awaitLog("handler panicked"), "method_test.go")
		w.finish(b, bus.Remaining{})
		assert.Len(w, seen.c, 4)
	})
}

func TestAServerSeesTheCallersDeadlineAndNothingElseOfItsContext(t *testing.T) {
	type key struct{}
	contract(t, func(w *world) {
		b, ctx := w.open(), context.WithValue(w.within(time.Hour), key{}, "mine")
		want, _ := ctx.Deadline()
		w.serve(b, 0, func(ctx context.Context, n int) (int, error) {
			got, _ := ctx.Deadline()
			assert.True(w, want.Equal(got), "the deadline is %v, not %v", got, want)
			assert.Nil(w, ctx.Value(key{}))
			assert.Equal(w, "double", eventOf(ctx).Key)
			return 2 * n, nil
		})
		assert.NoError(w, <-w.call(ctx, b, 1))
	})
}

func TestACallEndsAtItsDeadlineAndIsNotHandledAfterIt(t *testing.T) {
	inVirtualTime(t, func(w *world) {
		b, running, start := w.open(), newGate(w), time.Now()
		w.serve(b, 1, running.twice)
		first := w.call(w.Context(), b, 1)
		running.next()
		assert.ErrorIs(w, <-w.call(w.within(time.Second), b, 2), context.DeadlineExceeded)
		assert.Equal(w, time.Second, time.Since(start))
		assert.ErrorIs(w, <-first, context.DeadlineExceeded)
		assert.Equal(w, 30*time.Second, time.Since(start))
		synctest.Wait()
		assert.Empty(w, running.c)
	})
}

func TestCallingNobodyFailsAtOnce(t *testing.T) {
	contract(t, func(w *world) {
		b, server := w.open(), w.open()
		assert.ErrorIs(w, <-w.call(w.Context(), b, 1), bus.ErrNoServer)
		w.serve(server, 0, twice)
		assert.NoError(w, <-w.call(w.Context(), b, 1))
		w.finish(server, bus.Remaining{})
		assert.ErrorIs(w, <-w.call(w.Context(), b, 1), bus.ErrNoServer)
	})
}

func TestAClosingServerAnswersWhatItRunsAndTurnsAwayWhatItHadFetched(t *testing.T) {
	inVirtualTime(t, func(w *world) {
		b, running := w.open(), newGate(w)
		s := w.serve(b, 1, running.twice)
		first := w.call(w.Context(), b, 1)
		running.next()
		second := w.call(w.Context(), b, 2)
		synctest.Wait()
		s.Close()
		assert.ErrorIs(w, <-second, bus.ErrNoServer)
		running.open()
		assert.NoError(w, <-first)
	})
}

func TestAServerCanBeReplacedAtOnce(t *testing.T) {
	contract(t, func(w *world) {
		b := w.open()
		for range 20 {
			w.serve(b, 0, twice).Close()
		}
		w.finish(b, bus.Remaining{})
	})
}

func TestAReplyThatIsTooLargeComesBackAsAnError(t *testing.T) {
	contract(t, func(w *world) {
		b, huge := w.open(), bus.Method[int, []byte]("huge")
		_, err := huge.Serve(b, func(_ context.Context, n int) ([]byte, error) { return make([]byte, n), nil }, nil)
		require.NoError(w, err)
		_, err = huge.Call(w.Context(), b, 16<<20+1)
		assert.ErrorAs(w, err, new(*bus.RemoteError))
	})
}

func TestCallsWorkAgainAfterACut(t *testing.T) {
	inVirtualTime(t, func(w *world) {
		b := w.open()
		w.serve(b, 0, twice)
		require.NoError(w, <-w.call(w.Context(), b, 1))
		w.cut()
		time.Sleep(time.Second)
		assert.NoError(w, <-w.call(w.Context(), b, 2))
	})
}

func TestAServersContextEndsWhenItReturns(t *testing.T) {
	inVirtualTime(t, func(w *world) {
		b, contexts := w.open(), newInbox[context.Context](w)
		w.serve(b, 0, func(ctx context.Context, n int) (int, error) { return 2 * n, contexts.put(ctx, ctx) })
		require.NoError(w, <-w.call(w.Context(), b, 1))
		ctx := contexts.next()
		w.await(ctx.Done())
		assert.ErrorIs(w, ctx.Err(), context.Canceled)
	})
}

func TestACallWithTheFurthestDeadlineIsAnswered(t *testing.T) {
	contract(t, func(w *world) {
		b := w.open()
		w.serve(b, 0, twice)
		assert.NoError(w, receive(w, w.call(w.within(math.MaxInt64), b, 1)))
	})
}

func TestACallWaitsUntilThereIsAQueueForItsReply(t *testing.T) {
	embedded(t, warren.Options{}, func(w *world, _ *warren.Broker) {
		b := w.open()
		for range 2 {
			server := w.serve(b, 0, twice)
			require.NoError(w, <-w.call(w.Context(), b, 1))
			server.Close()
			synctest.Wait()
			w.restart()
			synctest.Wait()
		}
	})
}

func TestACallEndsWithItsBroker(t *testing.T) {
	embedded(t, warren.Options{}, func(w *world, broker *warren.Broker) {
		b := w.open()
		w.serve(b, 0, func(context.Context, int) (int, error) { return 0, broker.Close() })
		assert.ErrorIs(w, <-w.call(w.Context(), b, 1), bus.ErrInterrupted)
		time.Sleep(time.Second)
		assert.ErrorIs(w, <-w.call(w.Context(), b, 1), bus.ErrClosed)
	})
}
