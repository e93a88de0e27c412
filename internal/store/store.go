// Package store is what the broker needs of a disk: tables of numbered records,
// changed in atomic batches. What the records mean is in docs/store-format.md.
package store

// Table is a key space.
type Table uint8

// The tables. Messages are too many to load, so they are read by [Lane].
const (
	Definitions Table = iota
	Returns
	Messages

	Tables = iota
)

// Lane names messages that are read back together, in order of key: those of one
// priority in one queue. Each is put with a higher key than all before it.
type Lane struct {
	Owner  uint64
	Number uint16
}

// Unsorted is the number of the lane for messages that have no place in the order
// of their owner. It is read whole when the store is opened.
const Unsorted = 1

// Change puts a record or, if Head is nil, deletes one. The value is Head and
// then Tail, so that a message need not be copied to get here.
type Change struct {
	Table Table
	Key   uint64
	Head  []byte
	Tail  string

	// The rest is for messages.
	Lane           Lane
	Size, BodySize uint32 // the same in the delete as in the put
	Deadline       uint64 // of a put, or 0
	From           uint64 // if it is not 0, all of the lane from this key to Key is deleted
}

// Extent sums up the messages of a lane that lie between two keys, inclusive.
type Extent struct {
	Lane             Lane
	First, Last      uint64
	Count            int
	Bytes, BodyBytes int64
	Deadline         uint64 // no message in it has a later one
}

// Store is used by one goroutine at a time, except that any may call Read and Backup.
type Store interface {
	// Load shows visit all of a table other than Messages, in order of key. A value
	// is valid only during the call.
	Load(table Table, visit func(key uint64, value []byte) error) error
	// Extents accounts for every message, and reads none. Those of a lane are in order.
	Extents() []Extent
	// Read shows visit the messages of a lane between two keys, inclusive, in order.
	// Head and tail are valid only during the call.
	Read(lane Lane, first, last uint64, visit func(key uint64, head []byte, tail string) error) error
	// Write applies all the changes, in order, or none, and returns once they are
	// synced. After a failure it may be given the same changes again.
	Write(changes []Change) error
	// Reclaim takes one step towards giving back the space of deleted records, and
	// reports whether there is more to do. If space is short, it goes to more trouble.
	Reclaim(short bool) (more bool, err error)
	// Free returns the bytes that are free on the disk.
	Free() int64
	// Backup copies all that has been written to a new directory.
	Backup(dir string) error
	Close() error
}
