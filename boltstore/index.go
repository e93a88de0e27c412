package boltstore

import (
	"cmp"
	"encoding/binary"
	"maps"
	"slices"
	"sync"

	"github.com/warren/warren/internal/store"
)

// span is some bytes of a file.
type span struct{ offset, length uint64 }

// extent is messages of one lane in one file. It is a chain of chunks, each of which
// says where the one before it is, so its size in memory does not depend on how
// many writes it took. Its sums leave out the deleted messages.
type extent struct {
	store.Extent
	key     uint64 // in the checkpoint
	file    uint64
	chunk   span     // the last
	written int64    // its bytes, deleted or not
	deleted []uint64 // ids, in order
}

// weight is about the most that the extent would take if it were written again.
func (e *extent) weight() int64 {
	const perMessage = 64
	return e.Bytes + perMessage*int64(e.Count)
}

// index is what the log amounts to. Only the store's writer changes it, so that one
// may read it without the lock.
type index struct {
	mu      sync.Mutex
	lanes   map[store.Lane][]*extent // each in order
	weights map[uint64]int64         // of the extents in each file that has any
	lastKey uint64

	// Since the last checkpoint, with nil for what has gone.
	records [store.Messages]map[uint64][]byte
	extents map[uint64]*extent
}

func newIndex() index {
	return index{lanes: map[store.Lane][]*extent{}, weights: map[uint64]int64{}, records: [...]map[uint64][]byte{{}, {}}, extents: map[uint64]*extent{}}
}

func (x *index) forgetChanges() {
	x.records, x.extents = [...]map[uint64][]byte{{}, {}}, map[uint64]*extent{}
}

// changes returns the values for the next checkpoint.
func (x *index) changes() [store.Tables]map[uint64][]byte {
	extents := make(map[uint64][]byte, len(x.extents))
	for key, e := range x.extents {
		extents[key] = e.encode()
	}
	return [...]map[uint64][]byte{x.records[store.Definitions], x.records[store.Returns], extents}
}

func (e *extent) encode() []byte {
	if e == nil {
		return nil
	}
	value, previous := appendUvarints(appendSummary(nil, e.Extent), e.file, e.chunk.offset, e.chunk.length, uint64(e.written)), e.First
	for _, id := range e.deleted {
		value, previous = binary.AppendUvarint(value, id-previous), id
	}
	return value
}

// load adds an extent from the checkpoint.
func (x *index) load(key uint64, value []byte) error {
	d := decoder{rest: value}
	e := &extent{Extent: d.summary(), key: key, file: d.number(), chunk: d.span(), written: int64(d.number())}
	for id := e.First; len(d.rest) > 0; {
		id += d.number()
		e.deleted = append(e.deleted, id)
	}
	if d.failed {
		return damaged("extent %d is malformed", key)
	}
	x.lastKey = key
	x.insert(e)
	return nil
}

// check compares the extents with the sizes of the files.
func (x *index) check(sizes map[uint64]uint64) error {
	for _, extents := range x.lanes {
		for _, e := range extents {
			if e.chunk.offset+e.chunk.length > sizes[e.file] {
				return damaged("%s is missing or cut short", logName(e.file))
			}
		}
	}
	return nil
}

// search returns the place of the first extent that ends at id or later.
func search(extents []*extent, id uint64) int {
	i, _ := slices.BinarySearchFunc(extents, id, func(e *extent, id uint64) int { return cmp.Compare(e.Last, id) })
	return i
}

func (x *index) insert(e *extent) {
	x.lanes[e.Lane] = slices.Insert(x.lanes[e.Lane], search(x.lanes[e.Lane], e.First), e)
	x.weights[e.file] += e.weight()
}

// find returns the first extent that has any of a range, or nil.
func (x *index) find(lane store.Lane, first, last uint64) *extent {
	extents := x.lanes[lane]
	if i := search(extents, first); i < len(extents) && extents[i].First <= last {
		return extents[i]
	}
	return nil
}

// drop removes the extents that have any of a range.
func (x *index) drop(lane store.Lane, first, last uint64) {
	for e := x.find(lane, first, last); e != nil; e = x.find(lane, first, last) {
		extents := x.lanes[lane]
		switch i := search(extents, e.First); {
		case len(extents) == 1:
			delete(x.lanes, lane)
		case i == 0:
			extents[0], x.lanes[lane] = nil, extents[1:]
		default:
			x.lanes[lane] = slices.Delete(extents, i, i+1)
		}
		x.extents[e.key] = nil
		x.weights[e.file] -= e.weight()
		if x.weights[e.file] == 0 {
			delete(x.weights, e.file)
		}
	}
}

