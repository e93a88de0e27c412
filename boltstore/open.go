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
// owner. It checks all but the messages before it writes anything; those are checked
// when they are read. A directory in an earlier format is brought up to date.
//
// It returns [ErrInUse], [ErrDamaged] or [ErrNewerFormat], and then leaves the
// files as they were. Any other error comes from the operating system, and does not
// mean that the files are damaged.
func Open(dir string) (warren.Store, error) {
	s, err := open(dir, realSystem)
	if err == nil {
		return s, nil
	}
	if named := new(fs.PathError); errors.As(err, &named) {
		return nil, fmt.Errorf("boltstore: %w", err)
	}
	return nil, fmt.Errorf("boltstore: %s: %w", filepath.Join(dir, fileName), err)
}

func open(dir string, sys system) (*boltStore, error) {
	s := newStore(dir, sys)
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
		return nil, err
	}
	if isVersion1(s.db) {
		if err := migrate(s.db, dir, sys); err != nil {
			return nil, err
		}
		return open(dir, sys)
	}
	if err = s.db.View(s.loadCheckpoint); err == nil {
		err = s.log.open(s.saved, s.index.apply)
	}
	if err == nil {
		err = s.index.check(s.log.sizes)
	}
	if err != nil {
		return nil, errors.Join(err, s.db.Close())
	}
	_ = os.Remove(s.path + draftSuffix) // a crash may have left it
	_ = s.reserve.ensure()              // a disk that is full must still be emptied
	return s, nil
}

// openFile takes the flags of [os.OpenFile].
func openFile(path string, flags int) (*bolt.DB, error) {
	var file *os.File
	// Without a list of free pages on disk, a commit does not grow with the file.
	db, err := bolt.Open(path, 0o600, &bolt.Options{
		Timeout: lockTimeout, ReadOnly: flags == os.O_RDONLY, NoFreelistSync: true, FreelistType: bolt.FreelistMapType, NoStatistics: true,
		OpenFile: func(name string, _ int, mode os.FileMode) (_ *os.File, err error) {
			file, err = os.OpenFile(name, flags, mode)
			return file, err
		},
	})
	if errors.Is(err, bolterrors.ErrTimeout) {
		return nil, ErrInUse
	}
	if err == nil && !isNamed(file, path) { // a migration replaced it before the lock was had
		return nil, errors.Join(ErrInUse, db.Close())
	}
	return db, err
}

func isNamed(file *os.File, path string) bool {
	opened, _ := file.Stat()
	named, _ := os.Stat(path)
	return os.SameFile(opened, named)
}

// reopen is the only way on once bbolt has failed to map a file that has grown.
// It lets go of the lock, so it checks that no other broker has written since:
// the transaction that failed must still be the next one.
func (s *boltStore) reopen() error {
	_ = s.db.Close() // nothing is left to write
	s.unlocked = true
	db, err := openFile(s.path, os.O_RDWR)
	if err != nil {
		return fmt.Errorf("cannot open %s again: %w", s.path, err)
	}
	err = db.View(func(tx *bolt.Tx) error {
		if tx.ID()+1 != s.commit || s.log.hasGrown() {
			return fmt.Errorf("%s has been %w", s.path, ErrInUse)
		}
		return nil
	})
	if err != nil {
		return errors.Join(err, db.Close())
	}
	s.db, s.unlocked = db, false
	return nil
}

// relock tries again after a reopen that failed.
func (s *boltStore) relock() error {
	if !s.unlocked {
		return nil
	}
	return s.reopen()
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
	logs, err := listLogs(dir) // first, since they come after the file
	if _, missing := os.Stat(path); !errors.Is(missing, fs.ErrNotExist) {
		return missing // nil if another broker has just made it
	}
	if len(logs) > 0 {
		_ = os.Remove(draft)
		return damaged("it is missing, though the directory has messages")
	}
	if err == nil {
		err = db.Update(func(tx *bolt.Tx) error {
			if tx.Bucket(formatBucket) != nil {
				return nil // the draft was complete
			}
			return createBuckets(tx)
		})
	}
	if err != nil {
		return err
	}
	return install(draft, path, db)
}

// install gives a draft its name, while the locks of the open files keep others out.
func install(draft, path string, open ...*bolt.DB) error {
	if runtime.GOOS == "windows" { // which neither renames nor replaces a file that is open
		for _, db := range open {
			if err := db.Close(); err != nil {
				return err
			}
		}
	}
	if err := os.Rename(draft, path); err != nil {
		return err
	}
	return syncDirectory(filepath.Dir(path))
}
