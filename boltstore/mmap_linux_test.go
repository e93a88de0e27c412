//go:build !race

package boltstore_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/boltstore"
)

func init() { children["map"] = failToMap }

// limitAddressSpace leaves the process room for its heap to grow, but not for
// another GiB.
func limitAddressSpace() (lift func()) {
	var pages uint64
	must(fmt.Sscan(string(must(os.ReadFile("/proc/self/statm"))), &pages))
	var limit syscall.Rlimit
	must(0, syscall.Getrlimit(syscall.RLIMIT_AS, &limit))
	must(0, syscall.Setrlimit(syscall.RLIMIT_AS, &syscall.Rlimit{Cur: pages*uint64(os.Getpagesize()) + 512<<20, Max: limit.Max}))
	return func() { must(0, syscall.Setrlimit(syscall.RLIMIT_AS, &limit)) }
}

// failToMap pads the file with a hole, so that the next mapping of it is too large.
func failToMap(dir string) {
	b, ctx := must(tryOpen(dir)), context.Background()
	q := must(b.DeclareQueue("q", durable))
	must(0, os.Truncate(fileIn(dir), 1<<30))
	lift := limitAddressSpace()
	must(b.DeclareVirtualHost("/", &warren.VirtualHostOptions{Description: strings.Repeat("x", 1<<20)}))
	for range 2 { // a backup begins with a checkpoint, which needs a larger mapping
		fmt.Println("checkpoint fails:", errors.Is(b.Backup(dir+"/backup"), warren.ErrStore))
	}
	fmt.Println("no write without the lock:", errors.Is(q.Publish(ctx, persistent("in doubt")), warren.ErrStore))
	lift()
	_ = q.Publish(ctx, persistent("")) // it may join a write that has already failed
	must(0, q.Publish(ctx, persistent("later")))
	must(0, b.Backup(dir+"/backup"))
	must(0, b.Close())

	limitAddressSpace()
	_, err := boltstore.Open(dir)
	fmt.Println("open:", errors.Is(err, syscall.ENOMEM), errors.Is(err, boltstore.ErrDamaged))
}

func TestAFailedMappingIsNeitherDamageNorPermanent(t *testing.T) {
	dir := t.TempDir()
	child, lines := startChild(t, "map", dir)
	var said []string
	for lines.Scan() {
		said = append(said, lines.Text())
	}
	require.NoError(t, child.Wait())
	assert.Equal(t, []string{"checkpoint fails: true", "checkpoint fails: true", "no write without the lock: true", "open: true false"}, said)
	assert.Subset(t, bodies(open(t, dir), "q"), []string{"in doubt", "later"})
}
