package bus_test

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/warren/warren"
	"github.com/warren/warren/bus"
	"github.com/warren/warren/bus/rabbitmq"
	"github.com/warren/warren/warrentest"
)

func TestMain(m *testing.M) {
	if url := os.Getenv(memberVariable); url != "" {
		runMember(url)
		return
	}
	if place := os.Getenv(crashVariable); place != "" {
		runUntilKilled(place)
		return
	}
	goleak.VerifyTestMain(m)
}

const (
	numbers = bus.Topic[int]("number")
	words   = bus.Topic[string]("word")
	double  = bus.Method[int, int]("double")
)

var errBoom = errors.New("boom")

// world is one broker, on which a test can open buses.
type world struct {
	*testing.T
	transport func() bus.Transport
	cut       func() // takes every consumer's deliveries from it, without warning
	restart   func() // the broker, in virtual time only
	virtual   bool
	// These are for AMQP only.
	url       string
	config    amqp.Config
	setPolicy func(definition warren.Table) // on all queues
	durable   bool
	logs      inbox[string]
}

// contract runs a test on every transport.
func contract(t *testing.T, test func(*world)) {
	inVirtualTime(t, test)
	onRabbitMQ(t, test)
}

// overAMQP is contract for what cannot happen in the process.
func overAMQP(t *testing.T, test func(*world)) {
	onKits(t, test)
	onRabbitMQ(t, test)
}

func onRabbitMQ(t *testing.T, test func(*world)) {
	t.Run("rabbitmq", func(t *testing.T) {
		if os.Getenv("WARREN_RABBITMQ_URL") != "" {
			t.Parallel()
		}
		test(overTCP(t, rabbitMQ(t)))
	})
}

func onKits(t *testing.T, test func(*world)) {
	t.Run("amqp", func(t *testing.T) { withKit(t, func(w *world, _ *warrentest.Server) { test(w) }) })
	t.Run("amqp-4.3", func(t *testing.T) {
		withKit(t, func(w *world, _ *warrentest.Server) { test(w) }, warrentest.WithBrokerOptions(warren.Options{Release: "4.3"}))
	})
}

// inVirtualTime is contract for a test that needs a bubble, which RabbitMQ cannot be in.
func inVirtualTime(t *testing.T, test func(*world)) {
	t.Run("embedded", func(t *testing.T) { embedded(t, warren.Options{}, func(w *world, _ *warren.Broker) { test(w) }) })
	onKits(t, test)
}

func newWorld(t *testing.T, virtual bool, transport func() bus.Transport, cut func()) *world {
	w := &world{T: t, transport: transport, cut: cut, virtual: virtual, durable: transport().Durable()}
	w.logs = newInbox[string](w)
	return w
}

func newAMQPWorld(t *testing.T, virtual bool, url string, dial dialer, cut func()) *world {
	w := &world{T: t, cut: cut, virtual: virtual, durable: true, url: url, config: amqp.Config{Dial: dial}}
	w.transport = func() bus.Transport { return rabbitmq.New(url, &w.config) }
	w.logs = newInbox[string](w)
	return w
}

func embedded(t *testing.T, options warren.Options, test func(*world, *warren.Broker)) {
	synctest.Test(t, func(t *testing.T) {
		options.Logger = slog.New(slog.DiscardHandler)
		broker, err := warren.Open(&options)
		require.NoError(t, err)
		t.Cleanup(func() { broker.Close() })
		restart := func() { require.NoError(t, broker.Restart()) }
		w := newWorld(t, true, func() bus.Transport { return bus.Embedded(broker) }, restart)
		w.restart = restart
		test(w, broker)
	})
}

