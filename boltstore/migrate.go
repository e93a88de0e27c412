package boltstore

import (
	"encoding/binary"
	"errors"
	"io/fs"
	"os"

	bolt "go.etcd.io/bbolt"

	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/store"
)

// Version 1 had all in the bbolt file.
var messagesOfVersion1, bodiesOfVersion1 = []byte("messages"), []byte("bodies")

func isVersion1(db *bolt.DB) (is bool) {
	_ = db.View(func(tx *bolt.Tx) error { // a failure shows again in the next use
		is = versionOf(tx) == 1
		return nil
	})
	return is
}

// migrate writes a log and a new checkpoint beside a file of version 1, and closes
// that. Until the checkpoint takes its name, in one step, the old file is untouched,
// and whatever lies beside it is from an attempt that was cut short.
func migrate(old *bolt.DB, dir string, sys system) error {
	defer old.Close()
	s := newStore(dir, sys)
	if err := s.removeDraft(); err != nil {
		return err
	}
	if err := s.writeDraft(old); err != nil {
		return errors.Join(err, s.removeDraft()) // it may have filled the disk
	}
	defer s.db.Close()
	return install(s.path+draftSuffix, s.path, old, s.db)
}

// removeDraft removes all that a migration writes before its last step.
func (s *boltStore) removeDraft() error {
	logs, err := listLogs(s.dir)
	for number := range logs {
		err = errors.Join(err, s.system.remove(s.log.path(number)))
	}
	if failed := os.Remove(s.path + draftSuffix); !errors.Is(failed, fs.ErrNotExist) {
		err = errors.Join(err, failed)
	}
	return err
}

// writeDraft leaves s.db open if it succeeds.
func (s *boltStore) writeDraft(old *bolt.DB) (err error) {
	if s.db, err = openFile(s.path+draftSuffix, os.O_RDWR|os.O_CREATE); err != nil {
		return err
	}
	defer s.log.close()
	m := migration{into: s}
	if err = old.View(m.copyAll); err == nil {
		err = s.system.update(s.db, createBuckets)
	}
	if err == nil {
		err = s.system.update(s.db, s.writeCheckpoint)
	}
	if err != nil {
		return errors.Join(err, s.db.Close())
	}
	return nil
}

type migration struct {
	into    *boltStore
	changes []store.Change
	bytes   int
}

func (m *migration) copyAll(tx *bolt.Tx) error {
	for table := range store.Messages {
		err := scan(tx, buckets[table], func(id uint64, value []byte) error {
			return m.add(store.Change{Table: table, Key: id, Head: value})
		})
		if err != nil {
			return err
		}
	}
	bodies := tx.Bucket(bodiesOfVersion1)
	if err := scan(tx, messagesOfVersion1, func(id uint64, value []byte) error { return m.addMessage(id, value, bodies) }); err != nil {
		return err
	}
	return m.flush()
}

// addMessage leaves it to the broker to sort the message into its lane.
func (m *migration) addMessage(id uint64, value []byte, bodies *bolt.Bucket) error {
	d := decoder{rest: value}
	owner, deadline, body := d.number(), d.number(), d.number()
	contents := d.rest
	if body != 0 {
		stored := bodies.Get(binary.BigEndian.AppendUint64(nil, body))
		if stored == nil {
			return nil // a crash came in the middle of its delete
		}
		contents = stored[:len(stored)-checksumSize]
	}
	sizes, tail := message.Split(contents)
	c, ok := message.Unmarshal(sizes, tail)
	if d.failed || !ok {
		return damaged("message %d is malformed", id)
	}
	head := appendUvarints(nil, 0, deadline)
	if deadline != 0 {
		head = appendUvarints(head, 0, 0)
	}
	return m.add(store.Change{
		Table: store.Messages, Key: id, Head: append(head, sizes...), Tail: tail,
		Lane: store.Lane{Owner: owner, Number: store.Unsorted}, Size: uint32(c.Size()), BodySize: uint32(len(c.Body)), Deadline: deadline,
	})
}

func (m *migration) add(c store.Change) error {
	const mostBytesInWrite = 4 << 20
	m.changes = append(m.changes, c)
	m.bytes += len(c.Head) + len(c.Tail)
	if m.bytes < mostBytesInWrite {
		return nil
	}
	return m.flush()
}

func (m *migration) flush() error {
	changes := m.changes
	m.changes, m.bytes = nil, 0
	if len(changes) == 0 {
		return nil
	}
	return m.into.append(changes)
}
