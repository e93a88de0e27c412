// Package boltstore keeps a broker's durable queues and persistent messages on
// disk, in one [go.etcd.io/bbolt] file, so that they outlive the process. Pass
// what [Open] returns to [warren.Open]; the broker then owns it, and closes it.
package boltstore

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"slices"
	"sync"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/warren/warren/internal/store"
)

var (
	// ErrInUse means that another broker has the directory.
	ErrInUse = errors.New("in use by another broker")
	// ErrDamaged means that the file is not as it was written.
	ErrDamaged = errors.New("damaged")
	// ErrNewerFormat means that a later release of Warren wrote the file.
	ErrNewerFormat = errors.New("written by a newer Warren")
)

const (
	formatVersion = 2
	keySize       = 8
	checksumSize  = 4
)

var (
	formatBucket = []byte("format")
	versionKey   = []byte("version")
	buckets      = [store.Tables][]byte{
		store.Definitions: []byte("definitions"),
		store.Bodies:      []byte("bodies"),
		store.Returns:     []byte("returns"),
		store.Messages:    []byte("messages"),
	}
	castagnoli   = crc32.MakeTable(crc32.Castagnoli)
	versionValue = appendChecked(nil, versionKey, binary.BigEndian.AppendUint32(nil, formatVersion), "")
)

type boltStore struct {
	path   string
	db     *bolt.DB
	commit int // the id of the last transaction that this store began
}

func checksum(key, value []byte) uint32 {
	return crc32.Update(crc32.Checksum(key, castagnoli), castagnoli, value)
}

// appendChecked appends a value and its checksum.
func appendChecked(dst, key, head []byte, tail string) []byte {
	start := len(dst)
	dst = append(append(dst, head...), tail...)
	return binary.BigEndian.AppendUint32(dst, checksum(key, dst[start:]))
}

// stripChecksum returns the value, if its checksum is right.
func stripChecksum(key, stored []byte) (value []byte, err error) {
	end := len(stored) - checksumSize
	if end < 0 || checksum(key, stored[:end]) != binary.BigEndian.Uint32(stored[end:]) {
		return nil, damaged("the record %.16x fails its checksum", key)
	}
	return stored[:end], nil
}

func (s *boltStore) Load(table store.Table, visit func(key uint64, value []byte) error) error {
	return s.db.View(func(tx *bolt.Tx) error { return scan(tx, buckets[table], visit) })
}

// scan checks each record, and their number, which a bucket keeps as its sequence.
func scan(tx *bolt.Tx, name []byte, visit func(key uint64, value []byte) error) error {
	bucket := tx.Bucket(name)
	if bucket == nil {
		return damaged("it has no %s", name)
	}
	var count uint64
	err := bucket.ForEach(func(key, stored []byte) error {
		value, err := stripChecksum(key, stored)
		count++
		if err != nil || len(key) != keySize {
			return cmp.Or(err, damaged("the key %.16x is malformed", key))
		}
		return visit(binary.BigEndian.Uint64(key), value)
	})
	if err == nil && count != bucket.Sequence() {
		err = damaged("it has %d %s, not %d", count, name, bucket.Sequence())
	}
	return err
}

// ensureVersion marks the file as being in today's format, which includes the
// earlier ones, so that an older release does not misread a new record.
func ensureVersion(tx *bolt.Tx) error {
	format := tx.Bucket(formatBucket)
	if bytes.Equal(format.Get(versionKey), versionValue) {
		return nil
	}
	return format.Put(versionKey, versionValue)
}

var buffers = sync.Pool{New: func() any { return new([]byte) }}

func (s *boltStore) Write(changes []store.Change) error {
	if slices.ContainsFunc(changes, func(c store.Change) bool { return c.Head != nil }) {
		return s.update(changes, func(tx *bolt.Tx) error { return cmp.Or(ensureVersion(tx), ensureReserve(tx)) })
	}
	err := s.update(changes, nil)
	if err != nil && s.update(nil, releaseReserve) == nil {
		err = s.update(changes, nil)
	}
	return err
}

// update commits the changes, after whatever prepare does if it is not nil.
func (s *boltStore) update(changes []store.Change, prepare func(*bolt.Tx) error) error {
	size := 0
	for i := range changes {
		size += keySize + len(changes[i].Head) + len(changes[i].Tail) + checksumSize
	}
	buffer := buffers.Get().(*[]byte) // bbolt needs the values until the commit
	defer buffers.Put(buffer)
	*buffer = slices.Grow(*buffer, size)
	transaction := func(tx *bolt.Tx) error {
		s.commit = tx.ID()
		if prepare != nil {
			if err := prepare(tx); err != nil {
				return err
			}
		}
		return apply(tx, changes, *buffer)
	}
	err := s.db.Update(transaction)
	if errors.Is(err, bolterrors.ErrInvalidMapping) || errors.Is(err, bolterrors.ErrDatabaseNotOpen) {
		if err = s.reopen(); err == nil {
			err = s.db.Update(transaction)
		}
	}
	return err
}

// apply builds the keys and values in the spare capacity of values.
func apply(tx *bolt.Tx, changes []store.Change, values []byte) error {
	var open [store.Tables]table
	for i := range changes {
		c := &changes[i]
		values = binary.BigEndian.AppendUint64(values, c.Key)
		key, start := values[len(values)-keySize:], len(values)
		t := &open[c.Table]
		if t.bucket == nil {
			*t = openTable(tx, buckets[c.Table])
		}
		var err error
		if c.Head == nil {
			err = t.delete(key)
		} else {
			values = appendChecked(values, key, c.Head, c.Tail)
			err = t.put(key, values[start:])
		}
		if err != nil {
			return err
		}
	}
	for _, t := range open {
		if t.bucket != nil {
			if err := t.bucket.SetSequence(t.count); err != nil {
				return err
			}
		}
	}
	return nil
}

// table is a bucket that counts its records.
type table struct {
	bucket *bolt.Bucket
	cursor *bolt.Cursor
	count  uint64
	last   []byte // no key is greater
}

func openTable(tx *bolt.Tx, name []byte) table {
	bucket := tx.Bucket(name)
	bucket.FillPercent = 1 // nearly all is added at the end
	t := table{bucket: bucket, cursor: bucket.Cursor(), count: bucket.Sequence()}
	t.last, _ = t.cursor.Last()
	return t
}

func (t *table) put(key, value []byte) error {
	if bytes.Compare(key, t.last) > 0 {
		t.last = key
		t.count++
	} else if t.bucket.Get(key) == nil {
		t.count++
	}
	return t.bucket.Put(key, value)
}

func (t *table) delete(key []byte) error {
	if found, _ := t.cursor.Seek(key); !bytes.Equal(found, key) {
		return nil
	}
	t.count--
	return t.cursor.Delete()
}

func (s *boltStore) Close() error { return s.db.Close() }