func withKit(t *testing.T, test func(*world, *warrentest.Server), options ...warrentest.Option) {
	synctest.Test(t, func(t *testing.T) {
		s := warrentest.New(t, options...)
		w := newAMQPWorld(t, true, "amqp://warren", s.Dial, s.DropConnections)
		w.restart = s.Restart
		w.setPolicy = func(definition warren.Table) {
			host, err := s.Broker.VirtualHost("/")
			require.NoError(t, err)
			require.NoError(t, host.SetPolicy(warren.Policy{Name: "all", Pattern: ".*", ApplyTo: warren.ApplyToQueues, Definition: definition}))
		}
		test(w, s)
	})
}

type dialer = func(network, address string) (net.Conn, error)

// cuttable returns a dialer, and a function that closes all that it has dialled.
func cuttable(inner dialer) (dial dialer, cut func()) {
	var mu sync.Mutex
	var sockets []net.Conn
	dial = func(network, address string) (net.Conn, error) {
		socket, err := inner(network, address)
		if err == nil {
			mu.Lock()
			defer mu.Unlock()
			sockets = append(sockets, socket)
		}
		return socket, err
	}
	cut = func() {
		mu.Lock()
		defer mu.Unlock()
		for _, socket := range sockets {
			socket.Close()
		}
	}
	return dial, cut
}

func overTCP(t *testing.T, address string) *world {
	dial, cut := cuttable(net.Dial)
	w := newAMQPWorld(t, false, address, dial, cut)
	w.setPolicy = func(definition warren.Table) {
		u, err := url.Parse(address)
		require.NoError(t, err)
		body, err := json.Marshal(map[string]any{"pattern": ".*", "apply-to": "queues", "definition": definition})
		require.NoError(t, err)
		manage(t, http.MethodPut, "/policies"+u.Path+"/all", string(body))
	}
	return w
}

func manage(t *testing.T, method, path, body string) {
	request, err := http.NewRequest(method, os.Getenv("WARREN_RABBITMQ_MANAGEMENT_URL")+"/api"+path, strings.NewReader(body))
	require.NoError(t, err)
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	response.Body.Close()
	require.Less(t, response.StatusCode, 300, "%s %s", method, path)
}

// rabbitMQ returns the URL of a virtual host that lasts as long as the test.
func rabbitMQ(t *testing.T) string {
	address, management := os.Getenv("WARREN_RABBITMQ_URL"), os.Getenv("WARREN_RABBITMQ_MANAGEMENT_URL")
	if address == "" {
		t.Skip("WARREN_RABBITMQ_URL is not set")
	}
	require.NotEmpty(t, management, "WARREN_RABBITMQ_MANAGEMENT_URL is needed too, to make a virtual host")
	u, err := url.Parse(address)
	require.NoError(t, err)
	u.Path, u.RawPath = "/bus-"+rand.Text(), ""
	manage(t, http.MethodPut, "/vhosts"+u.Path, "{}")
	t.Cleanup(func() { manage(t, http.MethodDelete, "/vhosts"+u.Path, "") })
	manage(t, http.MethodPut, "/permissions"+u.Path+"/"+u.User.Username(), `{"configure":".*","write":".*","read":".*"}`)
	return u.String()
}

// patience bounds every wait. It is reached only by a test that fails.
func (w *world) patience() time.Duration {
	if w.virtual {
		return 3 * time.Hour
	}
	return time.Minute
}

func (w *world) within(d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), d)
	w.Cleanup(cancel)
	return ctx
}

// Write takes one line of a bus's log.
func (w *world) Write(line []byte) (int, error) {
	w.logs.c <- string(line)
	return len(line), nil
}

// awaitLog returns the next line of the log that has the text.
func (w *world) awaitLog(text string) string {
	w.Helper()
	for {
		if line := w.logs.next(); strings.Contains(line, text) {
			return line
		}
	}
}

func (w *world) open() *bus.Bus { return w.openWith(bus.Options{}) }

func (w *world) openWith(o bus.Options) *bus.Bus {
	w.Helper()
	o.Transport, o.Logger = w.transport(), slog.New(slog.NewTextHandler(w, nil))
	b, err := bus.Open(&o)
	require.NoError(w, err)
	w.Cleanup(func() { _, _ = b.Shutdown(w.within(5 * time.Second)) })
	return b
}

