package boltstore

import (
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"syscall"

	"github.com/warren/warren/internal/store"
)

// reserve is a file of padding. Even a delete has to be written, so a full disk could
// never be emptied without one. It stays while the store is closed, since the disk may
// fill up meanwhile. Once it has been given up, no record is put until it is back.
type reserve struct {
	path string
	size int64 // an eighth of which will do
	has  int64
}

func (r *reserve) held() bool  { return r.has >= r.size/8 }
func (r *reserve) whole() bool { return r.has >= r.size }

// ensure takes as much of its size as the disk has, and fails if that will not do.
func (r *reserve) ensure() error {
	if r.whole() {
		return nil
	}
	if err := r.grow(); !r.held() {
		return err
	}
	return nil
}

func (r *reserve) grow() error {
	file, err := os.OpenFile(r.path, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	if r.has, err = file.Seek(0, io.SeekEnd); err == nil {
		var added int64
		added, err = io.CopyN(file, rand.NewChaCha8([32]byte{}), r.size-r.has) // a file system may compress zeros
		r.has += added
	}
	if err := file.Close(); err != nil {
		r.has = 0
		return err
	}
	return err
}

// release reports whether there was a reserve.
func (r *reserve) release() bool {
	r.has = 0
	return os.Remove(r.path) == nil
}

// withReserve runs something that leads to free space, and may use the reserve for it.
// It takes back what is left at once, or whoever has filled the disk would take that too.
func (s *boltStore) withReserve(free func() error) error {
	err := free()
	lacksDescriptor := errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) // which room would not mend
	if err != nil && !lacksDescriptor && s.reserve.release() {
		err = free()
		_ = s.reserve.ensure() // the next put reports it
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
