package boltstore

import (
	"cmp"
	"io"
	"math/rand/v2"
	"os"

	"github.com/warren/warren/internal/store"
)

// reserve is a file of padding. Even a delete has to be written, so a full disk could
// never be emptied without one. It stays while the store is closed, since the disk may
// fill up meanwhile. Once it has been given up, no record is put until it is back.
type reserve struct {
	path string
	size int64 // an eighth of which will do
	held bool
}

func (r *reserve) ensure() error {
	if r.held {
		return nil
	}
	file, err := os.OpenFile(r.path, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	had, err := file.Seek(0, io.SeekEnd)
	if err == nil {
		var added int64
		added, err = io.CopyN(file, rand.NewChaCha8([32]byte{}), r.size-had) // a file system may compress zeros
		if had+added >= r.size/8 {
			err = nil
		}
	}
	err = cmp.Or(err, file.Close())
	r.held = err == nil
	return err
}

// release reports whether there was a reserve.
func (r *reserve) release() bool {
	r.held = false
	return os.Remove(r.path) == nil
}

// withReserve runs something that leads to free space, and may use the reserve for it.
func (s *boltStore) withReserve(free func() error) error {
	err := free()
	if err != nil && s.reserve.release() {
		err = free()
	}
	return err
}

// deleteWithoutLog puts deletes straight into a checkpoint. The log would grow with
// each, and could use up the reserve before any file was empty, whereas bbolt uses its
// pages again. If it fails, the same deletes may be given again.
func (s *boltStore) deleteWithoutLog(changes []store.Change) error {
	if err := s.relock(); err != nil {
		return err
	}
	if err := s.apply(func(f *frame) error { return s.encode(f, changes) }); err != nil {
		return err
	}
	s.unlogged = true
	err := s.withReserve(s.checkpoint)
	if err != nil {
		for id := range singleDeletes(changes) {
			s.removed[id] = true
		}
	}
	return err
}