// finish shuts b down, and checks what it leaves.
func (w *world) finish(b *bus.Bus, want bus.Remaining) {
	w.Helper()
	remaining, err := b.Shutdown(w.within(w.patience()))
	if !w.durable && want.Total() > 0 {
		require.ErrorIs(w, err, bus.ErrUnfinished)
		require.ErrorContains(w, err, want.String())
	} else {
		require.NoError(w, err)
	}
	require.Equal(w, want, remaining)
}

func (w *world) subscribe(b *bus.Bus, group string, o *bus.SubscribeOptions, handlers ...bus.Handler) *bus.Subscription {
	w.Helper()
	s, err := b.Subscribe(group, o, handlers...)
	require.NoError(w, err)
	return s
}

// listen subscribes to numbers.
func (w *world) listen(b *bus.Bus, group string) (inbox[int], *bus.Subscription) {
	w.Helper()
	got := newInbox[int](w)
	return got, w.subscribe(b, group, nil, numbers.Handler(got.put))
}

func (w *world) publish(b *bus.Bus, values ...int) {
	w.Helper()
	for _, n := range values {
		require.NoError(w, numbers.Publish(w.Context(), b, n))
	}
}

func (w *world) parked(b *bus.Bus, group string) []bus.ParkedEvent {
	w.Helper()
	parked, err := b.Parked(w.Context(), group)
	require.NoError(w, err)
	return parked
}

func (w *world) await(done <-chan struct{}) {
	w.Helper()
	receive(w, done)
}

func receive[T any](w *world, c <-chan T) (value T) {
	w.Helper()
	select {
	case value = <-c:
	case <-time.After(w.patience()):
		w.Fatal("nothing arrived")
	}
	return value
}

// inbox collects what handlers see.
type inbox[T any] struct {
	w *world
	c chan T
}

func newInbox[T any](w *world) inbox[T] { return inbox[T]{w, make(chan T, 1<<14)} }

func (i inbox[T]) put(_ context.Context, value T) error {
	i.c <- value
	return nil
}

func (i inbox[T]) next() T {
	i.w.Helper()
	return receive(i.w, i.c)
}

func (i inbox[T]) take(n int) (values []T) {
	i.w.Helper()
	for range n {
		values = append(values, i.next())
	}
	return values
}

// gate is a handler that holds each event until it is opened.
type gate struct {
	inbox[int]
	opened chan struct{}
}

func newGate(w *world) gate { return gate{newInbox[int](w), make(chan struct{})} }

func (g gate) open() { close(g.opened) }

func (g gate) hold(ctx context.Context, n int) error {
	g.c <- n
	select {
	case <-g.opened:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// span returns first to last.
func span(first, last int) (values []int) {
	for n := first; n <= last; n++ {
		values = append(values, n)
	}
	return values
}

func eventOf(ctx context.Context) bus.Event {
	e, _ := bus.EventFrom(ctx)
	return e
}

func ignore[T any](context.Context, T) error { return nil }

// eventually polls, for what has no other sign.
func (w *world) eventually(what string, holds func() bool) {
	w.Helper()
	for start, pause := time.Now(), time.Millisecond; !holds(); pause = min(2*pause, w.patience()/300) {
		require.Less(w, time.Since(start), w.patience(), "still waiting for %s", what)
		time.Sleep(pause)
	}
}

func (w *world) groups(b *bus.Bus) []bus.GroupInfo {
	w.Helper()
	groups, err := b.Groups(w.Context())
	require.NoError(w, err)
	return groups
}

// logged takes the lines that have the text from the log so far.
func (w *world) logged(text string) (lines []string) {
	for _, line := range w.logs.take(len(w.logs.c)) {
		if strings.Contains(line, text) {
			lines = append(lines, line)
		}
	}
	return lines
}

func twice(_ context.Context, n int) (int, error) { return 2 * n, nil }
