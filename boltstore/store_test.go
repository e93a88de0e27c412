package boltstore_test

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/warren/warren"
	"github.com/warren/warren/boltstore"
)

func TestMain(m *testing.M) {
	if job := children[os.Getenv(childJob)]; job != nil {
		job(os.Getenv(childDir))
		return
	}
	goleak.VerifyTestMain(m)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(fmt.Sprintf("set-up failed: %v", err))
	}
	return value
}

func tryOpen(dir string) (*warren.Broker, error) {
	store, err := boltstore.Open(dir)
	if err != nil {
		return nil, err
	}
	return warren.Open(&warren.Options{Store: store, Logger: slog.New(slog.DiscardHandler)})
}

func open(t *testing.T, dir string) *warren.Broker {
	t.Helper()
	b, err := tryOpen(dir)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, b.Close()) })
	return b
}

func fileIn(dir string) string { return filepath.Join(dir, "warren.db") }

var durable = &warren.QueueOptions{Durable: true}

func persistent(body string) warren.Message {
	return warren.Message{Body: []byte(body), DeliveryMode: warren.Persistent}
}

func bodies(b *warren.Broker, queue string) (all []string) {
	for _, d := range must(must(b.Queue(queue)).Peek(1 << 30)) {
		all = append(all, d.BodyString())
	}
	return all
}

// publishAll commits them together.
func publishAll(t *testing.T, b *warren.Broker, queue string, count int, body func(i int) string) {
	ch := must(must(b.Connect(nil)).Channel(nil))
	require.NoError(t, ch.Transact())
	for i := range count {
		must(ch.Publish(t.Context(), "", queue, persistent(body(i))))
	}
	require.NoError(t, ch.Commit(t.Context()))
}

func TestADirectoryHasOneBrokerAtATime(t *testing.T) {
	dir := t.TempDir()
	store := must(boltstore.Open(dir)) // with no broker yet, nothing writes in the background
	before := must(os.ReadFile(fileIn(dir)))

	_, err := boltstore.Open(dir)
	assert.ErrorIs(t, err, boltstore.ErrInUse)
	assert.ErrorContains(t, err, dir)
	assert.Equal(t, before, must(os.ReadFile(fileIn(dir))))

	b := must(warren.Open(&warren.Options{Store: store}))
	_, err = boltstore.Open(dir)
	assert.ErrorIs(t, err, boltstore.ErrInUse)

	require.NoError(t, b.Close())
	open(t, dir)
}

func TestAFailedOpenGivesTheDirectoryUp(t *testing.T) {
	dir := t.TempDir()
	_, err := warren.Open(&warren.Options{Store: must(boltstore.Open(dir)), MemoryLimit: -1})
	require.ErrorIs(t, err, warren.ErrInvalid)
	open(t, dir)
}

func TestFilesArePrivateToTheirOwner(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows has no such modes")
	}
	dir := filepath.Join(t.TempDir(), "new", "data")
	open(t, dir)
	assert.Equal(t, os.FileMode(0o700), must(os.Stat(dir)).Mode().Perm())
	for _, entry := range must(os.ReadDir(dir)) {
		assert.Equal(t, os.FileMode(0o600), must(entry.Info()).Mode().Perm(), entry.Name())
	}
}

func TestAFileInPlaceOfTheDirectoryIsAClearError(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, nil, 0o600))
	_, err := boltstore.Open(path)
	assert.ErrorContains(t, err, path)
	assert.False(t, errors.Is(err, boltstore.ErrDamaged))
}

func TestOfManyWhoOpenANewDirectoryAtOnceNoTwoGetIt(t *testing.T) {
	for range 10 {
		dir, stores := t.TempDir(), make(chan warren.Store, 8)
		var openers sync.WaitGroup
		for range cap(stores) {
			openers.Go(func() {
				if s, err := boltstore.Open(dir); err == nil {
					stores <- s
				} else {
					assert.ErrorIs(t, err, boltstore.ErrInUse)
				}
			})
		}
		openers.Wait()
		require.LessOrEqual(t, len(stores), 1)
		if len(stores) == 1 {
			require.NoError(t, (<-stores).Close())
		}
		open(t, dir)
	}
}

func TestADraftThatACrashLeftIsReplaced(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(fileIn(dir)+".new", []byte("half"), 0o600))
	open(t, dir)
	assert.NoFileExists(t, fileIn(dir)+".new")
}
