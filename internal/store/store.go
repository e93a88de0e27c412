// Package store is what the broker needs of a disk: tables of numbered records,
// changed in atomic batches. What the records mean is in docs/durability.md.
package store

// Table is a key space.
type Table uint8

// The tables.
const (
	Definitions Table = iota
	Bodies
	Returns
	Messages

	Tables = iota
)

// Change puts a record or, if Head is nil, deletes one. The value is Head and
// then Tail, so that a message need not be copied to get here.
type Change struct {
	Table Table
	Key   uint64
	Head  []byte
	Tail  string
}

// Store is used by one goroutine at a time.
type Store interface {
	// Load shows visit all of a table, in order of key. A value is valid only
	// during the call.
	Load(table Table, visit func(key uint64, value []byte) error) error
	// Write applies all the changes, in order, or none, and returns once they are
	// synced. After a failure it may be given the same changes again.
	Write(changes []Change) error
	Close() error
}
