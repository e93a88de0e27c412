// Package boltstore keeps a broker's durable queues and persistent messages on
// disk, in one [go.etcd.io/bbolt] file, so that they outlive the process. Pass
// what [Open] returns to [warren.Open]; the broker then owns it, and closes it.
package boltstore

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/warren/warren"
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
	fileName      = "warren.db"
	draftSuffix   = ".new"
	formatVersion = 1
	keySize       = 8
	checksumSize  = 4
	// lockTimeout is below bbolt's pause between tries, so it tries once.
	lockTimeout = time.Millisecond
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
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

type boltStore struct {
	db *bolt.DB
}

// Open opens the store in dir, and creates both if need be, private to their
// owner. It reads the whole file, to check it, before it writes anything.
//
// It returns [ErrInUse], [ErrDamaged] or [ErrNewerFormat], and then leaves the
// file as it was.
func Open(dir string) (warren.Store, error) {
	path := filepath.Join(dir, fileName)
	_, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		err = create(dir, path)
	}
	if err == nil {
		err = verify(path)
	}
	s := new(boltStore)
	if err == nil {
		s.db, err = openFile(path, false)
	}
	if err != nil {
		return nil, fmt.Errorf("boltstore: %s: %w", path, err)
	}
	_ = os.Remove(path + draftSuffix) // a crash may have left it, as a second name of the file
	return s, nil
}

func openFile(path string, readOnly bool) (*bolt.DB, error) {
	// Without a list of free pages on disk, a commit does not grow with the file.
	db, err := bolt.Open(path, 0o600, &bolt.Options{
		Timeout: lockTimeout, ReadOnly: readOnly, NoFreelistSync: true, FreelistType: bolt.FreelistMapType, NoStatistics: true,
	})
	if errors.Is(err, bolterrors.ErrTimeout) {
		err = ErrInUse
	}
	return db, err
}

// create gives the file its name only once it is complete, so that a crash
// cannot leave one that looks damaged.
func create(dir, path string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	draft := path + draftSuffix
	db, err := openFile(draft, false)
	if err != nil && !errors.Is(err, ErrInUse) && os.Remove(draft) == nil { // left by such a crash
		db, err = openFile(draft, false)
	}
	if err != nil {
		return err
	}
	defer os.Remove(draft)
	err = db.Update(func(tx *bolt.Tx) error {
		for _, name := range append(buckets[:], formatBucket) {
			if _, err := tx.CreateBucketIfNotExists(name); err != nil {
				return err
			}
		}
		return tx.Bucket(formatBucket).Put(versionKey, seal(nil, versionKey, binary.BigEndian.AppendUint32(nil, formatVersion), ""))
	})
	if err := errors.Join(err, db.Close()); err != nil {
		return err
	}
	// Unlike a rename, a link cannot replace a file that another has just made.
	if err := os.Link(draft, path); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	if d, err := os.Open(dir); err == nil {
		_ = d.Sync() // not every system can sync a directory
		d.Close()
	}
	return nil
}

func checksum(key, value []byte) uint32 {
	return crc32.Update(crc32.Checksum(key, castagnoli), castagnoli, value)
}

// seal appends a value and its checksum.
func seal(dst, key, head []byte, tail string) []byte {
	start := len(dst)
	dst = append(append(dst, head...), tail...)
	return binary.BigEndian.AppendUint32(dst, checksum(key, dst[start:]))
}

func unseal(key, sealed []byte) (value []byte, err error) {
	end := len(sealed) - checksumSize
	if end < 0 || checksum(key, sealed[:end]) != binary.BigEndian.Uint32(sealed[end:]) {
		return nil, damaged("the record %.16x fails its checksum", key)
	}
	return sealed[:end], nil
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
	err := bucket.ForEach(func(key, sealed []byte) error {
		value, err := unseal(key, sealed)
		if count++; err != nil || len(key) != keySize {
			return cmp.Or(err, damaged("the key %.16x is malformed", key))
		}
		return visit(binary.BigEndian.Uint64(key), value)
	})
	if err == nil && count != bucket.Sequence() {
		err = damaged("it has %d %s, not %d", count, name, bucket.Sequence())
	}
	return err
}

var buffers = sync.Pool{New: func() any { return new([]byte) }}

func (s *boltStore) Write(changes []store.Change) error {
	size := 0
	for i := range changes {
		size += keySize + len(changes[i].Head) + len(changes[i].Tail) + checksumSize
	}
	buffer := buffers.Get().(*[]byte)
	defer buffers.Put(buffer)
	*buffer = slices.Grow(*buffer, size)
	values := *buffer // bbolt needs them until the commit
	return s.db.Update(func(tx *bolt.Tx) error {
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
				values = seal(values, key, c.Head, c.Tail)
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
	})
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
