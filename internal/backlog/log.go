package backlog

import (
	"slices"
	"unsafe"
	"weak"

	"github.com/warren/warren/internal/clock"
	"github.com/warren/warren/internal/memory"
	"github.com/warren/warren/internal/message"
)

const (
	smallestSegment  = 512
	largestSegment   = 16 << 10
	largestOfRefs    = 4 << 10 // for a segment that begins with a reference
	segmentOverhead  = 96      // its struct, and its weak pointer
	blockHeaderSize  = int(unsafe.Sizeof(blockHeader{}))
	recordHeaderSize = int(unsafe.Sizeof(recordHeader{}))
	referenceSize    = int(unsafe.Sizeof(reference{}))
)

// segment is a piece of a log. It is written once and never reused, since
// deliveries point into its block.
//
// Its whole block is charged to the budget when it is made, and the overhead of its
// records as they are written, many at a time. When the reader leaves it, it stays
// charged for as long as any message that was popped from it is not released.
type segment struct {
	block []byte            // a blockHeader, then records end to end, then zeros
	refs  []*message.Packed // what its references refer to
	next  *segment
}

// blockHeader is in the block so that it can be found from any message there.
type blockHeader struct {
	users   int32 // the log while it has the segment, and each message that was popped and not released
	charged int32 // to the budget
}

// recordHeader is followed by an embedded message, or is part of a reference.
type recordHeader struct {
	sequence uint64 // never 0
	deadline clock.Instant
}

// reference is the record of a message that is an allocation of its own.
type reference struct {
	recordHeader
	embeddedSize uint32 // the start of an embedded message; 0 tells a reference from one
	index        uint32 // in refs
	requeues     uint32
	storedIn     uint16
	_            uint16
}

func (s *segment) header() *blockHeader { return (*blockHeader)(unsafe.Pointer(&s.block[0])) }

// record returns the record at an offset, as a reference whether or not it is one.
func (s *segment) record(at int) *reference { return (*reference)(unsafe.Pointer(&s.block[at])) }

func (s *segment) endsAt(at int) bool {
	return at+referenceSize > len(s.block) || s.record(at).sequence == 0
}

// entry returns the record at an offset, and the offset of the next.
func (s *segment) entry(at int) (Entry, int) {
	r := s.record(at)
	if r.embeddedSize == 0 {
		return Entry{s.refs[r.index], r.sequence, r.deadline, Marks{r.requeues, r.storedIn}}, at + referenceSize
	}
	p := message.At(s.block, at+recordHeaderSize)
	return Entry{p, r.sequence, r.deadline, Marks{}}, at + recordSize(p.Size())
}

func recordSize(messageSize int) int { return (recordHeaderSize + messageSize + 7) &^ 7 }

// writer is the end of a log at which records are added.
type writer struct {
	segment *segment
	end     int32
	refs    int32 // in use
	prepaid int32 // further records whose overhead is charged
}

// append copies c into the log or, if e has a message, refers to that. It returns
// the bytes that it has charged for segments.
func (w *writer) append(budget *memory.Budget, c *message.Contents, e Entry) (charged int64) {
	size := referenceSize
	if e.Message == nil {
		size = recordSize(c.Size())
	}
	s := w.segment
	if s == nil || int(w.end)+size > len(s.block) || e.Message != nil && s.refs != nil && int(w.refs) == len(s.refs) {
		charged = w.grow(budget, size, e.Message != nil)
		s = w.segment
	}
	at := int(w.end)
	r := s.record(at)
	r.sequence, r.deadline = e.Sequence, e.Deadline
	if e.Message == nil {
		if w.prepaid == 0 {
			charged += w.prepay(budget, size)
		}
		w.prepaid--
		c.PackInto(s.block, at+recordHeaderSize)
	} else {
		if s.refs == nil {
			s.refs = make([]*message.Packed, affordable(budget, min(len(s.block)-at, largestOfRefs)/referenceSize, 8))
			charged += s.charge(budget, memory.Rounded(8*len(s.refs)))
		}
		s.refs[w.refs], r.index, r.requeues, r.storedIn = e.Message, uint32(w.refs), e.Requeues, e.StoredIn
		w.refs++
	}
	w.end += int32(size)
	return charged
}

