package boltstore

import (
	"cmp"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"

	bolt "go.etcd.io/bbolt"
)

// Backup holds up writes only while it copies the checkpoint. The copy gets its name
// last, so a backup that was cut short cannot be mistaken for a whole one.
func (s *boltStore) Backup(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	if entries, err := os.ReadDir(dir); err != nil || len(entries) > 0 {
		return cmp.Or(err, fmt.Errorf("%s is not empty", dir))
	}
	path := filepath.Join(dir, fileName)
	sizes, err := s.beginBackup(path + draftSuffix)
	if err != nil {
		return err
	}
	defer s.endBackup()
	for number, size := range sizes {
		if err := copyStart(filepath.Join(dir, logName(number)), s.log.path(number), int64(size)); err != nil {
			return err
		}
	}
	if err := syncDirectory(dir); err != nil {
		return err
	}
	return install(path+draftSuffix, path)
}

// beginBackup copies the checkpoint, and returns the files that go with it.
func (s *boltStore) beginBackup(path string) (sizes map[uint64]uint64, err error) {
	s.writing.Lock()
	defer s.writing.Unlock()
	if s.closed {
		return nil, fs.ErrClosed
	}
	if err := s.withReserve(s.checkpoint); err != nil {
		return nil, err
	}
	err = s.db.View(func(tx *bolt.Tx) error {
		return writeNew(path, func(to io.Writer) error {
			_, err := tx.WriteTo(to)
			return err
		})
	})
	if err == nil {
		s.backups++
	}
	return maps.Clone(s.log.sizes), err
}

func (s *boltStore) endBackup() {
	s.writing.Lock()
	defer s.writing.Unlock()
	s.backups--
}

func copyStart(to, from string, size int64) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	return writeNew(to, func(to io.Writer) error {
		_, err := io.CopyN(to, source, size)
		return err
	})
}

func writeNew(path string, fill func(io.Writer) error) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	return cmp.Or(fill(file), file.Sync(), file.Close())
}
