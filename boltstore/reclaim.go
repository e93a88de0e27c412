package boltstore

import (
	"errors"
	"io/fs"
	"math"
	"slices"

	"github.com/warren/warren/internal/store"
)

// Reclaim removes the files that have no message left. Once over half of the log is
// waste, it also copies the messages of the emptiest file to the end, if they fit, so
// that a few which stay cannot keep much.
func (s *boltStore) Reclaim(short bool) (more bool, err error) {
	s.writing.Lock()
	defer s.writing.Unlock()
	if s.unlocked {
		return false, nil
	}
	short = short || !s.reserve.whole()
	if s.lastFileIsWaste(short) {
		if err := s.withReserve(s.log.roll); err != nil {
			return false, err
		}
	}
	if s.saved.file != s.log.end.file || len(s.deadFiles()) > 0 {
		if err := s.removeDeadFiles(); err != nil {
			return false, err
		}
	}
	file := s.emptiestFile(short)
	if file == 0 || s.backups > 0 || s.index.weights[file]-s.reserve.has > s.Free() {
		return false, nil
	}
	err = s.withReserve(func() error { return s.appendFrame(func(f *frame) error { return s.moveOut(f, file) }) })
	if isLost(err) {
		s.unmovable = append(s.unmovable, file)
	}
	if err != nil {
		return false, err
	}
	return true, s.removeDeadFiles()
}

// lastFileIsWaste reports whether to end the file early, so that it can go.
func (s *boltStore) lastFileIsWaste(short bool) bool {
	end := s.log.end
	if short {
		return end.offset >= s.system.fileSize/64 && s.isSparse(end.file)
	}
	return end.offset >= s.system.fileSize/4 && s.index.weights[end.file] == 0
}

func (s *boltStore) isSparse(file uint64) bool {
	return 2*s.index.weights[file] < int64(s.log.sizes[file])
}

func (s *boltStore) deadFiles() (numbers []uint64) {
	if s.backups > 0 {
		return nil
	}
	for number := range s.log.sizes {
		if number < s.log.end.file && s.index.weights[number] == 0 {
			numbers = append(numbers, number)
		}
	}
	return numbers
}

// removeDeadFiles first takes a checkpoint, which has whatever else those files said.
func (s *boltStore) removeDeadFiles() error {
	if err := s.withReserve(s.checkpoint); err != nil {
		return err
	}
	s.removing.Lock()
	defer s.removing.Unlock()
	for _, number := range s.deadFiles() {
		if err := s.system.remove(s.log.path(number)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		delete(s.log.sizes, number)
		_ = s.reserve.ensure() // before anybody else takes the room
	}
	return nil
}

// emptiestFile returns 0 if none is worth copying. A queue that is being drained
// soon empties its file unaided, so one file's worth of waste is let be.
func (s *boltStore) emptiestFile(short bool) (emptiest uint64) {
	excess, least := -int64(s.system.fileSize), math.Inf(1)
	for number, size := range s.log.sizes {
		if number == s.log.end.file {
			continue
		}
		weight := s.index.weights[number]
		excess += int64(size) - 2*weight
		if share := float64(weight) / float64(size); share < least && s.isSparse(number) && !slices.Contains(s.unmovable, number) {
			emptiest, least = number, share
		}
	}
	if excess <= 0 && !short {
		return 0
	}
	return emptiest
}

// moveOut copies a file's messages into a frame. Extents that are neighbours in
// their lane become one, as far as they fit.
func (s *boltStore) moveOut(f *frame, file uint64) error {
	for _, extents := range s.index.lanes {
		for i := 0; i < len(extents); {
			if extents[i].file != file {
				i++
				continue
			}
			sum := store.Extent{Lane: extents[i].Lane, First: extents[i].First}
			var records []record
			for ; i < len(extents) && extents[i].file == file && (records == nil || sum.Bytes+extents[i].Bytes <= extentSize); i++ {
				e := extents[i]
				more, err := s.readExtent(e, e.First, e.Last, nil)
				if err != nil {
					return err
				}
				records = append(records, more...)
				sum.Last, sum.Bytes, sum.Deadline = e.Last, sum.Bytes+e.Bytes, max(sum.Deadline, e.Deadline)
			}
			f.putChunk(movedEntry, sum, span{}, records)
		}
	}
	return nil
}