// apply takes in a frame whose checksum is right.
func (x *index) apply(at position, frame []byte) error {
	x.mu.Lock()
	defer x.mu.Unlock()
	d := decoder{rest: frame[frameHeaderSize:]}
	for len(d.rest) > 0 && !d.failed {
		offset := at.offset + uint64(len(frame)-len(d.rest))
		switch kind := d.number(); kind {
		case chunkEntry, movedEntry:
			if length := d.bytes(chunkHeaderSize - 1); length != nil {
				chunk := d.bytes(uint64(binary.BigEndian.Uint32(length)))
				d.failed = !x.addChunk(kind == movedEntry, at.file, span{offset, uint64(chunkHeaderSize + len(chunk))}, chunk)
			}
		case deleteEntry:
			x.deleteMessage(d.lane(), d.number(), int64(d.number()), int64(d.number()))
		case dropEntry:
			lane, first := d.lane(), d.number()
			x.drop(lane, first, first)
		case putRecordEntry, deleteRecordEntry:
			x.setRecord(&d, kind == putRecordEntry)
		default:
			d.failed = true
		}
	}
	if d.failed {
		return damaged("%s is malformed at byte %d", logName(at.file), at.offset)
	}
	return nil
}

func (x *index) setRecord(d *decoder, isPut bool) {
	table, key := d.number(), d.number()
	switch {
	case table >= uint64(len(x.records)):
		d.failed = true
	case isPut:
		x.records[table][key] = append([]byte{}, d.bytes(d.number())...)
	default:
		x.records[table][key] = nil
	}
}

// addChunk reports false if the chunk is malformed.
func (x *index) addChunk(moved bool, file uint64, at span, chunk []byte) bool {
	d := decoder{rest: chunk}
	added, previous := extent{Extent: d.summary(), file: file, chunk: at}, d.span()
	if moved {
		x.drop(added.Lane, added.First, added.Last)
	}
	if d.failed || x.find(added.Lane, added.First, added.Last) != nil {
		return false
	}
	if previous == (span{}) {
		x.lastKey++
		e := added
		e.key, e.written = x.lastKey, e.Bytes
		x.extents[e.key] = &e
		x.insert(&e)
		return true
	}
	extents := x.lanes[added.Lane]
	if len(extents) == 0 || extents[len(extents)-1].chunk != previous {
		return false
	}
	e := extents[len(extents)-1]
	e.Last, e.chunk, e.Deadline = added.Last, at, max(e.Deadline, added.Deadline)
	e.Count, e.Bytes, e.BodyBytes, e.written = e.Count+added.Count, e.Bytes+added.Bytes, e.BodyBytes+added.BodyBytes, e.written+added.Bytes
	x.extents[e.key] = e
	x.weights[file] += added.weight()
	return true
}

func (x *index) deleteMessage(lane store.Lane, id uint64, size, bodySize int64) {
	e := x.find(lane, id, id)
	if e == nil {
		return
	}
	switch i, found := slices.BinarySearch(e.deleted, id); {
	case found:
	case e.Count == 1:
		x.drop(lane, id, id)
	default:
		before := e.weight()
		e.deleted = slices.Insert(e.deleted, i, id)
		e.Count, e.Bytes, e.BodyBytes = e.Count-1, e.Bytes-size, e.BodyBytes-bodySize
		x.extents[e.key] = e
		x.weights[e.file] += e.weight() - before
	}
}

// last returns a lane's last extent, or the zero one. It is for the writer.
func (x *index) last(lane store.Lane) extent {
	if extents := x.lanes[lane]; len(extents) > 0 {
		return *extents[len(extents)-1]
	}
	return extent{}
}

// between returns copies of the extents that have any of a range.
func (x *index) between(lane store.Lane, first, last uint64) (copies []extent) {
	x.mu.Lock()
	defer x.mu.Unlock()
	extents := x.lanes[lane]
	for i := search(extents, first); i < len(extents) && extents[i].First <= last; i++ {
		e := *extents[i]
		e.deleted = slices.Clone(e.deleted)
		copies = append(copies, e)
	}
	return copies
}

func (x *index) summaries() (all []store.Extent) {
	x.mu.Lock()
	defer x.mu.Unlock()
	for _, lane := range slices.SortedFunc(maps.Keys(x.lanes), compareLanes) {
		for _, e := range x.lanes[lane] {
			all = append(all, e.Extent)
		}
	}
	return all
}
