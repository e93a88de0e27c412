package boltstore_test

import (
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/boltstore"
)

// smallFiles makes a short test roll, checkpoint, copy forward and remove.
var smallFiles = boltstore.Disk{FileSize: 64 << 10}

var errInjected = errors.New("injected")

// openOn also sets a memory limit at which the broker pages.
func openOn(dir string, disk boltstore.Disk) (*warren.Broker, error) {
	store, err := disk.Open(dir)
	if err != nil {
		return nil, err
	}
	return warren.Open(&warren.Options{Store: store, MemoryLimit: 256 << 10, Logger: slog.New(slog.DiscardHandler)})
}

func logsIn(dir string) []string { return must(filepath.Glob(filepath.Join(dir, "*.log"))) }

// ledger has the messages that are confirmed, and not yet about to be acked.
type ledger struct {
	mu   sync.Mutex
	owed []int
}

func (l *ledger) change(f func([]int) []int) []int {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.owed = f(l.owed)
	return slices.Clone(l.owed)
}

func (l *ledger) now() []int { return l.change(slices.Clone) }

// work keeps every fourth message as a dead letter, and acks the others. It carries on
// whatever fails.
func (l *ledger) work(t *testing.T, b *warren.Broker) {
	_, _ = b.DeclareQueue("kept", durable)
	_, _ = b.DeclareQueue("work", &warren.QueueOptions{Durable: true, DeadLetterRoutingKey: "kept", Args: warren.Table{"x-dead-letter-exchange": ""}})
	q := must(b.Queue("work"))
	for n := range 20 {
		if q.Publish(t.Context(), persistent(fmt.Sprintf("%01000d", n))) == nil {
			l.change(func(owed []int) []int { return append(owed, n) })
		}
		synctest.Wait()
		switch d, ok, _ := q.Get(); {
		case ok && n%4 == 0:
			require.NoError(t, d.Reject())
		case ok:
			l.change(func(owed []int) []int { return slices.DeleteFunc(owed, func(other int) bool { return other == n }) })
			require.NoError(t, d.Ack())
		}
	}
	_ = b.Close()
}

func requireKept(t *testing.T, dir string, owed []int, when string) {
	b, err := tryOpen(dir)
	require.NoError(t, err, when)
	if len(owed) > 0 {
		require.Subset(t, slices.Concat(numbers(b, "work"), numbers(b, "kept")), owed, when)
	}
	require.NoError(t, b.Close(), when)
}

const tinyFile = 3000

func TestAnErrorAtAnyChangeToTheDiskLosesNothingConfirmed(t *testing.T) {
	for _, inARow := range []int{1, 4} {
		t.Run(fmt.Sprint(inARow), func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				failed := map[string]bool{}
				for first, changes := 0, 1; first < changes; first++ {
					dir, l := t.TempDir(), new(ledger)
					changes = 0
					l.work(t, must(openOn(dir, boltstore.Disk{FileSize: tinyFile, Synced: func(string, int64) {}, Before: func(change string) error {
						changes++
						if changes <= first || changes > first+inARow {
							return nil
						}
						failed[change] = true
						return errInjected
					}})))
					requireKept(t, dir, l.now(), fmt.Sprint("from change ", first))
				}
				assert.Subset(t, failed, map[string]bool{"open": true, "write": true, "sync": true, "sync directory": true, "checkpoint": true, "remove": true})
			})
		})
	}
}

// Before each change, the test takes what a loss of power could leave: what was not
// synced is missing, cut short, or zeros.
func TestALossOfPowerAtAnyMomentLosesNothingConfirmed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir, l, synced, random := t.TempDir(), new(ledger), map[string]int64{}, rand.New(rand.NewPCG(5, 6))
		owedIn := map[string][]int{}
		powerCut := func(string) error {
			image := t.TempDir()
			owedIn[image] = l.now()
			must(0, os.WriteFile(fileIn(image), must(os.ReadFile(fileIn(dir))), 0o600))
			for _, path := range logsIn(dir) {
				data, safe := must(os.ReadFile(path)), int(synced[path])
				data = data[:safe+random.IntN(len(data)-safe+1)]
				clear(data[safe+random.IntN(len(data)-safe+1):])
				must(0, os.WriteFile(filepath.Join(image, filepath.Base(path)), data, 0o600))
			}
			return nil
		}
		l.work(t, must(openOn(dir, boltstore.Disk{FileSize: tinyFile, Before: powerCut, Synced: func(path string, size int64) { synced[path] = size }})))
		require.Greater(t, len(owedIn), 60)
		for image, owed := range owedIn {
			requireKept(t, image, owed, image)
		}
	})
}

