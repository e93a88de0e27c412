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

func init() { children["fill"] = fillTheDisk }

// fillTheDisk publishes until its files may grow no more, and then again with room.
func fillTheDisk(dir string) {
	signal.Ignore(syscall.SIGXFSZ)
	var limit syscall.Rlimit
	must(0, syscall.Getrlimit(syscall.RLIMIT_FSIZE, &limit))
	must(0, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: 1 << 20, Max: limit.Max}))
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
	must(0, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &limit))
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
