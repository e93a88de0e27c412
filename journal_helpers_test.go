package warren_test

import (
	"maps"
	"slices"
	"sync"
	"testing"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/store"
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

func (d *disk) records(table store.Table) map[uint64]string {
	records := map[uint64]string{}
	for _, c := range d.crash().log {
		if c.Table == table {
			if records[c.Key] = c.Tail; c.Head == nil {
				delete(records, c.Key)
			}
		}
	}
	return records
}

// size counts the records of each table.
func (d *disk) size() (counts [store.Tables]int) {
	for table := range counts {
		counts[table] = len(d.records(store.Table(table)))
	}
	return counts
}

func (d *disk) Load(table store.Table, visit func(uint64, []byte) error) error {
	records := d.records(table)
	for _, key := range slices.Sorted(maps.Keys(records)) {
		if err := visit(key, []byte(records[key])); err != nil {
			return err
		}
	}
	return nil
}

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
		if c.Head != nil {
			c.Head, c.Tail = []byte{}, string(c.Head)+c.Tail
		}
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
