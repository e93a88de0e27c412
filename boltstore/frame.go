package boltstore

import (
	"cmp"
	"encoding/binary"
	"slices"
	"unsafe"

	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/store"
)

// The kinds of entry in a frame.
const (
	chunkEntry  = iota + 1 // new messages of one lane
	movedEntry             // a chunk that replaces the extents in its range
	deleteEntry            // of one message
	dropEntry              // of a whole extent
	putRecordEntry
	deleteRecordEntry
)

const (
	chunkHeaderSize = 5 // its kind, and the length of the rest
	// extentSize bounds what has to be read to get at one message.
	extentSize = 256 << 10
	// leastShared is the smallest message that is written once for all the queues that
	// take it in one frame.
	leastShared = 256
)

// record is a stored message.
type record struct {
	id             uint64
	size, bodySize uint32
	head           []byte
	tail           string
}

// frame builds what one write adds to the log.
type frame struct {
	start  position
	bytes  []byte
	puts   []*store.Change
	chunk  []record
	shared map[*byte]sharedTail
}

// sharedTail is where the frame has a tail already.
type sharedTail struct {
	offset   uint64
	size     int
	checksum uint32 // 0 until it is needed
}

func (f *frame) begin(at position) {
	f.start, f.bytes = at, append(f.bytes[:0], make([]byte, frameHeaderSize)...)
	if f.shared == nil {
		f.shared = map[*byte]sharedTail{}
	}
}

// end lets go of the messages, and of buffers that have grown large.
func (f *frame) end() {
	const mostBytesKept = 6 << 20
	clear(f.shared)
	clear(f.puts)
	if cap(f.bytes) > mostBytesKept {
		*f = frame{}
	}
}

func (f *frame) add(kind byte, numbers ...uint64) {
	f.bytes = appendUvarints(append(f.bytes, kind), numbers...)
}

func (f *frame) setRecord(c *store.Change) {
	if c.Head == nil {
		f.add(deleteRecordEntry, uint64(c.Table), c.Key)
		return
	}
	f.add(putRecordEntry, uint64(c.Table), c.Key, uint64(len(c.Head)+len(c.Tail)))
	f.bytes = append(append(f.bytes, c.Head...), c.Tail...)
}

func (f *frame) deleteMessage(lane store.Lane, r record) {
	f.add(deleteEntry, lane.Owner, uint64(lane.Number), r.id, uint64(r.size), uint64(r.bodySize))
}

func (f *frame) dropExtent(e *extent) {
	f.add(dropEntry, e.Lane.Owner, uint64(e.Lane.Number), e.First)
}

func compareLanes(a, b store.Lane) int {
	return cmp.Or(cmp.Compare(a.Owner, b.Owner), cmp.Compare(a.Number, b.Number))
}

// putMessages adds the new messages among the changes, lane by lane. They go on in
// the lane's last extent, as long as that has room and is in the same file.
func (f *frame) putMessages(changes []store.Change, lastOf func(store.Lane) extent) {
	f.puts = f.puts[:0]
	for i := range changes {
		if c := &changes[i]; c.Table == store.Messages && c.Head != nil {
			f.puts = append(f.puts, c)
		}
	}
	slices.SortFunc(f.puts, func(a, b *store.Change) int { return cmp.Or(compareLanes(a.Lane, b.Lane), cmp.Compare(a.Key, b.Key)) })
	for i := 0; i < len(f.puts); {
		first := f.puts[i]
		sum, room, previous := store.Extent{Lane: first.Lane, First: first.Key}, int64(extentSize), span{}
		if i == 0 || f.puts[i-1].Lane != first.Lane {
			if e := lastOf(first.Lane); e.file == f.start.file && e.written+int64(first.Size) <= room {
				room, previous = room-e.written, e.chunk
			}
		}
		f.chunk = f.chunk[:0]
		for ; i < len(f.puts) && f.puts[i].Lane == first.Lane && (room >= int64(f.puts[i].Size) || len(f.chunk) == 0); i++ {
			c := f.puts[i]
			f.chunk = append(f.chunk, record{c.Key, c.Size, c.BodySize, c.Head, c.Tail})
			room, sum.Last, sum.Deadline = room-int64(c.Size), c.Key, max(sum.Deadline, c.Deadline)
		}
		f.putChunk(chunkEntry, sum, previous, f.chunk)
		clear(f.chunk)
	}
}

