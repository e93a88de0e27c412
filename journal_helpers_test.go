package warren_test

import (
	"math"
	"slices"
	"sync"
	"testing"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/store"
	"github.com/warren/warren/internal/store/storetest"
)

// disk is a store in memory that can fail, stall, and show what a crash would leave.
type disk struct {
	mu      sync.Mutex
	log     []store.Change
	writes  int
	failure error
	full    bool          // it takes only deletes
	stall   chan struct{} // a write waits for it, if it is not nil
	closed  bool

	readFailure error
	reads       int   // of messages
	used        int64 // of the free space
	state       storetest.Memory
	applied     int // of the log, to state
}

func (d *disk) open(t testing.TB) *warren.Broker {
	t.Helper()
	return openBroker(t, warren.Options{Store: d})
}

func (d *disk) set(change func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	change()
}

func (d *disk) fail(err error) { d.set(func() { d.failure = err }) }

func (d *disk) hold() (release func()) {
	stall := make(chan struct{})
	d.set(func() { d.stall = stall })
	return func() { close(stall) }
}

// crash returns a disk with all that has been written so far.
func (d *disk) crash() (image *disk) {
	d.set(func() { image = &disk{log: slices.Clone(d.log)} })
	return image
}

func (d *disk) writeCount() (n int) {
	d.set(func() { n = d.writes })
	return n
}

// now returns what the log amounts to.
func (d *disk) now() *storetest.Memory {
	d.set(func() {
		_ = d.state.Write(d.log[d.applied:]) // it never fails
		d.applied = len(d.log)
	})
	return &d.state
}

func (d *disk) records(table store.Table) []store.Change { return d.now().Records(table) }

// size counts the records of each table.
func (d *disk) size() (counts [store.Tables]int) {
	for table := range counts {
		counts[table] = len(d.records(store.Table(table)))
	}
	return counts
}

func (d *disk) Load(table store.Table, visit func(uint64, []byte) error) error {
	return d.now().Load(table, visit)
}

func (d *disk) Read(lane store.Lane, first, last uint64, visit func(uint64, []byte, string) error) (err error) {
	if d.set(func() { err = d.readFailure }); err != nil {
		return err
	}
	return d.now().Read(lane, first, last, func(key uint64, head []byte, tail string) error {
		d.set(func() { d.reads++ })
		return visit(key, head, tail)
	})
}

func (d *disk) Free() (free int64) {
	d.set(func() { free = math.MaxInt64 - d.used })
	return free
}

func (d *disk) Extents() []store.Extent          { return d.now().Extents() }
func (d *disk) Reclaim(short bool) (bool, error) { return d.state.Reclaim(short) }
func (d *disk) Backup(dir string) error          { return d.state.Backup(dir) }

func (d *disk) Write(changes []store.Change) error {
	var stall chan struct{}
	if d.set(func() { stall = d.stall }); stall != nil {
		<-stall
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.writes++; d.failure != nil {
		return d.failure
	}
	if d.full && slices.ContainsFunc(changes, func(c store.Change) bool { return c.Head != nil }) {
		return errDiskFull
	}
	for _, c := range changes {
		c.Head = slices.Clone(c.Head)
		d.log = append(d.log, c)
	}
	return nil
}

func (d *disk) Close() error {
	d.set(func() { d.closed = true })
	return nil
}

var durable = &warren.QueueOptions{Durable: true}

func persistent(body string) warren.Message {
	return warren.Message{Body: []byte(body), DeliveryMode: warren.Persistent}
}

// waitingIn returns the bodies that are ready in a queue.
func waitingIn(b *warren.Broker, queue string) []string {
	return bodiesOf(must(must(b.Queue(queue)).Peek(1000)))
}
