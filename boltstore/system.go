package boltstore

import (
	"cmp"
	"errors"
	"io"
	"os"
	"runtime"
	"syscall"

	bolt "go.etcd.io/bbolt"
)

// system is each way in which a store changes the disk, so that tests can make
// one fail, or lose what was not synced.
type system struct {
	openLog       func(path string) (logFile, error)
	syncDirectory func(path string) error
	remove        func(path string) error
	update        func(*bolt.DB, func(*bolt.Tx) error) error
	free          func(dir string) int64
	fileSize      uint64 // at which the log goes on in a new file
}

type logFile interface {
	io.WriterAt
	io.Closer
	Sync() error
	Truncate(size int64) error
}

var realSystem = system{
	openLog:       func(path string) (logFile, error) { return os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o600) },
	syncDirectory: syncDirectory, remove: os.Remove, update: (*bolt.DB).Update, free: freeSpace, fileSize: 16 << 20,
}

func syncDirectory(path string) error {
	d, err := os.Open(path)
	if err != nil {
		return err
	}
	err = d.Sync()
	if runtime.GOOS == "windows" || errors.Is(err, syscall.EINVAL) || errors.Is(err, errors.ErrUnsupported) {
		err = nil // not every system can sync a directory
	}
	return cmp.Or(err, d.Close())
}
