package journal_test

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren/internal/backlog"
	"github.com/warren/warren/internal/clock"
	"github.com/warren/warren/internal/journal"
	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/store"
)

var errFull, errClosed = errors.New("full"), errors.New("closed")

type tables [store.Tables]map[uint64][]byte

// disk is a store in memory.
type disk struct {
	mu     sync.Mutex
	tables tables
	writes int
	before func([]store.Change) error // may stall or refuse a write
}

func (d *disk) setBefore(f func([]store.Change) error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.before = f
}

func (d *disk) stall() (resume func()) {
	resumed := make(chan struct{})
	d.setBefore(func([]store.Change) error { <-resumed; return nil })
	return func() { close(resumed) }
}

// fill makes the disk refuse every put, and more than that many deletes at once.
func (d *disk) fill(mostDeletes int) {
	d.setBefore(func(changes []store.Change) error {
		if len(changes) > mostDeletes || slices.ContainsFunc(changes, func(c store.Change) bool { return c.Head != nil }) {
			return errFull
		}
		return nil
	})
}

func (d *disk) snapshot() (copied tables) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for i := range copied {
		copied[i] = map[uint64][]byte{}
		maps.Copy(copied[i], d.tables[i])
	}
	return copied
}

func (d *disk) count(table store.Table) int { return len(d.snapshot()[table]) }

func (d *disk) Load(table store.Table, visit func(uint64, []byte) error) error {
	for _, key := range slices.Sorted(maps.Keys(d.tables[table])) {
		if err := visit(key, d.tables[table][key]); err != nil {
			return err
		}
	}
	return nil
}

func (d *disk) Write(changes []store.Change) error {
	d.mu.Lock()
	before := d.before
	d.mu.Unlock()
	if before != nil {
		if err := before(changes); err != nil {
			return err
		}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.writes++
	for _, c := range changes {
		if c.Head == nil {
			delete(d.tables[c.Table], c.Key)
		} else {
			d.tables[c.Table][c.Key] = slices.Concat(c.Head, []byte(c.Tail))
		}
	}
	return nil
}

func (*disk) Close() error { return nil }

// fixture is a journal whose only owner of messages is the first definition.
type fixture struct {
	*journal.Journal
	t        *testing.T
	disk     *disk
	clock    clock.Clock
	loaded   []journal.Stored
	retained atomic.Int64
}

const owner = 1

// open also checks that the journal has released every message once it is closed.
func open(t *testing.T, contents tables) *fixture {
	f := &fixture{t: t, disk: &disk{tables: contents}, clock: clock.New()}
	f.Journal = journal.New(journal.Env{
		Store: f.disk, Clock: &f.clock, ErrClosed: errClosed,
		Logger:       func() *slog.Logger { return slog.New(slog.DiscardHandler) },
		Retain:       func(*message.Packed) { f.retained.Add(1) },
		Release:      func(*message.Packed) { f.retained.Add(-1) },
		WriteError:   func(err error) error { return fmt.Errorf("write: %w", err) },
		UnsavedError: func(err error) error { return fmt.Errorf("unsaved: %w", err) },
	})
	isNew, err := f.Load(func(journal.ID, []byte) error { return nil }, func(s journal.Stored) error {
		if s.Owner != owner {
			return journal.ErrOrphan
		}
		f.loaded = append(f.loaded, s)
		return nil
	})
	require.NoError(t, err)
	if isNew {
		f.PutDefinition(f.NextID(), []byte("owner"))
	}
	f.sync()
	t.Cleanup(func() {
		_ = f.Close() // some tests leave the disk full
		assert.Zero(t, f.retained.Load())
	})
	return f
}

func run(t *testing.T, test func(t *testing.T, f *fixture)) {
	synctest.Test(t, func(t *testing.T) { test(t, open(t, new(disk).snapshot())) })
}

func (f *fixture) sync()                { require.NoError(f.t, f.Flush().Wait()) }
func (f *fixture) afterCrash() *fixture { return open(f.t, f.disk.snapshot()) }

func entry(body string) backlog.Entry {
	return backlog.Entry{Message: (&message.Contents{Body: body}).Pack()}
}

func (f *fixture) addEntry(e backlog.Entry, shared bool) backlog.Entry {
	e.Sequence = f.Add(owner, e, shared)
	return e
}

func (f *fixture) add(body string) backlog.Entry { return f.addEntry(entry(body), false) }

func (f *fixture) bodies() (all []string) {
	for _, s := range f.loaded {
		all = append(all, s.Message.Body())
	}
	return all
}

func TestThoseWhoWaitDuringAWriteShareTheNext(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		before, resume := f.disk.writes, f.disk.stall()
		var receipts []*journal.Receipt
		for _, body := range []string{"a", "b", "c"} {
			f.add(body)
			receipts = append(receipts, f.Flush())
			synctest.Wait()
		}
		resume()
		for _, r := range receipts {
			require.NoError(t, r.Wait())
		}
		assert.Equal(t, before+2, f.disk.writes)
		assert.Equal(t, []string{"a", "b", "c"}, f.afterCrash().bodies())
	})
}

