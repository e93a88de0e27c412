// Package boltstore keeps a broker's durable queues and persistent messages on
// disk, so that they outlive the process and need not fit in memory. Messages are in
// append-only files, and the rest is in one [go.etcd.io/bbolt] file. Pass what
// [Open] returns to [warren.Open]; the broker then owns it, and closes it.
//
//	store, err := boltstore.Open("data")
//	broker, err := warren.Open(&warren.Options{Store: store})
//	jobs, err := broker.DeclareQueue("jobs", &warren.QueueOptions{Durable: true})
//
// Only queues that are declared Durable are kept. Any other is gone after a restart,
// with its messages.
package boltstore

import (
	"cmp"
	"errors"
	"iter"
	"maps"
	"path/filepath"
	"slices"
	"sync"

	bolt "go.etcd.io/bbolt"

	"github.com/warren/warren/internal/store"
)

var (
	// ErrInUse means that another broker has the directory.
	ErrInUse = errors.New("in use by another broker")
	// ErrDamaged means that a file is not as it was written.
	ErrDamaged = errors.New("damaged")
	// ErrNewerFormat means that a later release of Warren wrote the directory.
	ErrNewerFormat = errors.New("written by a newer Warren")
)

// boltStore appends each write to the log as one frame, syncs it, and then applies
// the frame to the index, just as opening does with those since the last checkpoint.
// Its locks are taken in the order in which they stand here, and the index's last.
type boltStore struct {
	dir, path string
	system    system
	index     index

	writing  sync.Mutex // guards the fields below it
	log      log
	frame    frame
	db       *bolt.DB
	commit   int      // the id of the last transaction that this store began
	saved    position // that of the last checkpoint
	reserve  reserve
	backups  int  // under way; no file is removed meanwhile
	full     bool // the last put failed
	unlogged bool // the index has deletes that are in neither the log nor the checkpoint
	unlocked bool // the bbolt file is not open, so another broker may have the directory
	closed   bool

	unmovable []uint64 // files that were found damaged
	// removed has the messages that left the index in a write that failed. Their deletes
	// will come again, and an extent that has moved since would count them a second time.
	removed map[uint64]bool

	removing sync.RWMutex // a read holds it, so that its files stay
}

func newStore(dir string, sys system) *boltStore {
	return &boltStore{
		dir: dir, path: filepath.Join(dir, fileName), system: sys, index: newIndex(), removed: map[uint64]bool{},
		log: log{dir: dir, system: sys, sizes: map[uint64]uint64{}}, reserve: reserve{path: filepath.Join(dir, "reserve"), size: int64(sys.fileSize / 8)},
	}
}

func (s *boltStore) Load(table store.Table, visit func(key uint64, value []byte) error) error {
	s.writing.Lock()
	defer s.writing.Unlock()
	records := map[uint64][]byte{}
	return s.db.View(func(tx *bolt.Tx) error {
		err := scan(tx, buckets[table], func(key uint64, value []byte) error {
			records[key] = value
			return nil
		})
		maps.Copy(records, s.index.records[table])
		for _, key := range slices.Sorted(maps.Keys(records)) {
			if err == nil && records[key] != nil {
				err = visit(key, records[key])
			}
		}
		return err
	})
}

func (s *boltStore) Extents() []store.Extent { return s.index.summaries() }

func (s *boltStore) Free() int64 { return s.system.free(s.dir) }

func (s *boltStore) Write(changes []store.Change) error {
	s.writing.Lock()
	defer s.writing.Unlock()
	err := s.write(changes)
	if err == nil && len(s.removed) > 0 {
		for id := range singleDeletes(changes) {
			delete(s.removed, id)
		}
	}
	return err
}

// singleDeletes yields the id of each message that is deleted on its own.
func singleDeletes(changes []store.Change) iter.Seq[uint64] {
	return func(yield func(uint64) bool) {
		for _, c := range changes {
			if c.Table == store.Messages && c.Head == nil && c.From == 0 && !yield(c.Key) {
				return
			}
		}
	}
}

func (s *boltStore) write(changes []store.Change) (err error) {
	if slices.ContainsFunc(changes, func(c store.Change) bool { return c.Head != nil }) {
		if err = s.reserve.ensure(); err == nil {
			err = s.append(changes)
		}
		s.full = err != nil
		return err
	}
	if !s.reserve.held() || s.append(changes) != nil {
		err = s.deleteWithoutLog(changes)
	}
	// A file cannot shrink, so what follows the making of room goes in a new one.
	s.log.sealed, s.full = s.log.sealed || s.full && s.log.end.offset >= s.system.fileSize/64, false
	return err
}

func (s *boltStore) append(changes []store.Change) error {
	return s.appendFrame(func(f *frame) error { return s.encode(f, changes) })
}

func (s *boltStore) encode(f *frame, changes []store.Change) error {
	f.putMessages(changes, s.index.last)
	for i := range changes {
		switch c := &changes[i]; {
		case c.Table != store.Messages:
			f.setRecord(c)
		case c.From != 0:
			if err := s.deleteRange(f, c.Lane, c.From, c.Key); err != nil {
				return err
			}
		case c.Head == nil && !s.removed[c.Key]:
			f.deleteMessage(c.Lane, record{id: c.Key, size: c.Size, bodySize: c.BodySize})
		}
	}
	return nil
}

// deleteRange drops the extents that lie within the range, and reads only those at
// its ends. One of those that is damaged goes whole if the range covers its end: what it
// has before the range is in memory, and could not be read back either. Otherwise it stays.
func (s *boltStore) deleteRange(f *frame, lane store.Lane, first, last uint64) error {
	growing := uint64(0)
	if f.addsTo(lane) {
		growing = s.index.last(lane).key
	}
	for _, e := range s.index.between(lane, first, last) {
		if first <= e.First && e.Last <= last && e.key != growing {
			f.dropExtent(&e)
			continue
		}
		records, err := s.readExtent(&e, first, last, nil)
		switch {
		case err != nil && !isLost(err):
			return err
		case err != nil && e.Last <= last && e.key != growing:
			f.dropExtent(&e)
		}
		for _, r := range records {
			f.deleteMessage(lane, r)
		}
	}
	return nil
}

// appendFrame writes and applies the frame that fill makes.
func (s *boltStore) appendFrame(fill func(*frame) error) error {
	if err := s.relock(); err != nil {
		return err
	}
	if s.unlogged { // the frame will build on those deletes
		if err := s.checkpoint(); err != nil {
			return err
		}
	}
	if err := s.log.prepare(); err != nil {
		return err
	}
	return s.apply(func(f *frame) error {
		if err := fill(f); err != nil {
			return err
		}
		return s.log.append(f.bytes)
	})
}

// apply takes the frame that fill makes into the index.
func (s *boltStore) apply(fill func(*frame) error) error {
	f := &s.frame
	f.begin(s.log.end)
	defer f.end()
	if err := fill(f); err != nil {
		return err
	}
	return s.index.apply(f.start, f.bytes)
}

func (s *boltStore) Close() error {
	s.writing.Lock()
	defer s.writing.Unlock()
	s.closed = true
	if s.log.file != nil && !s.unlocked { // it has been written to
		if s.index.weights[s.log.end.file] == 0 {
			_ = s.log.roll()
		}
		_ = s.removeDeadFiles() // if the checkpoint fails, the log has all the same
	}
	return cmp.Or(s.log.close(), s.db.Close())
}