func TestAMigrationCanBeCutShortAtAnyMoment(t *testing.T) {
	var images []string
	synctest.Test(t, func(t *testing.T) {
		dir, parent := copyOf(t, "testdata/version1"), must(os.MkdirTemp("", "images"))
		images = append(images, parent)
		b := must(openOn(dir, boltstore.Disk{FileSize: tinyFile, Before: func(string) error {
			images = append(images, filepath.Join(parent, fmt.Sprint(len(images))))
			return os.CopyFS(images[len(images)-1], os.DirFS(dir))
		}}))
		require.NoError(t, b.Close())
	})
	defer os.RemoveAll(images[0])
	require.Greater(t, len(images), 10)
	for _, image := range images[1:] {
		synctest.Test(t, func(t *testing.T) { checkSample(t, image) })
	}
}

// crashedWith returns a directory whose log has not been checkpointed, and its one file.
func crashedWith(t *testing.T, bodies ...string) (dir, log string) {
	live := t.TempDir()
	b := open(t, live)
	q := must(b.DeclareQueue("q", durable))
	for _, body := range bodies {
		require.NoError(t, q.Publish(t.Context(), persistent(body)))
	}
	dir = copyOf(t, live)
	return dir, logsIn(dir)[0]
}

func TestOnlyTheLastWriteMayBeTorn(t *testing.T) {
	dir, log := crashedWith(t, "first", "second", "last")
	data := must(os.ReadFile(log))
	lastFrame := len(must(os.ReadFile(second(crashedWith(t, "first", "second")))))
	for at := lastFrame - 80; at < len(data); at++ {
		image, changed := copyOf(t, dir), slices.Clone(data)
		changed[at] ^= 0x10
		path := filepath.Join(image, filepath.Base(log))
		require.NoError(t, os.WriteFile(path, changed, 0o600))
		b, err := tryOpen(image)
		if at < lastFrame {
			require.ErrorIs(t, err, boltstore.ErrDamaged, "byte %d", at)
			require.Equal(t, changed, must(os.ReadFile(path)))
			continue
		}
		require.NoError(t, err, "byte %d", at)
		require.Equal(t, []string{"first", "second"}, bodies(b, "q"))
		require.NoError(t, b.Close())
	}
}

func second(_, s string) string { return s }

func TestAMissingOrShortFileIsDamage(t *testing.T) {
	original, _, _ := filled(t)
	for _, harm := range []func(dir string) error{
		func(dir string) error { return os.Remove(fileIn(dir)) },
		func(dir string) error { return os.Remove(logsIn(dir)[0]) },
		func(dir string) error { return os.Truncate(logsIn(dir)[0], 1000) },
	} {
		dir := copyOf(t, original)
		require.NoError(t, harm(dir))
		before := must(filepath.Glob(dir + "/*"))
		_, err := boltstore.Open(dir)
		assert.ErrorIs(t, err, boltstore.ErrDamaged)
		assert.Equal(t, before, must(filepath.Glob(dir+"/*")))
	}
}

func TestAPurgeOfAQueueWhoseFileIsUnreadableIsWritten(t *testing.T) {
	dir := t.TempDir()
	b := must(openOn(dir, smallFiles))
	q := must(b.DeclareQueue("q", durable))
	publishRange(t, q, 0, 2000)
	require.NoError(t, must(q.Next(t.Context())).Ack())
	first := logsIn(dir)[0]
	require.NoError(t, errors.Join(os.Remove(first), os.Mkdir(first, 0o700))) // so that reading it fails
	must(q.Purge())
	publishRange(t, q, 2000, 2001)
	require.NoError(t, b.Close())
	assert.Equal(t, []int{2000}, numbers(open(t, dir), "q"))
}

func TestADamagedMessageIsReportedWhenItIsReadAndStaysUntilItIsPurged(t *testing.T) {
	dir, _, want := filled(t)
	log := logsIn(dir)[0]
	data := must(os.ReadFile(log))
	data[len(data)/2] ^= 1
	require.NoError(t, os.WriteFile(log, data, 0o600))

	b := must(openOn(dir, smallFiles))
	q := must(b.Queue("q"))
	_, err := q.Peek(len(want))
	assert.ErrorIs(t, err, boltstore.ErrDamaged)
	assert.ErrorContains(t, err, log)
	assert.Equal(t, data, must(os.ReadFile(log)))
	assert.Len(t, want, must(q.Purge()))
	require.NoError(t, b.Close())
	assert.Empty(t, bodies(open(t, dir), "q"))
}
