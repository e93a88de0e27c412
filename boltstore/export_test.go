package boltstore

import (
	"os"

	bolt "go.etcd.io/bbolt"

	"github.com/warren/warren"
)

// Disk is the real one, with log files of another size and a say in each change.
type Disk struct {
	FileSize uint64
	// Before, if it is not nil, is asked before each change, and may make it fail. A
	// write that fails is half done.
	Before func(change string) error
	// Synced, if it is not nil, is told how much of a log file would outlast a loss of
	// power. It is told nothing of a file before the directory is synced.
	Synced func(path string, size int64)
	// Free, if it is not nil, says how much room there is.
	Free func() int64
}

func (d Disk) try(change string, do func() error) error {
	if d.Before != nil {
		if err := d.Before(change); err != nil {
			return err
		}
	}
	return do()
}

// Open is the package's, on that disk.
func (d Disk) Open(dir string) (warren.Store, error) {
	sys, named := realSystem, map[string]bool{}
	sys.fileSize = d.FileSize
	if d.Free != nil {
		sys.free = func(string) int64 { return d.Free() }
	}
	sys.openLog = func(path string) (file logFile, err error) {
		err = d.try("open", func() error {
			file, err = realSystem.openLog(path)
			return err
		})
		return watchedFile{file, d, path, named}, err
	}
	sys.syncDirectory = func(path string) error {
		return d.try("sync directory", func() error {
			logs, err := listLogs(path)
			for number := range logs {
				named[(&log{dir: path}).path(number)] = true
			}
			return err
		})
	}
	sys.remove = func(path string) error { return d.try("remove", func() error { return os.Remove(path) }) }
	sys.update = func(db *bolt.DB, f func(*bolt.Tx) error) error {
		return d.try("checkpoint", func() error { return db.Update(f) })
	}
	return open(dir, sys)
}

type watchedFile struct {
	logFile
	disk  Disk
	path  string
	named map[string]bool
}

func (f watchedFile) WriteAt(data []byte, at int64) (int, error) {
	half := len(data) / 2
	if n, err := f.logFile.WriteAt(data[:half], at); err != nil {
		return n, err
	}
	return len(data), f.disk.try("write", func() error {
		_, err := f.logFile.WriteAt(data[half:], at+int64(half))
		return err
	})
}

func (f watchedFile) Truncate(size int64) error {
	return f.disk.try("truncate", func() error { return f.logFile.Truncate(size) })
}

func (f watchedFile) Sync() error {
	return f.disk.try("sync", func() error {
		if f.disk.Synced == nil {
			return f.logFile.Sync()
		}
		info, err := os.Stat(f.path)
		if err == nil && f.named[f.path] {
			f.disk.Synced(f.path, info.Size())
		}
		return err
	})
}
