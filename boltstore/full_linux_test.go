package boltstore_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

func init() {
	children["fill"], children["room"], children["side by side"] = fillTheDisk, makeRoom, fillSideBySide
	children["descriptors"] = runOutOfDescriptors
}

func limitFiles(size uint64) (lift func()) {
	signal.Ignore(syscall.SIGXFSZ)
	var limit syscall.Rlimit
	must(0, syscall.Getrlimit(syscall.RLIMIT_FSIZE, &limit))
	must(0, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: size, Max: limit.Max}))
	return func() { must(0, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &limit)) }
}

// fillTheDisk publishes until its files may grow no more, and then again with room.
func fillTheDisk(dir string) {
	lift := limitFiles(1 << 20)
	q := must(must(tryOpen(dir)).DeclareQueue("q", durable))
	n := 0
	publish := func() error {
		n++
		err := q.Publish(context.Background(), persistent(fmt.Sprintf("%020000d", n)))
		fmt.Println(n, err == nil, errors.Is(err, warren.ErrStore))
		return err
	}
	for publish() == nil {
	}
	_ = publish()
	lift()
	_ = publish()
}

func TestAFullDiskFailsPublishesUntilThereIsRoom(t *testing.T) {
	dir := t.TempDir()
	child, lines := startChild(t, "fill", dir)
	var confirmed, failed []int
	for lines.Scan() {
		var n int
		var ok, storeFailed bool
		must(fmt.Sscan(lines.Text(), &n, &ok, &storeFailed))
		if require.NotEqual(t, ok, storeFailed); ok {
			confirmed = append(confirmed, n)
		} else {
			failed = append(failed, n)
		}
	}
	require.NoError(t, child.Wait())
	require.Len(t, failed, 2)
	require.Contains(t, confirmed, failed[1]+1)
	assert.EqualValues(t, 2<<20, must(os.Stat(filepath.Join(dir, "reserve"))).Size(), "the reserve is whole once there is room")

	stored := numbers(open(t, dir), "q")
	assert.Subset(t, stored, confirmed)
	assert.IsIncreasing(t, stored)
	assert.NotContains(t, stored, failed[1])
}

// makeRoom fills the disk with a message that nobody takes, and then acks others.
func makeRoom(dir string) {
	limitFiles(4 << 20)
	b, ctx := must(tryOpen(dir)), context.Background()
	q, unread := must(b.DeclareQueue("q", durable)), must(b.DeclareQueue("unread", durable))
	for range 70 {
		must(0, q.Publish(ctx, persistent(fmt.Sprintf("%020000d", 1))))
	}
	for unread.Publish(ctx, persistent(fmt.Sprintf("%0200000d", 1))) == nil {
	}
	for d, ok, _ := q.Get(); ok; d, ok, _ = q.Get() {
		must(0, d.Ack())
	}
	must(0, q.Publish(ctx, persistent("2")))
	must(0, b.Close())
}

func TestAcksMakeRoomOnAFullDisk(t *testing.T) {
	dir := t.TempDir()
	child, _ := startChild(t, "room", dir)
	require.NoError(t, child.Wait())
	assert.Equal(t, []int{2}, numbers(open(t, dir), "q"))
}

// fillSideBySide fills the disk with two queues whose messages share every page,
// and then empties them in the way that the directory's name says.
func fillSideBySide(dir string) {
	limitFiles(2 << 20)
	b, ctx, how := must(tryOpen(dir)), context.Background(), filepath.Base(dir)
	queues := []*warren.Queue{must(b.DeclareQueue("a", durable)), must(b.DeclareQueue("b", durable))}
	m, perCommit := persistent("small"), 500
	if how == "large" {
		m, perCommit = persistent(strings.Repeat("x", 200_000)), 2
	}
	ch := must(must(b.Connect(nil)).Channel(nil))
	must(0, ch.Transact())
	for err := error(nil); err == nil; err = ch.Commit(ctx) {
		for i := range perCommit {
			must(ch.Publish(ctx, "", queues[i%2].Name(), m))
		}
	}
	if how == "one queue" {
		queues = queues[:1]
	}
	for _, q := range queues {
		if how == "purge" {
			_, _ = q.Purge() // the first may be unconfirmed, for the other queue's unwritten messages
		}
		for d, ok, _ := q.Get(); ok; d, ok, _ = q.Get() {
			must(0, d.Ack())
		}
	}
	for range 2 { // the first may join a write that began before the last ack
		if queues[0].Publish(ctx, persistent("1")) == nil {
			break
		}
	}
	must(0, b.Close())
}

func TestAFullDiskRecoversWhenQueuesFilledItSideBySide(t *testing.T) {
	for _, how := range []string{"ack", "purge", "large", "one queue"} {
		t.Run(how, func(t *testing.T) {
			t.Parallel()
			dir := filepath.Join(t.TempDir(), how)
			child, _ := startChild(t, "side by side", dir)
			require.NoError(t, child.Wait())
			b := open(t, dir)
			assert.Equal(t, []string{"1"}, slices.Compact(bodies(b, "a")))
			assert.Equal(t, how == "one queue", len(bodies(b, "b")) > 0)
		})
	}
}

// runOutOfDescriptors acks enough for the store to want a new file, which it cannot open.
func runOutOfDescriptors(dir string) {
	b, ctx := must(tryOpen(dir)), context.Background()
	q := must(b.DeclareQueue("q", durable))
	must(0, q.Publish(ctx, persistent(strings.Repeat("x", 5<<20))))
	must(0, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{}))
	must(0, must(q.Next(ctx)).Ack())
	must(b.DeclareQueue("waits for the ack to be written", durable))
	must(0, q.Publish(ctx, persistent("1")))
	must(0, b.Close())
}

func TestAProcessThatCanOpenNoFileKeepsItsReserveAndGoesOnPublishing(t *testing.T) {
	dir := t.TempDir()
	child, _ := startChild(t, "descriptors", dir)
	require.NoError(t, child.Wait())
	assert.FileExists(t, filepath.Join(dir, "reserve"))
	assert.Equal(t, []int{1}, numbers(open(t, dir), "q"))
}
