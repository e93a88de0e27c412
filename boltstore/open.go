package boltstore

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/warren/warren"
)

const (
	fileName    = "warren.db"
	draftSuffix = ".new"
	// lockTimeout is below bbolt's pause between tries, so it tries once.
	lockTimeout = time.Millisecond
)

// Open opens the store in dir, and creates both if need be, private to their
// owner. It reads the whole file, to check it, before it writes anything.
//
// It returns [ErrInUse], [ErrDamaged] or [ErrNewerFormat], and then leaves the
// file as it was. Any other error is the system's, and says nothing of the file.
func Open(dir string) (warren.Store, error) {
	s := &boltStore{path: filepath.Join(dir, fileName)}
	_, err := os.Stat(s.path)
	if errors.Is(err, fs.ErrNotExist) {
		err = create(dir, s.path)
	}
	if err == nil {
		err = verify(s.path)
	}
	if err == nil {
		s.db, err = openFile(s.path, os.O_RDWR)
	}
	if err != nil {
		return nil, fmt.Errorf("boltstore: %s: %w", s.path, err)
	}
	_ = os.Remove(s.path + draftSuffix) // a crash may have left it
	return s, nil
}

// openFile takes the flags of [os.OpenFile].
func openFile(path string, flags int) (*bolt.DB, error) {
	// Without a list of free pages on disk, a commit does not grow with the file.
	db, err := bolt.Open(path, 0o600, &bolt.Options{
		Timeout: lockTimeout, ReadOnly: flags == os.O_RDONLY, NoFreelistSync: true, FreelistType: bolt.FreelistMapType, NoStatistics: true,
		OpenFile: func(name string, _ int, mode os.FileMode) (*os.File, error) { return os.OpenFile(name, flags, mode) },
	})
	if errors.Is(err, bolterrors.ErrTimeout) {
		err = ErrInUse
	}
	return db, err
}

// reopen is the only way on once bbolt has failed to map a file that has grown.
// It lets go of the lock, so it checks that no other broker has written since:
// the transaction that failed must still be the next one.
func (s *boltStore) reopen() error {
	_ = s.db.Close() // nothing is left to write
	db, err := openFile(s.path, os.O_RDWR)
	if err != nil {
		return fmt.Errorf("cannot open %s again: %w", s.path, err)
	}
	err = db.View(func(tx *bolt.Tx) error {
		if tx.ID()+1 != s.commit {
			return fmt.Errorf("%s has been %w", s.path, ErrInUse)
		}
		return nil
	})
	if err != nil {
		return errors.Join(err, db.Close())
	}
	s.db = db
	return nil
}

// create gives the file its name only once it is complete, so that a crash
// cannot leave one that looks damaged. The lock on the draft keeps two brokers
// from replacing each other's file.
func create(dir, path string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	draft := path + draftSuffix
	db, err := openFile(draft, os.O_RDWR|os.O_CREATE)
	if err != nil && !errors.Is(err, ErrInUse) && os.Remove(draft) == nil { // left by such a crash
		db, err = openFile(draft, os.O_RDWR|os.O_CREATE)
	}
	if err != nil {
		return err
	}
	defer db.Close()
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		return err // nil if another broker has just made it
	}
	err = db.Update(func(tx *bolt.Tx) error {
		for _, name := range append(buckets[:], formatBucket) {
			if _, err := tx.CreateBucketIfNotExists(name); err != nil {
				return err
			}
		}
		return ensureVersion(tx)
	})
	if runtime.GOOS == "windows" { // which neither renames nor replaces a file that is open
		err = errors.Join(err, db.Close())
	}
	if err == nil {
		err = os.Rename(draft, path)
	}
	if err != nil {
		return err
	}
	if d, err := os.Open(dir); err == nil {
		_ = d.Sync() // not every system can sync a directory
		d.Close()
	}
	return nil
}
