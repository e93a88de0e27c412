package boltstore

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"sync"

	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/store"
)

func (s *boltStore) Read(lane store.Lane, first, last uint64, visit func(key uint64, head []byte, tail string) error) error {
	s.removing.RLock()
	defer s.removing.RUnlock()
	buffer := readBuffers.Get().(*readBuffer)
	defer readBuffers.Put(buffer)
	for _, e := range s.index.between(lane, first, last) {
		buffer.used = 0
		records, err := s.readExtent(&e, first, last, buffer)
		if err != nil {
			return err
		}
		for _, r := range records {
			if err := visit(r.id, r.head, r.tail); err != nil {
				return err
			}
		}
	}
	return nil
}

// readBuffer is room for records that are needed only for a moment. Using it again takes
// a third off the time to read large messages back.
type readBuffer struct {
	data []byte
	used uint64
}

var readBuffers = sync.Pool{New: func() any { return new(readBuffer) }}

// take returns that many bytes. A nil buffer allocates them, as any does for a huge record.
func (b *readBuffer) take(size uint64) []byte {
	const largest = 4 << 20
	if b == nil || b.used+size > largest {
		return make([]byte, size)
	}
	start := b.used
	b.used += size
	if b.used > uint64(len(b.data)) {
		b.data = make([]byte, min(2*b.used, largest)) // what was taken before stays in the old one
	}
	return b.data[start:b.used:b.used]
}

// readExtent returns the messages in a range that have not been deleted. They point into
// buffer, which may be nil. It opens the file for itself, so that the number of open files
// does not grow with the log.
func (s *boltStore) readExtent(e *extent, first, last uint64, buffer *readBuffer) ([]record, error) {
	file, err := os.Open(s.log.path(e.file))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	r := extentReader{extent: e, from: file, buffer: buffer, first: first, last: last}
	chunks, err := r.readChunks()
	if err != nil {
		return nil, err
	}
	records := make([]record, 0, e.Count)
	for _, c := range slices.Backward(chunks) {
		if records, err = r.appendRecords(records, c); err != nil {
			return nil, err
		}
	}
	return records, nil
}

// isLost reports whether reading an extent has failed for the state of its file, and
// not for want of something, such as a file descriptor.
func isLost(err error) bool {
	var failed *fs.PathError
	return errors.Is(err, ErrDamaged) || errors.As(err, &failed) && (failed.Op == "read" || errors.Is(err, fs.ErrNotExist))
}

type extentReader struct {
	*extent
	from        *os.File
	buffer      *readBuffer
	first, last uint64
}

type chunk struct {
	store.Extent
	at      span
	records []byte
}

func (r *extentReader) damagedAt(at span) error {
	return damaged("%s is not as it was written, in the %d bytes from byte %d", r.from.Name(), at.length, at.offset)
}

func (r *extentReader) read(at span) ([]byte, error) {
	data := r.buffer.take(at.length)
	_, err := r.from.ReadAt(data, int64(at.offset))
	if errors.Is(err, io.EOF) {
		err = r.damagedAt(at)
	}
	return data, err
}

// readChunks follows the chain back as far as the range goes.
func (r *extentReader) readChunks() (chunks []chunk, err error) {
	for at := r.chunk; at != (span{}); {
		data, err := r.read(at)
		if err != nil {
			return nil, err
		}
		if data, err = stripChecksum(nil, data); err != nil {
			return nil, r.damagedAt(at)
		}
		d := decoder{rest: data}
		d.bytes(chunkHeaderSize)
		sum, previous := d.summary(), d.span()
		if d.failed || sum.Lane != r.Lane || sum.First < r.First || sum.Last > r.Last || previous.offset >= at.offset {
			return nil, r.damagedAt(at)
		}
		if sum.First <= r.last {
			chunks = append(chunks, chunk{sum, at, d.rest})
		}
		if sum.First <= r.first {
			break
		}
		at = previous
	}
	return chunks, nil
}

func (r *extentReader) appendRecords(records []record, c chunk) ([]record, error) {
	d := decoder{rest: c.records}
	for id := c.First; len(d.rest) > 0; {
		id += d.number()
		next := record{id: id, size: uint32(d.number()), bodySize: uint32(d.number())}
		headSize, tailSize := d.number(), d.number()
		next.head = d.bytes(headSize)
		shared, sum := span{d.number(), tailSize}, uint64(0)
		if shared.offset == 0 {
			next.tail = d.text(tailSize)
		} else {
			sum = d.number()
		}
		if _, deleted := slices.BinarySearch(r.deleted, id); deleted || id < r.first || id > r.last {
			continue
		}
		if shared.offset != 0 {
			tail, err := r.read(shared)
			if err != nil {
				return nil, err
			}
			if uint64(checksum(nil, tail)) != sum {
				return nil, r.damagedAt(shared)
			}
			next.tail = message.View(tail)
		}
		records = append(records, next)
	}
	if d.failed {
		return nil, r.damagedAt(c.at)
	}
	return records, nil
}