func TestAMessageIsRetainedOnceUntilItIsWrittenOrGone(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		resume := f.disk.stall()
		running := f.add("running")
		f.Flush()
		synctest.Wait()
		shared := entry("shared")
		first, second, pending := f.addEntry(shared, true), f.addEntry(shared, true), f.add("pending")
		assert.EqualValues(t, 3, f.retained.Load())
		for _, e := range []backlog.Entry{running, first, pending} {
			f.Remove(e, false)
		}
		assert.EqualValues(t, 2, f.retained.Load(), "the write under way, and the second copy's body")
		resume()
		f.sync()
		assert.Zero(t, f.retained.Load())
		assert.Equal(t, []string{"shared"}, f.afterCrash().bodies())
		f.Remove(second, false)
		f.sync()
		assert.Zero(t, f.disk.count(store.Bodies))
	})
}

func TestAFailedWriteRetainsItsMessagesUntilTheyAreGoneOrTheJournalCloses(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.disk.fill(0)
		gone := f.add("gone")
		f.add("left")
		assert.EqualError(t, f.Flush().Wait(), "unsaved: write: full")
		f.Remove(gone, false)
		assert.EqualValues(t, 1, f.retained.Load())
		assert.EqualError(t, f.Close(), "write: full")
		assert.Zero(t, f.retained.Load())
		assert.ErrorIs(t, f.Flush().Wait(), errClosed)
	})
}

func TestUndoneChangesDoNotPileUpWhileTheDiskStalls(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		resume, e := f.disk.stall(), f.add("comes back")
		f.Flush()
		synctest.Wait()
		for range 10_000 {
			f.Remove(f.add("brief"), false)
			e.Requeues++
			f.Requeued(e, e)
		}
		assert.Less(t, f.PendingChanges(), 2500)
		resume()
		f.sync()
		assert.EqualValues(t, 10_000, f.afterCrash().loaded[0].Requeues)
	})
}

func TestADeadMarkSurvivesUntilItIsClearedOrItsMessageGoes(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		fresh, counted := f.add("fresh"), f.add("counted")
		counted.Requeues = 3
		f.MarkDead(fresh, 2)
		f.MarkDead(counted, 4)
		f.sync()
		g := f.afterCrash()
		assert.Equal(t, []uint8{2, 4}, []uint8{g.loaded[0].DeadReason, g.loaded[1].DeadReason})
		g.Remove(g.loaded[0].Entry, true)
		g.sync()
		assert.Equal(t, 1, g.disk.count(store.Returns))

		f.MarkDead(fresh, 0)
		f.MarkDead(counted, 0)
		f.sync()
		g = f.afterCrash()
		assert.Equal(t, []uint8{0, 0}, []uint8{g.loaded[0].DeadReason, g.loaded[1].DeadReason})
		assert.EqualValues(t, 3, g.loaded[1].Requeues)
		assert.Equal(t, 1, g.disk.count(store.Returns))
	})
}