// addsTo reports whether putMessages found any for a lane.
func (f *frame) addsTo(lane store.Lane) bool {
	_, found := slices.BinarySearchFunc(f.puts, lane, func(c *store.Change, lane store.Lane) int { return compareLanes(c.Lane, lane) })
	return found
}

// putChunk takes the lane, the range and the deadline from sum.
func (f *frame) putChunk(kind byte, sum store.Extent, previous span, records []record) {
	sum.Count, sum.Bytes, sum.BodyBytes = len(records), 0, 0
	for i := range records {
		sum.Bytes += int64(records[i].size)
		sum.BodyBytes += int64(records[i].bodySize)
	}
	start := len(f.bytes)
	f.bytes = append(f.bytes, kind, 0, 0, 0, 0)
	f.bytes = appendUvarints(appendSummary(f.bytes, sum), previous.offset, previous.length)
	id := sum.First
	for i := range records {
		f.putRecord(&records[i], records[i].id-id)
		id = records[i].id
	}
	binary.BigEndian.PutUint32(f.bytes[start+1:], uint32(len(f.bytes)-start-chunkHeaderSize+checksumSize))
	f.bytes = binary.BigEndian.AppendUint32(f.bytes, checksum(nil, f.bytes[start:]))
}

func (f *frame) putRecord(r *record, idStep uint64) {
	f.bytes = appendUvarints(f.bytes, idStep, uint64(r.size), uint64(r.bodySize), uint64(len(r.head)), uint64(len(r.tail)))
	f.bytes = append(f.bytes, r.head...)
	if len(r.tail) >= leastShared {
		address := unsafe.StringData(r.tail)
		if t := f.shared[address]; t.size == len(r.tail) {
			if t.checksum == 0 {
				t.checksum = checksum(nil, f.bytes[t.offset-f.start.offset:][:t.size])
				f.shared[address] = t
			}
			f.bytes = appendUvarints(f.bytes, t.offset, uint64(t.checksum))
			return
		}
		f.shared[address] = sharedTail{offset: f.start.offset + uint64(len(f.bytes)) + 1, size: len(r.tail)}
	}
	f.bytes = append(append(f.bytes, 0), r.tail...)
}

func appendSummary(dst []byte, e store.Extent) []byte {
	return appendUvarints(dst, e.Lane.Owner, uint64(e.Lane.Number), e.First, e.Last, uint64(e.Count), uint64(e.Bytes), uint64(e.BodyBytes), e.Deadline)
}

func appendUvarints(dst []byte, numbers ...uint64) []byte {
	for _, n := range numbers {
		dst = binary.AppendUvarint(dst, n)
	}
	return dst
}

// decoder gives zeros once it has failed, and then has nothing left.
type decoder struct {
	rest   []byte
	failed bool
}

func (d *decoder) number() uint64 {
	n, size := binary.Uvarint(d.rest)
	if size <= 0 {
		*d = decoder{failed: true}
		return 0
	}
	d.rest = d.rest[size:]
	return n
}

func (d *decoder) bytes(size uint64) (b []byte) {
	if size > uint64(len(d.rest)) {
		*d = decoder{failed: true}
		return nil
	}
	b, d.rest = d.rest[:size], d.rest[size:]
	return b
}

func (d *decoder) text(size uint64) string { return message.View(d.bytes(size)) }

func (d *decoder) lane() store.Lane { return store.Lane{Owner: d.number(), Number: uint16(d.number())} }

func (d *decoder) span() span { return span{d.number(), d.number()} }

func (d *decoder) summary() store.Extent {
	return store.Extent{
		Lane: d.lane(), First: d.number(), Last: d.number(),
		Count: int(d.number()), Bytes: int64(d.number()), BodyBytes: int64(d.number()), Deadline: d.number(),
	}
}
