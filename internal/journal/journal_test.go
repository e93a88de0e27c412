package journal_test

import (
	"errors"
	"fmt"
	"log/slog"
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
	"github.com/warren/warren/internal/store/storetest"
)

var errFull, errClosed = errors.New("full"), errors.New("closed")

// disk is a store in memory.
type disk struct {
	storetest.Memory
	mu     sync.Mutex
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

func (d *disk) snapshot() *disk {
	copied := new(disk)
	for table := range store.Table(store.Tables) {
		_ = copied.Memory.Write(d.Records(table)) // it never fails
	}
	return copied
}

func (d *disk) count(table store.Table) int { return len(d.Records(table)) }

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
	return d.Memory.Write(changes)
}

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
func open(t *testing.T, d *disk) *fixture {
	f := &fixture{t: t, disk: d, clock: clock.New()}
	f.Journal = journal.New(journal.Env{
		Store: f.disk, Clock: &f.clock, ErrClosed: errClosed,
		Logger:       func() *slog.Logger { return slog.New(slog.DiscardHandler) },
		AfterWrite:   func() bool { return false },
		Retain:       func(*message.Packed) { f.retained.Add(1) },
		Release:      func(*message.Packed) { f.retained.Add(-1) },
		WriteError:   func(err error) error { return fmt.Errorf("write: %w", err) },
		UnsavedError: func(err error) error { return fmt.Errorf("unsaved: %w", err) },
	})
	restore := func(s journal.Stored) { f.loaded = append(f.loaded, s) }
	isNew, err := f.Load(journal.Recovery{Define: func(journal.ID, []byte) error { return nil }, Owners: map[journal.ID]journal.Owner{owner: {Restore: restore}}})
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
	synctest.Test(t, func(t *testing.T) { test(t, open(t, new(disk))) })
}

func (f *fixture) sync()                { require.NoError(f.t, f.Flush().Wait()) }
func (f *fixture) afterCrash() *fixture { return open(f.t, f.disk.snapshot()) }

func entry(body string) backlog.Entry {
	return backlog.Entry{Message: (&message.Contents{Body: body}).Pack(), Marks: backlog.Marks{StoredIn: store.Unsorted}}
}

func (f *fixture) addEntry(e backlog.Entry) backlog.Entry {
	e.Sequence = f.Add(owner, e)
	return e
}

func (f *fixture) add(body string) backlog.Entry { return f.addEntry(entry(body)) }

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

func TestAMessageIsRetainedUntilItIsWrittenOrGone(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		resume := f.disk.stall()
		running := f.add("running")
		f.Flush()
		synctest.Wait()
		shared := entry("shared")
		first, second, pending := f.addEntry(shared), f.addEntry(shared), f.add("pending")
		assert.EqualValues(t, 4, f.retained.Load())
		for _, e := range []backlog.Entry{running, first, pending} {
			f.Remove(owner, e, false)
		}
		assert.EqualValues(t, 2, f.retained.Load(), "the write under way, and the second copy")
		resume()
		f.sync()
		assert.Zero(t, f.retained.Load())
		assert.Equal(t, []string{"shared"}, f.afterCrash().bodies())
		f.Remove(owner, second, false)
		f.sync()
		assert.Zero(t, f.disk.count(store.Messages))
	})
}

func TestAFailedWriteRetainsItsMessagesUntilTheyAreGoneOrTheJournalCloses(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.disk.fill(0)
		gone := f.add("gone")
		f.add("left")
		assert.EqualError(t, f.Flush().Wait(), "unsaved: write: full")
		f.Remove(owner, gone, false)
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
			f.Remove(owner, f.add("brief"), false)
			e.Requeues++
			f.Requeued(owner, e, e)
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
		f.MarkDead(owner, fresh, 2)
		f.MarkDead(owner, counted, 4)
		f.sync()
		g := f.afterCrash()
		assert.Equal(t, []uint8{2, 4}, []uint8{g.loaded[0].DeadReason, g.loaded[1].DeadReason})
		g.Remove(owner, g.loaded[0].Entry, true)
		g.sync()
		assert.Equal(t, 1, g.disk.count(store.Returns))

		f.MarkDead(owner, fresh, 0)
		f.MarkDead(owner, counted, 0)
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
				f.Remove(owner, e, moved)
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
		f.Remove(owner, old, true)
		require.Error(t, f.Flush().Wait())
		f.Remove(owner, acked, false)
		time.Sleep(time.Second)
		assert.Equal(t, []string{"old"}, f.afterCrash().bodies())

		f.Remove(owner, replacement, false)
		time.Sleep(time.Second)
		assert.Empty(t, f.afterCrash().bodies())
	})
	run(t, func(t *testing.T, f *fixture) {
		old := f.add("old")
		f.sync()
		f.disk.fill(100)
		f.PutDefinition(f.NextID(), []byte("the new owner"))
		f.Remove(owner, old, true)
		time.Sleep(time.Second)
		assert.Equal(t, []string{"old"}, f.afterCrash().bodies())
	})
}

func TestADeleteOvertakesOnlyTheAdditionsThatWereNotedAfterIt(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		earlier, job := f.add("earlier"), f.add("job")
		f.sync()
		f.disk.fill(100)
		f.Remove(owner, earlier, false)
		result := f.add("result")
		f.Remove(owner, job, false) // as in a transaction
		f.add("result, dead-lettered")
		f.Remove(owner, result, true)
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
			f.Remove(owner, e, false)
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

func TestOrphansAreDeletedWithTheirReturns(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		e := entry("orphan")
		gone := f.NextID()
		e.Sequence = f.Add(gone, e)
		f.MarkDead(gone, e, 1)
		f.sync()
		d := f.afterCrash().disk
		assert.Zero(t, d.count(store.Messages)+d.count(store.Returns))
	})
}

func TestADeadlineRunsOnBetweenProcesses(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		e := entry("")
		e.Deadline = f.clock.Now().Add(time.Minute)
		f.addEntry(e)
		f.sync()
		time.Sleep(20 * time.Second)
		g := f.afterCrash()
		assert.Equal(t, g.clock.Now().Add(40*time.Second), g.loaded[0].Deadline)
	})
}

func TestAMalformedRecordIsNamed(t *testing.T) {
	for _, c := range []store.Change{{Table: store.Returns}, {Table: store.Messages, Lane: store.Lane{Owner: owner}}} {
		d, now := new(disk), clock.New()
		c.Key, c.Head = 7, []byte{0}
		require.NoError(t, d.Write([]store.Change{c}))
		_, err := journal.New(journal.Env{Store: d, Clock: &now}).Load(journal.Recovery{Owners: map[journal.ID]journal.Owner{owner: {}}})
		assert.EqualError(t, err, "record 7: it is malformed")
	}
}
