package boltstore_test

import (
	"context"
	"errors"
	"fmt"
	"os/signal"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

func init() { children["fill"], children["room"] = fillTheDisk, makeRoom }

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
