package boltstore

import (
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// frameHeaderSize has room for the length of the rest, the checksum of the rest,
// and a checksum of those two and the frame's position.
const frameHeaderSize = 12

// log is a series of numbered files of frames. Only the last is written to.
type log struct {
	dir    string
	system system
	sizes  map[uint64]uint64 // by number
	end    position          // in file 0 while there is none
	file   logFile           // nil until it is needed
	ragged bool              // the file may go on beyond the end, or be unsynced before it
	sealed bool              // this file must not grow, if only because the next may exist
}

func logName(number uint64) string { return fmt.Sprintf("%010d.log", number) }

func (l *log) path(number uint64) string { return filepath.Join(l.dir, logName(number)) }

// listLogs returns the size of each file, by number.
func listLogs(dir string) (map[uint64]uint64, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	sizes := map[uint64]uint64{}
	for _, entry := range entries {
		number, _ := strconv.ParseUint(strings.TrimSuffix(entry.Name(), ".log"), 10, 64)
		if entry.Name() != logName(number) {
			continue
		}
		info, err := entry.Info()
		if err != nil {
			return nil, err
		}
		sizes[number] = uint64(info.Size())
	}
	return sizes, nil
}

// open shows apply the frames from a position on, and writes nothing.
func (l *log) open(from position, apply func(position, []byte) error) (err error) {
	if l.sizes, err = listLogs(l.dir); err != nil {
		return err
	}
	l.end, l.ragged = from, true
	last := from.file
	for number := range l.sizes {
		last = max(last, number)
	}
	for number := max(from.file, 1); number <= last; number++ {
		if number != from.file {
			l.end = position{file: number}
		}
		if size, exists := l.sizes[number]; !exists || size < l.end.offset {
			return damaged("%s is missing or cut short", logName(number))
		}
		if err := l.replay(number == last, apply); err != nil {
			return err
		}
	}
	return nil
}

func (l *log) replay(isLast bool, apply func(position, []byte) error) error {
	file, err := os.Open(l.path(l.end.file))
	if err != nil {
		return err
	}
	defer file.Close()
	rest := make([]byte, l.sizes[l.end.file]-l.end.offset)
	if _, err := io.ReadFull(io.NewSectionReader(file, int64(l.end.offset), int64(len(rest))), rest); err != nil {
		return err
	}
	for len(rest) > 0 {
		size, ok := frameSize(l.end, rest)
		if !ok || size > uint64(len(rest)) || checksum(nil, rest[frameHeaderSize:size]) != binary.BigEndian.Uint32(rest[4:]) {
			if isLast && !hasLaterFrame(l.end, rest) {
				break // it was torn by a crash, so nobody was told that it is safe
			}
			return damaged("%s fails its checksum at byte %d", logName(l.end.file), l.end.offset)
		}
		if err := apply(l.end, rest[:size]); err != nil {
			return err
		}
		l.end.offset, rest = l.end.offset+size, rest[size:]
	}
	l.sizes[l.end.file] = l.end.offset
	return nil
}

func headerChecksum(at position, header []byte) uint32 {
	var place [16]byte
	binary.BigEndian.PutUint64(place[:], at.file)
	binary.BigEndian.PutUint64(place[8:], at.offset)
	return checksum(place[:], header[:8])
}

// frameSize reports false unless data starts with a header that belongs at that position.
func frameSize(at position, data []byte) (size uint64, ok bool) {
	if len(data) < frameHeaderSize || headerChecksum(at, data) != binary.BigEndian.Uint32(data[8:]) {
		return 0, false
	}
	return frameHeaderSize + uint64(binary.BigEndian.Uint32(data)), true
}

// hasLaterFrame tells damage from a torn write: a frame is begun only once the one
// before it is synced.
func hasLaterFrame(at position, data []byte) bool {
	if size, ok := frameSize(at, data); ok {
		return size < uint64(len(data))
	}
	for i := 1; i+frameHeaderSize <= len(data); i++ {
		if length := binary.BigEndian.Uint32(data[i:]); length == 0 || uint64(length) > uint64(len(data)-i) {
			continue
		}
		if _, ok := frameSize(position{at.file, at.offset + uint64(i)}, data[i:]); ok {
			return true
		}
	}
	return false
}

// prepare makes the end a place at which a frame can be written.
func (l *log) prepare() error {
	if l.end.file == 0 || l.sealed || l.end.offset >= l.system.fileSize {
		return l.roll()
	}
	return l.trim()
}

// trim makes the last file end where the log does, on the disk too.
func (l *log) trim() error {
	if !l.ragged || l.end.file == 0 {
		return nil
	}
	if l.file == nil {
		if err := l.system.syncDirectory(l.dir); err != nil {
			return err
		}
		file, err := l.system.openLog(l.path(l.end.file))
		if err != nil {
			return err
		}
		l.file = file
	}
	if err := l.file.Truncate(int64(l.end.offset)); err != nil {
		return err
	}
	err := l.file.Sync()
	l.ragged = err != nil
	return err
}

// roll goes on in a new file.
func (l *log) roll() error {
	if err := l.trim(); err != nil {
		return err
	}
	next := position{file: l.end.file + 1}
	file, err := l.system.openLog(l.path(next.file))
	if err != nil {
		return err
	}
	l.sealed = true
	if err := l.system.syncDirectory(l.dir); err != nil {
		_ = file.Close() // it is empty
		return err
	}
	_ = l.close() // all of it is synced
	l.file, l.end, l.sizes[next.file], l.ragged, l.sealed = file, next, 0, false, false
	return nil
}

// append fills in the header of a frame, writes the frame and syncs it.
func (l *log) append(frame []byte) error {
	binary.BigEndian.PutUint32(frame, uint32(len(frame)-frameHeaderSize))
	binary.BigEndian.PutUint32(frame[4:], checksum(nil, frame[frameHeaderSize:]))
	binary.BigEndian.PutUint32(frame[8:], headerChecksum(l.end, frame))
	_, err := l.file.WriteAt(frame, int64(l.end.offset))
	if err == nil {
		err = l.file.Sync()
	}
	if err != nil {
		l.ragged = true
		_ = l.trim() // to give the space back; the next write tries again
		return err
	}
	l.end.offset += uint64(len(frame))
	l.sizes[l.end.file] = l.end.offset
	return nil
}

// hasGrown reports whether somebody else may have written to the log.
func (l *log) hasGrown() bool {
	sizes, err := listLogs(l.dir)
	return err != nil || sizes[l.end.file] > l.end.offset || sizes[l.end.file+1] > 0
}

func (l *log) close() error {
	if l.file == nil {
		return nil
	}
	return l.file.Close()
}
