package boltstore_test

import (
	"fmt"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/boltstore"
)

// sharedDisk is one that another program can fill. A checkpoint needs a free page on
// it, and takes none for good.
type sharedDisk struct {
	dir      string
	capacity atomic.Int64
}

func newSharedDisk(t *testing.T) *sharedDisk {
	d := &sharedDisk{dir: t.TempDir()}
	d.capacity.Store(math.MaxInt64)
	return d
}

func (d *sharedDisk) used() (bytes int64) {
	for _, path := range append(logsIn(d.dir), filepath.Join(d.dir, "reserve")) {
		if info, err := os.Stat(path); err == nil {
			bytes += info.Size()
		}
	}
	return bytes
}

func (d *sharedDisk) fill() { d.capacity.Store(d.used()) }

func (d *sharedDisk) open() *warren.Broker { return must(openOn(d.dir, d.disk())) }

func (d *sharedDisk) disk() boltstore.Disk {
	return boltstore.Disk{FileSize: smallFiles.FileSize, Synced: func(string, int64) {}, Before: func(change string) error {
		if free := d.capacity.Load() - d.used(); change == "sync" && free < 0 || change == "checkpoint" && free < 4096 {
			return syscall.ENOSPC
		}
		return nil
	}}
}

// interleave gives the queues a and b that many messages each, which share every file.
func interleave(t *testing.T, b *warren.Broker, count int) {
	const turn = 250
	for from := 0; from < count; from += turn {
		for _, name := range []string{"a", "b"} {
			must(b.DeclareQueue(name, durable))
			publishAll(t, b, name, turn, func(i int) string { return fmt.Sprint(from + i) })
		}
	}
}

// ackSlowly lets the store write between the acks.
func ackSlowly(t *testing.T, b *warren.Broker, queue string, count int) {
	q := must(b.Queue(queue))
	for i := 1; i <= count; i++ {
		require.NoError(t, must(q.Next(t.Context())).Ack())
		if i%500 == 0 || i == count {
			time.Sleep(time.Second)
		}
	}
}

// The acks of the first queue free no file, and would fill the reserve several times over.
func TestAcksEmptyADiskThatAnotherProgramHasFilled(t *testing.T) {
	const count = 3000
	for _, when := range []string{"while the broker runs", "while it is stopped"} {
		t.Run(when, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				disk := newSharedDisk(t)
				b := disk.open()
				interleave(t, b, count)
				synctest.Wait()
				if when == "while it is stopped" {
					require.NoError(t, b.Close())
					disk.fill()
					b = disk.open()
				} else {
					disk.fill()
				}
				ackSlowly(t, b, "a", count)
				ackSlowly(t, b, "b", count)
				assert.Less(t, disk.used(), disk.capacity.Load()/4)
				assert.FileExists(t, filepath.Join(disk.dir, "reserve"), "for the next time")
				assert.NoError(t, must(b.Queue("a")).Publish(t.Context(), persistent("new")))
				assert.NoError(t, b.Close())

				b = open(t, disk.dir)
				assert.Equal(t, []string{"new"}, bodies(b, "a"))
				assert.Zero(t, must(b.Queue("b")).Stats().Ready)
			})
		})
	}
}

func TestTheReserveIsNotLeftToAProgramThatGoesOnFillingTheDisk(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const count = 1000
		disk := newSharedDisk(t)
		b := disk.open()
		interleave(t, b, count)
		synctest.Wait()
		disk.fill()
		require.NoError(t, b.Close())

		disk.fill()
		b = disk.open()
		for _, name := range []string{"a", "b"} {
			ackSlowly(t, b, name, count/2)
			disk.fill()
		}
		require.NoError(t, b.Close())
		assert.Len(t, numbers(open(t, disk.dir), "b"), count/2)
	})
}

func TestAStoreOnAFullDiskCanBeBackedUpToAnother(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk, backup := newSharedDisk(t), t.TempDir()
		b := disk.open()
		defer b.Close()
		require.NoError(t, must(b.DeclareQueue("q", durable)).Publish(t.Context(), persistent("kept")))
		synctest.Wait()
		disk.fill()
		require.NoError(t, b.Backup(backup))
		assert.Equal(t, []string{"kept"}, bodies(open(t, backup), "q"))
	})
}

// While publishers are blocked and the queues are empty, no write leads to another try.
func TestTheDiskAlarmEndsThoughFilesCouldNotBeRemovedAtFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		files, disk, failing := newSharedDisk(t), smallFiles, new(atomic.Bool)
		disk.Free = func() int64 { return files.capacity.Load() - files.used() }
		disk.Before = func(change string) error {
			if change == "remove" && failing.Load() {
				return errInjected
			}
			return nil
		}
		b := must(warren.Open(&warren.Options{Store: must(disk.Open(files.dir)), DiskFreeLimit: 50_000, Logger: slog.New(slog.DiscardHandler)}))
		defer b.Close()
		q := must(b.DeclareQueue("q", durable))
		publishRange(t, q, 0, 250)
		files.capacity.Store(files.used() + 25_000)
		failing.Store(true)
		must(q.Purge())
		time.Sleep(time.Minute)
		require.True(t, b.Totals().LowOnDisk)

		failing.Store(false)
		assert.NoError(t, q.Publish(t.Context(), persistent("new")))
	})
}

func TestAMigrationThatFailsGivesItsSpaceBack(t *testing.T) {
	for _, failing := range []string{"write", "checkpoint"} {
		dir := copyOf(t, "testdata/version1")
		_, err := boltstore.Disk{FileSize: tinyFile, Before: func(change string) error {
			if change == failing {
				return syscall.ENOSPC
			}
			return nil
		}}.Open(dir)
		require.ErrorIs(t, err, syscall.ENOSPC)
		assert.Equal(t, []string{fileIn(dir)}, must(filepath.Glob(filepath.Join(dir, "*"))))
		synctest.Test(t, func(t *testing.T) { checkSample(t, dir) })
	}
}

func TestAMigrationWithNoRoomToSortTheMessagesSaysThatItCannotWrite(t *testing.T) {
	disk := &sharedDisk{dir: copyOf(t, "testdata/version1")}
	disk.capacity.Store(math.MaxInt64)
	store := must(disk.disk().Open(disk.dir))
	disk.fill()
	_, err := warren.Open(&warren.Options{Store: store})
	assert.ErrorIs(t, err, warren.ErrStore)
	assert.ErrorIs(t, err, syscall.ENOSPC)
	assert.ErrorContains(t, err, "cannot be written")
	synctest.Test(t, func(t *testing.T) { checkSample(t, disk.dir) })
}

func TestAcksOnAFullDiskOutlastACrash(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const count = 3000
		disk := newSharedDisk(t)
		b := disk.open()
		defer b.Close()
		interleave(t, b, count)
		synctest.Wait()
		disk.fill()
		ackSlowly(t, b, "a", count-1)

		crashed := open(t, copyOf(t, disk.dir))
		assert.Equal(t, []int{count - 1}, numbers(crashed, "a"))
		assert.Len(t, numbers(crashed, "b"), count)
	})
}
