package boltstore_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

func sizeOfLog(dir string) (size int) {
	for _, path := range logsIn(dir) {
		size += int(must(os.Stat(path)).Size())
	}
	return size
}

func publishRange(t *testing.T, q *warren.Queue, from, to int) {
	var batch []warren.Message
	for n := from; n < to; n++ {
		batch = append(batch, persistent(fmt.Sprintf("%0500d", n)))
	}
	must(q.PublishBatch(t.Context(), batch))
}

func TestSpaceGoesBackThoughAFewMessagesStay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		b := must(openOn(dir, smallFiles))
		q, expiring := must(b.DeclareQueue("q", durable)), must(b.DeclareQueue("expiring", &warren.QueueOptions{Durable: true, MessageTTL: time.Hour}))
		const count = 4000
		for n := 0; n < count; n += 100 {
			publishRange(t, q, n, n+100)
			publishRange(t, expiring, n, n+20)
		}
		require.Greater(t, sizeOfLog(dir), count*500)
		var stragglers []int
		for n := range count {
			d := must(q.Next(t.Context()))
			require.Equal(t, n, number(d.BodyString()))
			if n%100 == 0 {
				stragglers = append(stragglers, n)
			} else {
				require.NoError(t, d.Ack())
			}
		}
		time.Sleep(2 * time.Hour)
		assert.Less(t, sizeOfLog(dir), 4*int(smallFiles.FileSize))
		assert.Equal(t, stragglers, numbers(open(t, copyOf(t, dir)), "q"))

		require.NoError(t, b.Close())
		b = must(openOn(dir, smallFiles))
		must(must(b.Queue("q")).Purge())
		require.NoError(t, b.Close())
		assert.Zero(t, sizeOfLog(dir))
	})
}

func TestAPurgeLeavesWhatIsUnacked(t *testing.T) {
	dir := t.TempDir()
	b := must(openOn(dir, smallFiles))
	q := must(b.DeclareQueue("q", durable))
	publishRange(t, q, 0, 2000)
	for range 3 {
		must(q.Next(t.Context()))
	}
	require.Equal(t, 1997, must(q.Purge()))
	publishRange(t, q, 2000, 2001)
	require.NoError(t, b.Close())
	assert.Equal(t, []int{0, 1, 2, 2000}, numbers(open(t, dir), "q"))
}

func TestAFannedOutBodyIsWrittenOnceAndThousandsOfQueuesOpenNoFiles(t *testing.T) {
	dir, body := t.TempDir(), strings.Repeat("x", 100_000)
	b := open(t, dir)
	x, before := must(b.Exchange("amq.fanout")), len(must(filepath.Glob("/proc/self/fd/*")))
	var declarers sync.WaitGroup
	const queues = 2000
	for i := range queues {
		declarers.Go(func() { must(must(b.DeclareQueue(strconv.Itoa(i), durable)).Bind(x, "", nil)) })
	}
	declarers.Wait()
	require.NoError(t, x.Publish(t.Context(), "", persistent(body)))
	assert.Less(t, sizeOfLog(dir), queues*len(body)/20)
	require.NoError(t, b.Close())

	b = open(t, dir)
	for i := range queues {
		require.Equal(t, []string{body}, bodies(b, strconv.Itoa(i)))
	}
	assert.Less(t, len(must(filepath.Glob("/proc/self/fd/*"))), before+5)
}

func TestABackupOfARunningBrokerHasAllThatWasConfirmed(t *testing.T) {
	b := must(openOn(t.TempDir(), smallFiles))
	defer b.Close()
	kept, busy := must(b.DeclareQueue("kept", durable)), must(b.DeclareQueue("busy", durable))
	stop := make(chan struct{})
	var churn sync.WaitGroup
	churn.Go(func() {
		for {
			select {
			case <-stop:
				return
			default:
				publishRange(t, busy, 0, 200)
				must(busy.Purge())
			}
		}
	})
	defer churn.Wait()
	defer close(stop)
	for round := 1; round <= 5; round++ {
		publishRange(t, kept, 200*(round-1), 200*round)
		dir := filepath.Join(t.TempDir(), "new")
		require.NoError(t, b.Backup(dir))
		assert.ErrorContains(t, b.Backup(dir), "is not empty")
		restored := numbers(open(t, dir), "kept")
		assert.Len(t, restored, 200*round)
		assert.IsIncreasing(t, restored)
	}
}