func TestDeletesGoInPartsThatAFullDiskCanTake(t *testing.T) {
	for _, moved := range []bool{false, true} {
		run(t, func(t *testing.T, f *fixture) {
			var all []backlog.Entry
			for range 1000 {
				all = append(all, f.add("old"))
			}
			f.sync()
			f.disk.fill(20)
			for _, e := range all { // before any write has failed
				f.Remove(e, moved)
			}
			time.Sleep(time.Second)
			assert.Zero(t, f.disk.count(store.Messages))
			assert.NoError(t, f.Err())
		})
	}
}

func TestAMovedMessageKeepsItsOldRecordUntilTheNewOneAndItsOwnerAreWritten(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		old, acked := f.add("old"), f.add("acked")
		f.sync()
		f.disk.fill(100)
		replacement := f.add("new")
		f.Remove(old, true)
		require.Error(t, f.Flush().Wait())
		f.Remove(acked, false)
		time.Sleep(time.Second)
		assert.Equal(t, []string{"old"}, f.afterCrash().bodies())

		f.Remove(replacement, false)
		time.Sleep(time.Second)
		assert.Empty(t, f.afterCrash().bodies())
	})
	run(t, func(t *testing.T, f *fixture) {
		old := f.add("old")
		f.sync()
		f.disk.fill(100)
		f.PutDefinition(f.NextID(), []byte("the new owner"))
		f.Remove(old, true)
		time.Sleep(time.Second)
		assert.Equal(t, []string{"old"}, f.afterCrash().bodies())
	})
}

func TestADeleteOvertakesOnlyTheAdditionsThatWereNotedAfterIt(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		earlier, job := f.add("earlier"), f.add("job")
		f.sync()
		f.disk.fill(100)
		f.Remove(earlier, false)
		result := f.add("result")
		f.Remove(job, false) // as in a transaction
		f.add("result, dead-lettered")
		f.Remove(result, true)
		time.Sleep(time.Second)
		assert.Equal(t, []string{"job"}, f.afterCrash().bodies())
	})
}

func TestAnAdditionThatFitsIsNotHeldUpByDeletesThatDoNot(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		var all []backlog.Entry
		for range 100 {
			all = append(all, f.add("old"))
		}
		f.sync()
		f.disk.setBefore(func(changes []store.Change) error {
			if len(changes) > 20 {
				return errFull
			}
			return nil
		})
		f.add("new")
		for _, e := range all {
			f.Remove(e, false)
		}
		f.sync()
		assert.Equal(t, []string{"new"}, f.afterCrash().bodies())
	})
}

func TestAwaitingDefinitionsTriesAFailedWriteAgain(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		await := func() (err error) {
			f.AwaitDefinitions(&err)
			return err
		}
		f.disk.fill(0)
		f.PutDefinition(f.NextID(), []byte("new"))
		assert.ErrorIs(t, await(), errFull)
		assert.ErrorIs(t, await(), errFull)
		f.disk.setBefore(nil)
		assert.NoError(t, await())
		assert.Equal(t, 2, f.disk.count(store.Definitions))
	})
}

func TestOrphansAreDeletedWithTheirBodiesAndReturns(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		e := entry("orphan")
		e.Sequence = f.Add(f.NextID(), e, true)
		f.MarkDead(e, 1)
		f.sync()
		d := f.afterCrash().disk
		assert.Zero(t, d.count(store.Messages)+d.count(store.Bodies)+d.count(store.Returns))
	})
}

func TestARecordSaysHowLongItHadLeft(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		e := entry("")
		e.Deadline = f.clock.Now().Add(time.Minute)
		f.addEntry(e, false)
		f.sync()
		time.Sleep(20 * time.Second)
		g := f.afterCrash()
		assert.Equal(t, g.clock.Now().Add(40*time.Second), g.loaded[0].Deadline)
		assert.Equal(t, g.clock.Now().Add(time.Minute), g.loaded[0].Latest)
	})
}

func TestAMalformedRecordIsNamed(t *testing.T) {
	for _, table := range []store.Table{store.Bodies, store.Returns, store.Messages} {
		d, c := &disk{tables: new(disk).snapshot()}, clock.New()
		d.tables[table][7] = []byte{0}
		_, err := journal.New(journal.Env{Store: d, Clock: &c}).Load(nil, nil)
		assert.EqualError(t, err, "record 7: it is malformed")
	}
}