// grow starts a segment with room for a record of that size. Segments get larger
// while the traffic lasts, as far as the budget allows.
func (w *writer) grow(budget *memory.Budget, record int, isReference bool) (charged int64) {
	size := min(max(4*int(w.end), smallestSegment), largestSegment)
	if isReference {
		size = min(size, largestOfRefs)
	}
	size = max(int(min(int64(size), budget.Headroom())), blockHeaderSize+record)
	s := &segment{block: slices.Grow([]byte(nil), size)}
	s.block = s.block[:cap(s.block)] // as the allocator has rounded it up
	s.header().users = 1
	if w.segment != nil {
		w.segment.next = s
	}
	*w = writer{segment: s, end: int32(blockHeaderSize)}
	return s.charge(budget, int64(len(s.block)+segmentOverhead))
}

// prepay charges the overhead of as many records of that size as the segment has
// room for, so that most appends leave the budget alone.
func (w *writer) prepay(budget *memory.Budget, record int) (charged int64) {
	w.prepaid = int32(affordable(budget, (len(w.segment.block)-int(w.end))/record, memory.Overhead))
	return w.segment.charge(budget, int64(w.prepaid)*memory.Overhead)
}

// affordable returns how many of the wanted items may be taken ahead of need.
func affordable(budget *memory.Budget, wanted int, size int64) int {
	return int(max(min(int64(wanted), budget.Headroom()/size), 1))
}

func (s *segment) charge(budget *memory.Budget, bytes int64) int64 {
	s.header().charged += int32(bytes)
	budget.Take(bytes)
	return bytes
}

// log is a first-in, first-out chain of segments. The reader goes by length alone,
// so it never looks at what a concurrent writer may be changing.
type log struct {
	head   *segment // nil while the log is idle
	at     int      // of the front record, if length is not 0
	length int
	writer writer // unless a Tail has it

	// The last segment of an idle log is neither counted nor kept alive. If the
	// next message comes before the garbage collector, the segment goes on.
	idle weak.Pointer[segment]
}

// resume prepares an idle log for an append, and returns the bytes that it charged.
func (l *log) resume(budget *memory.Budget) int64 {
	s := l.idle.Value()
	if s == nil || int64(len(s.block)) > 2*budget.Headroom() {
		l.writer, l.idle = writer{}, weak.Pointer[segment]{}
		return 0
	}
	l.head, l.writer.segment = s, s
	budget.Take(int64(s.header().charged))
	return int64(s.header().charged)
}

// suspend makes the log idle if nothing uses its last segment, and returns the
// bytes to give back.
func (l *log) suspend() int64 {
	s := l.head
	if l.length > 0 || s == nil || s != l.writer.segment || s.header().users > 1 {
		return 0
	}
	if l.idle == (weak.Pointer[segment]{}) {
		l.idle = weak.Make(s)
	}
	l.head, l.writer.segment = nil, nil
	return int64(s.header().charged)
}

// seekFront moves on to the next segment if the front record is there, and returns
// the bytes to give back.
func (l *log) seekFront() int64 {
	s := l.head
	if l.length == 0 || !s.endsAt(l.at) {
		return 0
	}
	l.head, l.at, l.idle = s.next, blockHeaderSize, weak.Pointer[segment]{}
	s.next = nil
	h := s.header() // from here on, it counts only its block and the messages that are still out
	freed := max(h.charged-int32(len(s.block))-(h.users-1)*memory.Overhead, 0)
	h.charged -= freed
	return int64(freed) + h.release()
}

// release returns the bytes to give back.
func (h *blockHeader) release() int64 {
	h.users--
	if h.users > 0 {
		return 0
	}
	return int64(h.charged)
}

func (l *log) front() *recordHeader { return &l.head.record(l.at).recordHeader }

// pop needs a seekFront afterwards.
func (l *log) pop() (e Entry) {
	s := l.head
	if r := s.record(l.at); r.embeddedSize == 0 {
		e, l.at = s.entry(l.at)
		s.refs[r.index] = nil
	} else {
		e, l.at = s.entry(l.at)
		s.header().users++
	}
	l.length--
	return e
}

func (l *log) all(yield func(Entry) bool) {
	s, at := l.head, l.at
	for range l.length {
		if s.endsAt(at) {
			s, at = s.next, blockHeaderSize
		}
		var e Entry
		if e, at = s.entry(at); !yield(e) {
			return
		}
	}
}
