package bus_test

import (
	"errors"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren/bus"
)

// .ci/bus-cluster provides the nodes.
func TestARollingRestartOfThreeNodes(t *testing.T) {
	script, nodes := os.Getenv("WARREN_CLUSTER_SCRIPT"), strings.Fields(os.Getenv("WARREN_CLUSTER_NODES"))
	if script == "" {
		t.Skip("WARREN_CLUSTER_SCRIPT is not set")
	}
	// The first node that answers gets all connections, and so the queues' leaders.
	w := newAMQPWorld(t, false, "amqp://guest:guest@cluster/", func(network, _ string) (socket net.Conn, err error) {
		for _, node := range nodes {
			socket, failure := net.DialTimeout(network, node, time.Second)
			if failure == nil {
				return socket, nil
			}
			err = errors.Join(err, failure)
		}
		return nil, err
	}, nil)
	defer func() {
		if t.Failed() {
			t.Log(strings.Join(w.logged("level=WARN msg=\"bus: c"), ""))
		}
	}()

	random, l, publisher, consumer := rand.New(rand.NewPCG(1, 0)), newLedger(w), w.open(), w.open()
	l.subscribe(consumer, true, "single", "keyed", "exclusive", "unordered", "batches")
	w.serve(consumer, 0, twice)
	private, _ := w.listen(consumer, "")
	const later = bus.Topic[int]("later")
	delayed := newInbox[int](w)
	w.subscribe(consumer, "later", nil, later.Handler(delayed.put))
	publish := func() {
		l.publish(publisher, []bus.Topic[payment]{charged, reminded}[random.IntN(2)], random)
		time.Sleep(50 * time.Millisecond)
	}
	// publishThrough publishes for as long as the script takes over a node.
	publishThrough := func(command string, node int) {
		done := make(chan error, 1)
		go func() {
			output, err := exec.Command(script, command, strconv.Itoa(node)).CombinedOutput()
			if err != nil {
				err = errors.Join(err, errors.New(string(output)))
			}
			done <- err
		}()
		for len(done) == 0 {
			publish()
		}
		require.NoError(t, <-done)
	}

	for node := range nodes {
		for n := range 20 { // they fall due while the node stops, and while it is down
			require.NoError(t, later.PublishWith(t.Context(), publisher, 20*node+n, &bus.PublishOptions{Delay: time.Duration(n+1) * 300 * time.Millisecond}))
		}
		publishThrough("stop", node)
		for seen := map[int]bool{}; len(seen) < 20; {
			if n := delayed.next(); n/20 == node {
				seen[n] = true
			}
		}
		l.verify(publisher)
		w.eventually("a call", func() bool { return <-w.call(w.within(3*time.Second), publisher, node) == nil })
		w.eventually("the private subscriber", func() bool {
			_ = numbers.Publish(t.Context(), publisher, node) // refused while its queue is on the stopped node
			return len(private.c) > 0 && private.next() == node
		})
		publishThrough("start", node)
	}
	l.verify(publisher)
	assert.Len(t, w.groups(publisher), 6)
	t.Logf("%d events in each of 5 groups, and 60 delayed ones", len(l.accepted))
}
