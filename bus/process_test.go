package bus_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/boltstore"
	"github.com/warren/warren/bus"
	"github.com/warren/warren/bus/rabbitmq"
	"github.com/warren/warren/warrentest"
)

// These make the test binary a child of one of its own tests.
const (
	childVariable  = "WARREN_BUS_TEST_CHILD"
	memberVariable = "WARREN_BUS_TEST_MEMBER_URL"
	crashVariable  = "WARREN_BUS_TEST_CRASH_AT" // a URL or a store's directory
)

// runSelf returns the output of the test binary, whether or not it fails.
func runSelf(t *testing.T, args ...string) string {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	child := exec.CommandContext(ctx, os.Args[0], args...)
	child.Env = append(os.Environ(), childVariable+"=1")
	output, _ := child.CombinedOutput()
	return string(output[:min(len(output), 2000)])
}

func onlyAsChild(t *testing.T) {
	if os.Getenv(childVariable) == "" {
		t.Skip("another test runs this, in a process of its own")
	}
}

const memberWorkers, memberQuota = 4, 20

// runMember handles its quota of events, and then holds one in each worker until
// it is killed, or its parent goes.
func runMember(url string) {
	b, err := bus.Open(&bus.Options{Transport: rabbitmq.New(url, nil)})
	if err != nil {
		log.Fatal(err)
	}
	quota := make(chan struct{}, memberQuota)
	_, err = numbers.Subscribe(b, "shared", func(_ context.Context, n int) error {
		select {
		case quota <- struct{}{}:
			fmt.Println("handled", n)
			return nil
		default:
			fmt.Println("holding", n)
			select {}
		}
	}, &bus.SubscribeOptions{Workers: memberWorkers})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("ready", 0)
	_, _ = io.Copy(io.Discard, os.Stdin)
}

func TestNoEventIsLostWhenOneOfTwoProcessesIsKilled(t *testing.T) {
	t.Run("amqp", func(t *testing.T) { killOneOfTwo(t, warrentest.New(t).URL()) })
	t.Run("rabbitmq", func(t *testing.T) { killOneOfTwo(t, rabbitMQ(t)) })
}

func killOneOfTwo(t *testing.T, url string) {
	w := overTCP(t, url)
	child := exec.CommandContext(w.within(w.patience()), os.Args[0])
	child.Env, child.Stderr = append(os.Environ(), memberVariable+"="+url), os.Stderr
	_, err := child.StdinPipe()
	require.NoError(t, err)
	stdout, err := child.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, child.Start())
	reports := bufio.NewReader(stdout)
	report := func() (what string, n int) {
		_, err := fmt.Fscanln(reports, &what, &n)
		require.NoError(t, err)
		return what, n
	}
	report()

	b := w.open()
	got, _ := w.listen(b, "shared")
	w.publish(b, span(1, 200)...)
	handled := map[int]bool{}
	for range memberQuota + memberWorkers {
		if what, n := report(); what == "handled" {
			handled[n] = true
		}
	}
	require.Len(t, handled, memberQuota)
	require.NoError(t, child.Process.Kill())
	require.Error(t, child.Wait())

	w.publish(b, span(201, 250)...)
	for len(handled) < 250 {
		handled[got.next()] = true
	}
	assert.Equal(t, span(1, 250), slices.Sorted(maps.Keys(handled)))
}

// openAt returns a bus on RabbitMQ or on a store, and a function that closes both.
func openAt(place string) (*bus.Bus, func()) {
	transport, closeBroker := rabbitmq.New(place, nil), func() error { return nil }
	if !strings.HasPrefix(place, "amqp:") {
		store, err := boltstore.Open(place)
		check(err)
		broker, err := warren.Open(&warren.Options{Store: store})
		check(err)
		transport, closeBroker = bus.Embedded(broker), broker.Close
	}
	b, err := bus.Open(&bus.Options{Transport: transport, History: retaining.History})
	check(err)
	return b, func() {
		_, err := b.Shutdown(context.Background())
		check(err)
		check(closeBroker())
	}
}

// catchUpVariable has runUntilKilled take its events from the history, in batches.
const catchUpVariable = "WARREN_BUS_TEST_CATCH_UP"

// runUntilKilled has a handler that dies of the number 2, and is slow on others,
// so that they are running when it does. It returns when all are dealt with.
func runUntilKilled(place string) {
	b, closeAll := openAt(place)
	handle := func(ctx context.Context, n int) error {
		if n == 2 {
			fmt.Print(eventOf(ctx).Attempt, " ")
			time.Sleep(5 * time.Millisecond)
			os.Exit(137)
		}
		time.Sleep(30 * time.Millisecond)
		return nil
	}
	handler, options := numbers.Handler(handle), bus.SubscribeOptions{Workers: 3}
	if os.Getenv(catchUpVariable) == "true" {
		options = fromBeginning
		handler = numbers.BatchHandler(5, time.Second, func(ctx context.Context, batch []int) error {
			for _, n := range batch {
				check(handle(ctx, n))
			}
			return nil
		})
	}
	_, err := b.Subscribe("g", &options, handler)
	check(err)
	for {
		groups, err := b.Groups(context.Background())
		check(err)
		if groups[0].Waiting == 0 && groups[0].Parked > 0 {
			closeAll()
			return
		}
		time.Sleep(20 * time.Millisecond)
	}
}

func TestAnEventThatKillsTheProcessIsParkedAndItsNeighboursAreNot(t *testing.T) {
	t.Run("live", func(t *testing.T) { killUntilParked(t, false) })
	t.Run("in a batch from the history", func(t *testing.T) { killUntilParked(t, true) })
}

func killUntilParked(t *testing.T, catchUp bool) {
	t.Parallel()
	for name, place := range map[string]func(*testing.T) string{
		"store": (*testing.T).TempDir, "amqp": func(t *testing.T) string { return warrentest.New(t).URL() }, "rabbitmq": rabbitMQ,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			place := place(t)
			b, closeAll := openAt(place)
			if !catchUp {
				require.NoError(t, b.DeclareGroup(t.Context(), "g", string(numbers)))
			}
			for _, n := range span(1, 5) {
				require.NoError(t, numbers.Publish(t.Context(), b, n))
			}
			closeAll()

			ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
			defer cancel()
			var attempts strings.Builder
			for starts := 0; ; starts++ {
				require.Less(t, starts, 8, "attempts: %s", &attempts)
				child := exec.CommandContext(ctx, os.Args[0])
				child.Env, child.Stdout = append(os.Environ(), crashVariable+"="+place, fmt.Sprint(catchUpVariable, "=", catchUp)), &attempts
				if child.Run() == nil {
					break
				}
			}
			assert.True(t, strings.HasSuffix(attempts.String(), "1 3 4 5 "), &attempts)

			b, closeAll = openAt(place)
			defer closeAll()
			parked, err := b.Parked(t.Context(), "g")
			require.NoError(t, err)
			require.Equal(t, []string{"2"}, bodies(parked))
			assert.Contains(t, parked[0].Error, "died 5 times")
		})
	}
}
