package warren

import (
	"sync"
	"time"

	"github.com/warren/warren/internal/clock"
	"github.com/warren/warren/internal/rabbit"
)

const (
	defaultDiskFreeLimit = 50_000_000 // RabbitMQ's
	lowOnDisk            = "low on disk"
	diskCheckPause       = time.Second
)

// diskAlarm blocks publishers while the store's disk is nearly full. It is checked
// after each write and, while it is raised, once a second.
type diskAlarm struct {
	mu      sync.Mutex
	unblock func() // nil unless it is raised
	recheck clock.Alarm
}

// checkDisk reports whether the alarm is raised.
func (b *Broker) checkDisk() (low bool) {
	a, free := &b.diskAlarm, b.options.Store.Free()
	low = free < int64(b.options.DiskFreeLimit)
	a.mu.Lock()
	a.recheck.Clear()
	unblock := a.unblock
	a.unblock = nil
	if low && !b.closed.Load() {
		a.unblock = b.memory.Block(lowOnDisk) // anew, since Faults may have lifted every block
		a.recheck.Set(&b.clock, b.now().Add(diskCheckPause), b.recheckDisk)
	}
	a.mu.Unlock()
	switch {
	case b.closed.Load():
	case low && unblock == nil:
		b.logger().Warn("warren: the disk is nearly full; publishers are blocked", "free", free, "limit", b.options.DiskFreeLimit)
	case !low && unblock != nil:
		b.logger().Warn("warren: the disk has room again; publishers go on", "free", free)
	}
	if unblock != nil {
		unblock()
		b.pageOut()
	}
	return low
}

// recheckDisk also tries again to give back space, since there may be no write to do that.
func (b *Broker) recheckDisk() {
	if b.checkDisk() {
		b.journal.Reclaim()
	}
}

func (a *diskAlarm) isRaised() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.unblock != nil
}

func (a *diskAlarm) stop() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.recheck.Clear()
}

// Backup copies the broker's [Store] into dir, which must be empty or missing, while
// the broker goes on. The copy has all that was confirmed before the call, and opens as
// the original would after a crash.
//
// It returns [ErrInvalid] if the broker has no store, and [ErrStore] if the copy fails.
func (b *Broker) Backup(dir string) error {
	switch {
	case b.journal == nil:
		return invalid("the broker has no store to back up")
	case b.closed.Load():
		return errBrokerClosed
	}
	_ = b.journal.Flush().Wait() // what cannot be written has not been confirmed
	defer b.journal.Reclaim()    // no file is removed during the copy
	if err := b.options.Store.Backup(dir); err != nil {
		return refusal(rabbit.InternalError, ErrStore, "cannot back up the store: %v", err).and(err)
	}
	return nil
}
