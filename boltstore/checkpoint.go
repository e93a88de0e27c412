package boltstore

import (
	"cmp"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"maps"
	"slices"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/warren/warren/internal/store"
)

// The bbolt file is a checkpoint: all that the log says up to some position, but
// for the messages themselves. In their place it has the extents.

const (
	formatVersion = 2
	keySize       = 8
	checksumSize  = 4
)

var (
	formatBucket = []byte("format")
	versionKey   = []byte("version")
	positionKey  = []byte("position")
	buckets      = [store.Tables][]byte{
		store.Definitions: []byte("definitions"),
		store.Returns:     []byte("returns"),
		store.Messages:    []byte("extents"),
	}
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

// position is a place in the log.
type position struct{ file, offset uint64 }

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

// createBuckets makes a new bbolt file into an empty checkpoint.
func createBuckets(tx *bolt.Tx) error {
	for _, name := range append(buckets[:], formatBucket) {
		if _, err := tx.CreateBucket(name); err != nil {
			return err
		}
	}
	version := appendChecked(nil, versionKey, binary.BigEndian.AppendUint32(nil, formatVersion), "")
	return cmp.Or(tx.Bucket(formatBucket).Put(versionKey, version), putPosition(tx, position{}))
}

func putPosition(tx *bolt.Tx, p position) error {
	return tx.Bucket(formatBucket).Put(positionKey, appendChecked(nil, positionKey, appendUvarints(nil, p.file, p.offset), ""))
}

func (s *boltStore) loadCheckpoint(tx *bolt.Tx) error {
	value, err := stripChecksum(positionKey, tx.Bucket(formatBucket).Get(positionKey))
	if err != nil {
		return err
	}
	d := decoder{rest: value}
	s.saved = position{d.number(), d.number()}
	return scan(tx, buckets[store.Messages], s.index.load)
}

// checkpoint moves what has changed since the last one into the bbolt file.
func (s *boltStore) checkpoint() error {
	if s.saved == s.log.end && !s.unlogged {
		return nil
	}
	if err := s.log.trim(); err != nil {
		return err
	}
	err := s.system.update(s.db, s.writeCheckpoint)
	if errors.Is(err, bolterrors.ErrInvalidMapping) || errors.Is(err, bolterrors.ErrDatabaseNotOpen) {
		if err = s.reopen(); err == nil {
			err = s.system.update(s.db, s.writeCheckpoint)
		}
	}
	if err == nil {
		s.saved, s.unlogged = s.log.end, false
		s.index.forgetChanges()
	}
	return err
}

func (s *boltStore) writeCheckpoint(tx *bolt.Tx) error {
	s.commit = tx.ID()
	for number, changes := range s.index.changes() {
		t := openTable(tx, buckets[number])
		for _, id := range slices.Sorted(maps.Keys(changes)) {
			if err := t.set(binary.BigEndian.AppendUint64(nil, id), changes[id]); err != nil {
				return err
			}
		}
		if err := t.bucket.SetSequence(t.count); err != nil {
			return err
		}
	}
	return putPosition(tx, s.log.end)
}

// table is a bucket that counts its records.
type table struct {
	bucket *bolt.Bucket
	count  uint64
}

func openTable(tx *bolt.Tx, name []byte) table {
	bucket := tx.Bucket(name)
	bucket.FillPercent = 1 // nearly all is added at the end
	return table{bucket, bucket.Sequence()}
}

// set deletes the record if value is nil.
func (t *table) set(key, value []byte) error {
	if t.bucket.Get(key) != nil {
		t.count--
	}
	if value == nil {
		return t.bucket.Delete(key)
	}
	t.count++
	return t.bucket.Put(key, appendChecked(nil, key, value, ""))
}
