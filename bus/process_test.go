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
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren/bus"
	"github.com/warren/warren/bus/rabbitmq"
	"github.com/warren/warren/warrentest"
)

// These make the test binary a child of one of its own tests.
const (
	childVariable  = "WARREN_BUS_TEST_CHILD"
	memberVariable = "WARREN_BUS_TEST_MEMBER_URL"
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
