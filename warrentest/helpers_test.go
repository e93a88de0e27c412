package warrentest_test

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/warren/warren"
	"github.com/warren/warren/warrentest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// app is the code under test: a client with a channel, and a durable queue "jobs".
type app struct {
	*testing.T
	*amqp.Channel
	server *warrentest.Server
	dial   func() (*amqp.Connection, error)
}

// everyWay runs a test over TCP, over memory, and over memory in virtual time.
func everyWay(t *testing.T, test func(app)) {
	t.Run("tcp", func(t *testing.T) {
		t.Parallel()
		s := warrentest.New(t)
		test(newApp(t, s, func() (*amqp.Connection, error) { return amqp.Dial(s.URL()) }))
	})
	t.Run("memory", func(t *testing.T) {
		t.Parallel()
		test(inMemory(t, warrentest.New(t)))
	})
	t.Run("bubble", func(t *testing.T) {
		t.Parallel()
		synctest.Test(t, func(t *testing.T) { test(inMemory(t, warrentest.New(t))) })
	})
}

func inMemory(t *testing.T, s *warrentest.Server) app {
	return newApp(t, s, func() (*amqp.Connection, error) { return dial(s, "amqp://app:secret@rabbit.example") })
}

func dial(s *warrentest.Server, url string) (*amqp.Connection, error) {
	return amqp.DialConfig(url, amqp.Config{Dial: s.Dial})
}

func newApp(t *testing.T, s *warrentest.Server, dial func() (*amqp.Connection, error)) app {
	a := app{t, must(must(dial()).Channel()), s, dial}
	must(a.QueueDeclare("jobs", true, false, false, false, nil))
	return a
}

func (a app) send(bodies ...string) (last *amqp.DeferredConfirmation) {
	for _, body := range bodies {
		last = must(a.PublishWithDeferredConfirm("", "jobs", false, false, amqp.Publishing{Body: []byte(body)}))
	}
	return last
}

func (a app) consume() <-chan amqp.Delivery {
	return must(a.Consume("jobs", "worker", false, false, false, false, nil))
}

func (a app) closing() <-chan *amqp.Error { return a.NotifyClose(make(chan *amqp.Error, 1)) }

func receive[T any](t testing.TB, c <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-c:
	case <-time.After(5 * time.Minute):
		t.Fatal("nothing arrived")
	}
	return value
}

func bodies(deliveries []warren.Delivery) (all []string) {
	for _, d := range deliveries {
		all = append(all, d.BodyString())
	}
	return all
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// inner is a test whose failure is the subject of the real one.
type inner struct {
	testing.TB
	ctx context.Context

	mu       sync.Mutex
	output   strings.Builder
	failed   bool
	cleanups []func()
}

func (t *inner) Context() context.Context { return t.ctx }
func (t *inner) Cleanup(f func())         { t.cleanups = append(t.cleanups, f) }
func (t *inner) Failed() bool             { return t.failed }

func (t *inner) Log(args ...any) {
	t.mu.Lock()
	defer t.mu.Unlock()
	fmt.Fprintln(&t.output, args...)
}

func (t *inner) Error(args ...any) {
	t.Log(args...)
	t.failed = true
}

func (t *inner) Fatal(args ...any) {
	t.Error(args...)
	runtime.Goexit()
}

// runInner returns all that a test logged, its clean-up included.
func runInner(outer *testing.T, test func(testing.TB)) (output string, failed bool) {
	ctx, cancel := context.WithCancel(outer.Context())
	t := &inner{TB: outer, ctx: ctx}
	var running sync.WaitGroup
	running.Go(func() { test(t) })
	running.Wait()
	cancel()
	for _, cleanup := range slices.Backward(t.cleanups) {
		cleanup()
	}
	return t.output.String(), t.failed
}

// failure returns the output of a test that must fail, in virtual time.
func failure(t *testing.T, test func(app)) (output string) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		var failed bool
		output, failed = runInner(t, func(inner testing.TB) { test(inMemory(t, warrentest.New(inner))) })
		require.True(t, failed, output)
	})
	return output
}
