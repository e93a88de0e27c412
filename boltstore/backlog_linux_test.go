//go:build !race

package boltstore_test

import (
	"context"
	"encoding/binary"
	"flag"
	"fmt"
	"os"
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/boltstore"
)

var backlogMiB = flag.Int("backlog", 48, "how many MiB of bodies pass through a broker that is limited to 64")

const (
	backlogBody  = 128
	backlogCount = "WARREN_TEST_MESSAGES"
)

func init() { children["fill backlog"], children["drain backlog"] = fillBacklog, drainBacklog }

func openBacklog(dir string) (*warren.Broker, *warren.Queue) {
	b := must(warren.Open(&warren.Options{Store: must(boltstore.Open(dir)), MemoryLimit: 64 << 20}))
	return b, must(b.DeclareQueue("q", durable))
}

// printPeakMiB prints the most that this process has had resident.
func printPeakMiB() {
	kB := regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(must(os.ReadFile("/proc/self/status")))[1]
	fmt.Println(number(string(kB)) >> 10)
}

func fillBacklog(dir string) {
	_, q := openBacklog(dir)
	batch := make([]warren.Message, 4096)
	for i := range batch {
		batch[i] = warren.Message{Body: make([]byte, backlogBody), DeliveryMode: warren.Persistent}
	}
	for n := 0; n < number(os.Getenv(backlogCount)); n += len(batch) {
		for i := range batch {
			binary.BigEndian.PutUint64(batch[i].Body, uint64(n+i))
		}
		must(q.PublishBatch(context.Background(), batch))
	}
	printPeakMiB()
	time.Sleep(time.Minute) // until it is killed
}

func drainBacklog(dir string) {
	b, q := openBacklog(dir)
	printPeakMiB()
	c := must(q.Consume(context.Background(), nil))
	for n := range uint64(number(os.Getenv(backlogCount))) {
		d := <-c.Deliveries()
		if got := binary.BigEndian.Uint64(d.Body()); got != n {
			panic(fmt.Sprintf("message %d came in place of %d", got, n))
		}
		must(0, d.Ack())
	}
	printPeakMiB()
	must(0, b.Close())
}

func TestABacklogLargerThanMemoryOutlivesAKill(t *testing.T) {
	dir := t.TempDir()
	t.Setenv(backlogCount, fmt.Sprint(*backlogMiB<<20/backlogBody))
	child, lines := startChild(t, "fill backlog", dir)
	peak := func(when string) int {
		require.True(t, lines.Scan(), when)
		t.Logf("%s: at most %s MiB resident", when, lines.Text())
		return number(lines.Text())
	}
	assert.Less(t, peak("filled"), 300)
	require.NoError(t, child.Process.Kill())
	require.Error(t, child.Wait())

	child, lines = startChild(t, "drain backlog", dir)
	assert.Less(t, peak("opened"), 64)
	assert.Less(t, peak("drained"), 300)
	require.NoError(t, child.Wait())
	assert.Zero(t, sizeOfLog(dir))
}
