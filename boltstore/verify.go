package boltstore

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"

	bolt "go.etcd.io/bbolt"

	"github.com/warren/warren/internal/store"
)

// verify reads the whole file, and writes nothing.
func verify(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	if info, err := file.Stat(); err == nil && info.Size() == 0 { // bbolt would start it afresh
		return damaged("it is empty")
	}
	db, err := openFile(path, os.O_RDONLY) // which reads no more than the first two pages
	if errors.Is(err, ErrInUse) {
		return err
	}
	if err != nil {
		// The cause may be the system's, such as a failed lock or mmap, so only the
		// file's own bytes can show that it is damaged.
		if _, own := checkHead(file); errors.Is(own, ErrDamaged) {
			return own
		}
		return fmt.Errorf("cannot lock or map the file: %w", err)
	}
	defer db.Close()
	if err := checkPages(file); err != nil {
		return err
	}
	return db.View(verifyContents)
}

func verifyContents(tx *bolt.Tx) error {
	if err := verifyVersion(tx.Bucket(formatBucket)); err != nil {
		return err
	}
	names := buckets[:]
	if versionOf(tx) == 1 {
		names = [][]byte{buckets[store.Definitions], buckets[store.Returns], bodiesOfVersion1, messagesOfVersion1}
	}
	for _, name := range names {
		if err := scan(tx, name, func(uint64, []byte) error { return nil }); err != nil {
			return err
		}
	}
	return nil
}

func verifyVersion(format *bolt.Bucket) error {
	if format == nil {
		return damaged("it has no format version, so it may be another program's")
	}
	value, err := stripChecksum(versionKey, format.Get(versionKey))
	if err != nil || len(value) != 4 {
		return damaged("its format version is unreadable")
	}
	if version := binary.BigEndian.Uint32(value); version > formatVersion {
		return fmt.Errorf("%w: its format is version %d, and this release reads up to %d", ErrNewerFormat, version, formatVersion)
	}
	return nil
}

// versionOf needs a file whose version has been verified.
func versionOf(tx *bolt.Tx) uint32 {
	return binary.BigEndian.Uint32(tx.Bucket(formatBucket).Get(versionKey))
}
