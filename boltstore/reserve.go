package boltstore

import (
	"encoding/binary"

	bolt "go.etcd.io/bbolt"
)

// bbolt copies each page that it changes, so even a delete needs free pages, and
// a file that filled the disk could never be emptied. The reserve is a bucket of
// padding that is given up for deletes. No record is put until it is back.
const (
	reserveRecords    = 256 // small ones, which need no run of free pages
	reserveRecordSize = 990
)

var reserveBucket = []byte("reserve")

func ensureReserve(tx *bolt.Tx) error {
	if tx.Bucket(reserveBucket) != nil {
		return nil
	}
	bucket, err := tx.CreateBucket(reserveBucket)
	if err != nil {
		return err
	}
	bucket.FillPercent = 1
	padding := make([]byte, reserveRecordSize)
	for i := range uint64(reserveRecords) {
		if err := bucket.Put(binary.BigEndian.AppendUint64(nil, i), padding); err != nil {
			return err
		}
	}
	return nil
}

// releaseReserve needs one free page, and the last commit left at least that. It
// fails if the reserve is already gone.
func releaseReserve(tx *bolt.Tx) error { return tx.DeleteBucket(reserveBucket) }
